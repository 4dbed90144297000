"""Each of the checker's rules passes a true story, and fails a false one."""

import unittest
from collections.abc import Sequence
from dataclasses import replace

from .checker import Rule, check
from .records import Journal, Kind, Outage, Preemption, Report, Run, Story, parse_runs

GOOD = Run(10, "teach", "7", ended=12, code=0)
BAD = replace(GOOD, code=3)
TRAPPED = replace(GOOD, signalled=True)
KILLED = Run(10, "teach", "7")
AGAIN = replace(GOOD, started=20, ended=22)
REQUEUE = Preemption(11, "teach", "7", requeued=True)
EVICTION = replace(REQUEUE, requeued=False)
FULL_DISK = Outage(Kind.FILL_DISK, "blocks", 11, 13)


def story(state: str, code: int | None, *runs: Run) -> Story:
    report = Report(50, 1, state, code)
    return Story("job", 0, ["teach"], ids=[1], runs=list(runs), reports=[report], listed=[report])


def broken(
    it: Story, preemptions: Sequence[Preemption] = (), outages: Sequence[Outage] = ()
) -> set[Rule]:
    return {found.rule for found in check(Journal({"job": it}, list(outages), list(preemptions)))}


class Forgotten(unittest.TestCase):
    def test_job_that_is_unlisted_unfinished_or_never_accepted(self) -> None:
        done = story("completed", 0, GOOD)
        self.assertEqual(broken(done), set())
        for it in (replace(done, listed=[]), story("pending", None), Story("job", 0, [])):
            self.assertEqual(broken(it), {Rule.FORGOTTEN}, it)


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

    def test_one_key_with_two_jobs(self) -> None:
        it = story("completed", 0, GOOD)
        it.listed.append(Report(50, 2, "completed", 0))
        self.assertEqual(broken(it), {Rule.RUN_TWICE})


class WrongOutcome(unittest.TestCase):
    def test_outcome_that_the_script_contradicts(self) -> None:
        self.assertEqual(broken(story("failed", 3, BAD)), set())
        for it in (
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
            self.assertEqual(broken(it), {Rule.WRONG_OUTCOME}, it)

    def test_cancelled_needs_a_cancel_and_no_later_start(self) -> None:
        it = replace(story("cancelled", 0, TRAPPED), cancel_sent=5)
        self.assertEqual(broken(it), set())
        for wrong in (
            replace(it, cancel_sent=None),
            replace(it, cancel_sent=60),
            replace(it, cancel_done=6),
            replace(it, runs=[GOOD], cancel_sent=20),
            replace(it, runs=[replace(KILLED, started=60)]),
        ):
            self.assertEqual(broken(wrong), {Rule.WRONG_OUTCOME}, wrong)

    def test_cancel_must_stop_the_script(self) -> None:
        told = replace(story("cancelled", None, GOOD), cancel_sent=10)
        self.assertEqual(broken(told), set())
        for wrong in (
            replace(told, runs=[replace(GOOD, ended=60)]),
            replace(story("completed", 0, replace(GOOD, ended=22)), cancel_sent=10, cancel_done=11),
        ):
            self.assertEqual(broken(wrong), {Rule.WRONG_OUTCOME}, wrong)

    def test_ssh_and_accounting_excuse_only_jobs_that_depend_on_them(self) -> None:
        for kind, scheduler in ((Kind.CUT_SSH, "gamma"), (Kind.STOP_ACCOUNTING, "teach")):
            outages = [Outage(kind, "", 11, 13)]
            for name, found in ((scheduler, set()), ("local", {Rule.WRONG_OUTCOME})):
                it = replace(story("lost", None), schedulers=[name])
                self.assertEqual(broken(it, outages=outages), found)

    def test_preempted_needs_a_preemption_that_ended_it(self) -> None:
        for it in (story("preempted", 0, TRAPPED), story("preempted", None)):
            self.assertEqual(broken(it, [EVICTION]), set())
            self.assertEqual(broken(it, [REQUEUE]), {Rule.WRONG_OUTCOME})

    def test_failure_to_start_and_lost_need_a_fault(self) -> None:
        later = replace(FULL_DISK, began=60, ended=61)
        for it in (story("failed", None), story("lost", None), story("lost", None, GOOD)):
            self.assertEqual(broken(it, outages=[FULL_DISK]), set())
            self.assertEqual(broken(it, outages=[later]), {Rule.WRONG_OUTCOME})

    def test_fault_on_another_scheduler_or_after_the_report_excuses_nothing(self) -> None:
        crash = Outage(Kind.KILL_CONTROLLER, "teach", 11, 13)
        for it in (story("failed", None), story("lost", None), story("lost", None, KILLED)):
            it.listed = [replace(it.listed[0], at=99)]
            self.assertEqual(broken(it, outages=[crash]), set())
            for other in (replace(crash, target="dev"), replace(crash, began=60, ended=61)):
                self.assertEqual(broken(it, outages=[other]), {Rule.WRONG_OUTCOME}, other)
        elsewhere = replace(EVICTION, cluster="dev")
        self.assertEqual(broken(story("preempted", None), [elsewhere]), {Rule.WRONG_OUTCOME})

    def test_failure_to_start_again_needs_a_requeue_and_a_fault(self) -> None:
        it = story("failed", None, TRAPPED)
        self.assertEqual(broken(it, [REQUEUE], [FULL_DISK]), set())
        self.assertEqual(broken(it, [REQUEUE]), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(it, [EVICTION], [FULL_DISK]), {Rule.WRONG_OUTCOME})

    def test_killed_controller_excuses_losing_only_a_run_that_was_killed(self) -> None:
        crash = Outage(Kind.KILL_CONTROLLER, "teach", 11, 13)
        self.assertEqual(broken(story("lost", None, KILLED), outages=[crash]), set())
        self.assertEqual(broken(story("lost", None, KILLED)), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(story("lost", None, GOOD), outages=[crash]), {Rule.WRONG_OUTCOME})

    def test_kill_by_the_node_is_true_only_just_after_a_controllers_crash(self) -> None:
        crash, killed = Outage(Kind.KILL_CONTROLLER, "teach", 1, 8), story("failed", 137, KILLED)
        self.assertEqual(broken(killed, outages=[crash]), set())
        self.assertEqual(broken(killed), {Rule.WRONG_OUTCOME})
        self.assertEqual(broken(story("failed", 3, KILLED), outages=[crash]), {Rule.WRONG_OUTCOME})

    def test_only_lost_may_be_taken_back(self) -> None:
        for state, found in (("lost", set()), ("cancelled", {Rule.WRONG_OUTCOME})):
            it = replace(story("completed", 0, GOOD), cancel_sent=11)
            it.reports.insert(0, Report(30, 1, state, None))
            self.assertEqual(broken(it), found)


class CopyLeft(unittest.TestCase):
    def test_leftover(self) -> None:
        found = check(Journal(leftovers=["dev lists 7"]))
        self.assertEqual([it.rule for it in found], [Rule.COPY_LEFT])


class Records(unittest.TestCase):
    def test_interleaved_runs(self) -> None:
        record = "a 10 start teach 7\nb 11 start dev 9\na 12 signalled 0\n"
        self.assertEqual(parse_runs(record), [TRAPPED, Run(11, "dev", "9")])
