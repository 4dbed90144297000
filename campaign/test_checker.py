"""Each of the checker's rules passes a correct story, and fails a wrong one."""

import unittest
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from . import plan
from .checker import Rule, check
from .records import (
    ENDING_A_TERM,
    Canceller,
    Command,
    Condition,
    Journal,
    Kind,
    Mode,
    Outage,
    Preemption,
    Report,
    Run,
    Story,
    Takeover,
    parse_runs,
)

GOOD = Run(10, "teach", "7", ended=12, code=0)
BAD = replace(GOOD, code=3)
TRAPPED = replace(GOOD, signalled=True)
KILLED = Run(10, "teach", "7")
AGAIN = replace(GOOD, started=20, ended=22)
REQUEUE = Preemption(11, "teach", "7", requeued=True)
EVICTION = replace(REQUEUE, requeued=False)
FULL_DISK = Outage(Kind.FILL_DISK, "blocks", 11, 13)
CRASH = Outage(Kind.KILL_CONTROLLER, "teach", 11, 13)
TAKEOVER = replace(CRASH, kind=Kind.TAKE_OVER)


def story(state: str, code: int | None, *runs: Run) -> Story:
    report = Report(50, 1, state, code)
    return Story("job", 0, ["teach"], ids=[1], runs=list(runs), reports=[report], listed=[report])


def broken(
    subject: Story, preemptions: Sequence[Preemption] = (), outages: Sequence[Outage] = ()
) -> set[Rule]:
    return {
        found.rule for found in check(Journal({"job": subject}, list(outages), list(preemptions)))
    }


class Forgotten(unittest.TestCase):
    def test_job_that_is_unlisted_unfinished_or_never_accepted(self) -> None:
        done = story("completed", 0, GOOD)
        self.assertEqual(broken(done), set())
        for subject in (replace(done, listed=[]), story("pending", None), Story("job", 0, [])):
            self.assertEqual(broken(subject), {Rule.FORGOTTEN}, subject)


class RunTwice(unittest.TestCase):
    def test_second_start_needs_a_requeue_of_that_native_job_in_between(self) -> None:
        twice = story("completed", 0, TRAPPED, AGAIN)
        self.assertEqual(broken(twice, [REQUEUE]), set())
        self.assertEqual(broken(twice), {Rule.RUN_TWICE})
        for other in (
            EVICTION,
            replace(REQUEUE, native_id="8"),
            replace(REQUEUE, at=1),
            replace(REQUEUE, at=21),
        ):
            self.assertEqual(broken(twice, [other]), {Rule.RUN_TWICE}, other)

    def test_requeue_excuses_no_start_beside_a_run(self) -> None:
        beside = story("completed", 0, TRAPPED, replace(AGAIN, started=11.5))
        self.assertEqual(broken(beside, [REQUEUE]), {Rule.RUN_TWICE})

    def test_requeue_excuses_one_start_on_any_cluster(self) -> None:
        moved = story("completed", 0, TRAPPED, replace(AGAIN, cluster="dev"))
        self.assertEqual(broken(moved, [REQUEUE]), set())
        thrice = story("completed", 0, TRAPPED, replace(GOOD, started=12.5, ended=13), AGAIN)
        self.assertEqual(broken(thrice, [REQUEUE]), {Rule.RUN_TWICE})

    def test_crash_or_takeover_excuses_no_second_start(self) -> None:
        twice = story("completed", 0, GOOD, AGAIN)
        self.assertEqual(broken(twice, outages=[CRASH, TAKEOVER]), {Rule.RUN_TWICE})

    def test_one_key_with_two_jobs(self) -> None:
        subject = story("completed", 0, GOOD)
        subject.listed.append(Report(50, 2, "completed", 0))
        self.assertEqual(broken(subject), {Rule.RUN_TWICE})


class WrongOutcome(unittest.TestCase):
    def test_outcome_that_the_script_contradicts(self) -> None:
        self.assertEqual(broken(story("failed", 3, BAD)), set())
        for subject in (
            story("completed", 0),
            story("completed", 0, BAD),
            story("completed", 3, BAD),
            story("completed", 0, TRAPPED),
            story("completed", 0, KILLED),
            story("completed", 0, replace(GOOD, ended=60)),
            story("failed", 0, GOOD),
            story("failed", 1, GOOD),
            story("failed", 1, BAD),
            story("timeout", None, KILLED),
            story("node_fail", None, GOOD),
        ):
            self.assertEqual(broken(subject), {Rule.WRONG_OUTCOME}, subject)

    def test_cancelled_needs_a_cancel_of_a_job_that_had_not_ended(self) -> None:
        subject = replace(story("cancelled", 0, TRAPPED), cancel_sent=5)
        self.assertEqual(broken(subject), set())
        for wrong in (
            replace(subject, cancel_sent=None),
            replace(subject, cancel_sent=60),
            replace(subject, runs=[GOOD], cancel_sent=20),
            replace(subject, runs=[replace(KILLED, started=60)]),
        ):
            self.assertEqual(broken(wrong), {Rule.WRONG_OUTCOME}, wrong)

    def test_preempted_needs_a_preemption_that_ended_it(self) -> None:
        for subject in (story("preempted", 0, TRAPPED), story("preempted", None)):
            self.assertEqual(broken(subject, [EVICTION]), set())
            self.assertEqual(broken(subject, [REQUEUE]), {Rule.WRONG_OUTCOME})

    def test_failure_to_start_needs_a_fault_on_its_way_and_in_its_time(self) -> None:
        subject = story("failed", None)
        subject.listed = [replace(subject.listed[0], at=99)]
        for fault in (FULL_DISK, CRASH, TAKEOVER):
            self.assertEqual(broken(subject, outages=[fault]), set())
        for other in (replace(CRASH, target="dev"), replace(FULL_DISK, began=60, ended=61)):
            self.assertEqual(broken(subject, outages=[other]), {Rule.WRONG_OUTCOME}, other)

    def test_preemption_elsewhere_excuses_nothing(self) -> None:
        elsewhere = replace(EVICTION, cluster="dev")
        self.assertEqual(broken(story("preempted", None), [elsewhere]), {Rule.WRONG_OUTCOME})

    def test_failure_to_start_again_needs_a_requeue_and_a_fault(self) -> None:
        subject = story("failed", None, TRAPPED)
        self.assertEqual(broken(subject, [REQUEUE], [FULL_DISK]), set())
        self.assertEqual(broken(subject, [REQUEUE]), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(subject, [EVICTION], [FULL_DISK]), {Rule.WRONG_OUTCOME})

    def test_kill_by_the_node_is_true_only_if_a_controller_crashed_near_the_launch(self) -> None:
        crash, killed = Outage(Kind.KILL_CONTROLLER, "teach", 1, 8), story("failed", 137, KILLED)
        self.assertEqual(broken(killed, outages=[crash]), set())
        self.assertEqual(broken(killed, outages=[replace(crash, began=14, ended=19)]), set())
        late = replace(crash, began=18, ended=19)
        self.assertEqual(broken(killed, outages=[late]), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(killed), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(story("failed", 3, KILLED), outages=[crash]), {Rule.WRONG_OUTCOME})

    def test_only_qdel_may_leave_a_job_failed_for_being_killed(self) -> None:
        subject = replace(story("failed", 137, KILLED), cancel_sent=11, canceller=Canceller.QDEL)
        self.assertEqual(broken(subject), set())
        for wrong in (
            replace(subject, cancel_sent=None),
            replace(subject, canceller=Canceller.SCANCEL_JOB),
        ):
            self.assertEqual(broken(wrong), {Rule.WRONG_OUTCOME}, wrong)

    def test_qdel_may_kill_a_script_as_it_exits_but_not_well_after(self) -> None:
        subject = replace(story("failed", 137, BAD), cancel_sent=12, canceller=Canceller.QDEL)
        self.assertEqual(broken(subject), set())
        self.assertEqual(broken(replace(subject, cancel_sent=20)), {Rule.WRONG_OUTCOME})

    def test_job_that_nobody_cancelled_is_cancelled_only_if_slurm_logged_that(self) -> None:
        report = Report(50, 1, "cancelled", None, native_id="7")
        subject = replace(story("cancelled", None), reports=[report], listed=[report])
        self.assertEqual(check(Journal({"job": subject}, orphans=["7"])), [])
        self.assertEqual(broken(subject), {Rule.WRONG_OUTCOME})

    def test_only_lost_may_be_taken_back(self) -> None:
        for state, found in (("lost", set()), ("failed", {Rule.WRONG_OUTCOME})):
            subject = replace(story("cancelled", None, KILLED), cancel_sent=11)
            subject.reports.insert(0, Report(30, 1, state, 137))
            self.assertEqual(broken(subject, outages=[replace(CRASH, began=9)]), found)

    def test_lost_job_does_not_start_afterwards(self) -> None:
        subject = replace(story("lost", None, replace(KILLED, started=60)), cancel_sent=61)
        self.assertEqual(broken(subject), {Rule.WRONG_OUTCOME})


class CancelIgnored(unittest.TestCase):
    def test_cancelled_job_or_task_never_starts(self) -> None:
        for canceller in Canceller:
            subject = replace(
                story("cancelled", None), canceller=canceller, cancel_sent=1, cancel_done=2
            )
            self.assertEqual(broken(subject), set())
            ran = replace(story("completed", 0, GOOD), canceller=canceller, cancel_sent=1)
            self.assertEqual(broken(ran), set())
            self.assertEqual(broken(replace(ran, cancel_done=2)), {Rule.CANCEL_IGNORED}, canceller)

    def test_cancel_must_stop_the_script(self) -> None:
        cancelled_at = replace(story("cancelled", None, GOOD), cancel_sent=10)
        self.assertEqual(broken(cancelled_at), set())
        for wrong in (
            replace(cancelled_at, runs=[replace(GOOD, ended=60)]),
            replace(story("completed", 0, replace(GOOD, ended=22)), cancel_sent=10, cancel_done=11),
        ):
            self.assertEqual(broken(wrong), {Rule.CANCEL_IGNORED}, wrong)

    def test_crash_undoes_only_the_schedulers_own_cancel_and_only_before_it_is_saved(self) -> None:
        ran = replace(story("completed", 0, AGAIN), cancel_sent=8, cancel_done=9)
        native = replace(ran, canceller=Canceller.SCANCEL_TASK)
        for crash in (CRASH, TAKEOVER):
            self.assertEqual(broken(native, outages=[crash]), set())
            self.assertEqual(broken(ran, outages=[crash]), {Rule.CANCEL_IGNORED})
        for other in (
            replace(CRASH, began=17, ended=18),
            replace(CRASH, target="dev"),
            replace(CRASH, kind=Kind.FREEZE_CONTROLLER),
            Outage(Kind.KILL_DAEMON, "personal", 5, 19),
        ):
            self.assertEqual(broken(native, outages=[other]), {Rule.CANCEL_IGNORED}, other)


class NeedlesslyLost(unittest.TestCase):
    def test_no_fault_excuses_losing_a_job_that_ran_to_its_end(self) -> None:
        every_fault = [replace(CRASH, kind=kind) for kind in Kind]
        for run in (GOOD, BAD):
            found = broken(story("lost", None, run), outages=every_fault)
            self.assertEqual(found, {Rule.NEEDLESSLY_LOST})

    def test_correction_does_not_excuse_it(self) -> None:
        subject = story("completed", 0, GOOD)
        subject.reports.insert(0, Report(30, 1, "lost", None))
        self.assertEqual(broken(subject, outages=[FULL_DISK]), {Rule.NEEDLESSLY_LOST})

    def test_job_that_was_stopped_as_it_ended_is_lost_only_without_a_record(self) -> None:
        subject = replace(story("lost", None, GOOD), cancel_sent=11.9)
        self.assertEqual(broken(subject), {Rule.NEEDLESSLY_LOST})
        self.assertEqual(broken(subject, outages=[CRASH]), set())
        on_dev = replace(subject, runs=[replace(GOOD, cluster="dev")])
        self.assertEqual(broken(on_dev), set())
        self.assertEqual(broken(replace(on_dev, cancel_sent=20)), {Rule.NEEDLESSLY_LOST})

    def test_job_that_never_ended_needs_a_fault_on_its_way_and_in_its_time(self) -> None:
        for subject in (story("lost", None), story("lost", None, KILLED)):
            self.assertEqual(broken(subject, outages=[CRASH]), set())
            self.assertEqual(broken(subject, outages=[TAKEOVER]), set())
            for other in (
                replace(CRASH, target="dev"),
                replace(CRASH, began=60, ended=61),
                Outage(Kind.KILL_DAEMON, "personal", 11, 13),
                Outage(Kind.KILL_SITE_DAEMON, "site", 11, 13),
            ):
                self.assertEqual(broken(subject, outages=[other]), {Rule.NEEDLESSLY_LOST}, other)

    def test_ssh_and_accounting_excuse_only_jobs_that_depend_on_them(self) -> None:
        for kind, scheduler, mode, found in (
            (Kind.CUT_SSH, "gamma", Mode.PERSONAL, set()),
            (Kind.CUT_SSH, "gamma", Mode.SITE, {Rule.NEEDLESSLY_LOST}),
            (Kind.CUT_SSH, "local", Mode.PERSONAL, {Rule.NEEDLESSLY_LOST}),
            (Kind.STOP_ACCOUNTING, "teach", Mode.PERSONAL, set()),
            (Kind.STOP_ACCOUNTING, "dev", Mode.PERSONAL, {Rule.NEEDLESSLY_LOST}),
        ):
            subject = replace(story("lost", None), schedulers=[scheduler], mode=mode)
            self.assertEqual(broken(subject, outages=[Outage(kind, "", 11, 13)]), found, subject)

    def test_only_a_schedulers_own_cancel_may_leave_a_waiting_job_lost(self) -> None:
        subject = replace(story("lost", None), cancel_sent=5, cancel_done=6)
        self.assertEqual(broken(replace(subject, canceller=Canceller.QDEL)), set())
        self.assertEqual(broken(subject), {Rule.NEEDLESSLY_LOST})


class Dependencies(unittest.TestCase):
    SUCCESS = story("completed", 0, GOOD)
    FAILURE = story("failed", 3, BAD)
    LOST = story("lost", None)
    STARTED = story("completed", 0, AGAIN)
    CANCELLED = story("cancelled", None)

    def is_broken(self, child: Story, condition: Condition, *parents: Story) -> bool:
        stories = {f"p{n}": replace(parent, name=f"p{n}") for n, parent in enumerate(parents)}
        stories["job"] = replace(child, condition=condition, parents=list(stories))
        found = {violation.rule for violation in check(Journal(stories)) if violation.job == "job"}
        self.assertLessEqual(found, {Rule.DEPENDENCY_BROKEN})
        return bool(found)

    def test_afterok_child_starts_only_after_the_script_has_truly_succeeded(self) -> None:
        self.assertFalse(self.is_broken(self.STARTED, Condition.OK, self.SUCCESS))
        for runs in ([], [BAD], [TRAPPED], [KILLED], [replace(GOOD, ended=20.1)]):
            parent = replace(self.SUCCESS, runs=runs)
            self.assertTrue(self.is_broken(self.STARTED, Condition.OK, parent), runs)

    def test_child_of_an_array_needs_all_its_tasks(self) -> None:
        self.assertTrue(self.is_broken(self.STARTED, Condition.OK, self.SUCCESS, self.FAILURE))
        self.assertFalse(self.is_broken(self.STARTED, Condition.NOT_OK, self.SUCCESS, self.FAILURE))
        self.assertFalse(self.is_broken(self.CANCELLED, Condition.OK, self.LOST, self.FAILURE))

    def test_afternotok_child_starts_only_after_a_known_failure(self) -> None:
        self.assertFalse(self.is_broken(self.STARTED, Condition.NOT_OK, self.FAILURE))
        for parent in (self.SUCCESS, self.LOST):
            self.assertTrue(self.is_broken(self.STARTED, Condition.NOT_OK, parent), parent)

    def test_afterany_child_starts_only_after_the_last_run(self) -> None:
        for parent in (self.SUCCESS, self.FAILURE, self.LOST):
            self.assertFalse(self.is_broken(self.STARTED, Condition.ANY, parent), parent)
        for parent in (
            story("completed", 0, TRAPPED, replace(GOOD, started=30, ended=31)),
            story("failed", 3, replace(BAD, ended=21)),
            story("pending", None),
            replace(self.CANCELLED, cancel_sent=30),
        ):
            self.assertTrue(self.is_broken(self.STARTED, Condition.ANY, parent), parent)

    def test_child_is_cancelled_only_if_its_dependency_can_never_be_met(self) -> None:
        hopeless = [(Condition.OK, self.FAILURE), (Condition.NOT_OK, self.SUCCESS)]
        for condition in Condition:
            for parent in (self.SUCCESS, self.FAILURE, self.LOST):
                found = self.is_broken(self.CANCELLED, condition, parent)
                self.assertEqual(found, (condition, parent) not in hopeless, (condition, parent))

    def test_child_of_a_lost_parent_says_why_it_waits(self) -> None:
        for reason, found in (("job 1 is lost", False), ("waiting for job 1", True), (None, True)):
            waiting = Report(40, 1, "pending", None, reason=reason)
            child = replace(self.CANCELLED, stranded=waiting, cancel_sent=41)
            self.assertEqual(self.is_broken(child, Condition.OK, self.LOST), found, reason)


class Arrays(unittest.TestCase):
    def task(self, index: int, state: str, run: Run) -> Story:
        row = Report(50, 1 + index, state, run.code, array_id=1)
        subject = story(state, run.code, run)
        return replace(subject, name=f"job_{index}", array="job", reports=[row], listed=[row])

    def broken(self, state: str | None, *tasks: Story) -> set[Rule]:
        arrays = {"job": Report(50, 1, state, None)} if state else {}
        return {
            violation.rule
            for violation in check(Journal({task.name: task for task in tasks}, arrays=arrays))
        }

    def test_array_ends_as_its_tasks_did(self) -> None:
        good, bad = self.task(1, "completed", GOOD), self.task(2, "failed", BAD)
        self.assertEqual(self.broken("completed", good), set())
        self.assertEqual(self.broken("failed", good, bad), set())
        self.assertEqual(self.broken("failed", good), {Rule.WRONG_OUTCOME})
        for state in ("completed", "cancelled"):
            self.assertEqual(self.broken(state, good, bad), {Rule.WRONG_OUTCOME})
        for unfinished in ("running", None):
            self.assertEqual(self.broken(unfinished, good, bad), {Rule.FORGOTTEN})

    def test_task_is_listed_once(self) -> None:
        task = self.task(1, "completed", GOOD)
        self.assertEqual(self.broken("completed", replace(task, listed=[])), {Rule.FORGOTTEN})
        twice = replace(task, listed=task.listed * 2)
        self.assertEqual(self.broken("completed", twice), {Rule.RUN_TWICE})


class Plan(unittest.TestCase):
    def test_shortest_run_has_every_kind_of_job_and_fault(self) -> None:
        self.assertLessEqual(plan.LEAST_JOBS, 100)
        self.assertEqual(plan.fault_kinds(has_standbys=True), list(Kind))
        self.assertNotIn(Kind.KILL_LEADER, plan.fault_kinds(has_standbys=False))
        for seed, has_standbys in product(range(50), (True, False)):
            kinds = plan.fault_kinds(has_standbys=has_standbys)
            for count in (plan.LEAST_JOBS, 100):
                steps = plan.draw(seed, count, kinds)
                jobs = [step for step in steps if isinstance(step, plan.Job)]
                self.assertEqual(sum(len(job.names()) for job in jobs), count)
                self.assertEqual({job.scenario for job in jobs}, set(plan.Scenario))
                self.assertEqual({job.mode for job in jobs}, set(Mode))
                self.assertEqual(
                    {step.kind for step in steps if isinstance(step, plan.Fault)}, set(kinds)
                )


class Takeovers(unittest.TestCase):
    QUICK = Takeover(Kind.KILL_LEADER, "login1", 100, 115)
    FAILED = Command("login2", 99, 101, ("jobs",), "error")

    def rules(self, command: Command, *outages: Outage) -> list[Rule]:
        journal = Journal(outages=[*outages], takeovers=[self.QUICK], commands=[command])
        return [violation.rule for violation in check(journal)]

    def test_new_leader_must_answer_within_15_seconds(self) -> None:
        self.assertEqual(check(Journal(takeovers=[self.QUICK])), [])
        for slow in (replace(self.QUICK, ended=115.1), replace(self.QUICK, is_served=False)):
            found = check(Journal(takeovers=[slow]))
            self.assertEqual([violation.rule for violation in found], [Rule.SLOW_TAKEOVER])

    def test_command_on_a_standby_must_ride_it_out(self) -> None:
        self.assertEqual(self.rules(self.FAILED), [Rule.COMMAND_FAILED])
        self.assertEqual(self.rules(self.FAILED, FULL_DISK), [Rule.COMMAND_FAILED])
        self.assertEqual(self.rules(self.FAILED, replace(FULL_DISK, ended=100)), [])
        self.assertEqual(self.rules(replace(self.FAILED, error=None)), [])
        self.assertEqual(self.rules(replace(self.FAILED, host="login1")), [])
        self.assertEqual(self.rules(replace(self.FAILED, ended=99.5)), [])

    def test_takeover_excuses_no_lost_job(self) -> None:
        for kind in ENDING_A_TERM:
            outage = Outage(kind, Mode.SITE, 1, 20)
            self.assertEqual(broken(story("lost", None), outages=[outage]), {Rule.NEEDLESSLY_LOST})


class AttemptLeft(unittest.TestCase):
    def test_leftover(self) -> None:
        found = check(Journal(leftovers=["dev lists 7"]))
        self.assertEqual([violation.rule for violation in found], [Rule.ATTEMPT_LEFT])


class Records(unittest.TestCase):
    def test_interleaved_runs(self) -> None:
        record = "a 10 start teach 7\nb 11 start dev 9\na 12 signalled 0\n"
        self.assertEqual(parse_runs(record), [TRAPPED, Run(11, "dev", "9")])
