"""Compares what Onequeue reported with what happened, as pure functions.

Onequeue's reports are only ever the claims under test. The facts are the scripts' records, the
campaign's, and the controller's log of preemptions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from .causes import (
    LAG,
    binding_cancel,
    could_not_start,
    may_be_lost,
    node_may_have_killed,
    place,
    preemptions_of,
    was_over,
)
from .records import UNFINISHED, Canceller, Condition, Journal, Kind, Preemption, Report, Run, Story

KILLED = 128 + 9
LONGEST_TAKEOVER = 15.0


class Rule(StrEnum):
    FORGOTTEN = "forgotten"
    RUN_TWICE = "run twice"
    WRONG_OUTCOME = "wrong outcome"
    CANCEL_IGNORED = "cancel ignored"
    DEPENDENCY_BROKEN = "dependency broken"
    NEEDLESSLY_LOST = "needlessly lost"
    ATTEMPT_LEFT = "attempt left"
    SLOW_TAKEOVER = "slow takeover"
    COMMAND_FAILED = "command failed"


@dataclass(frozen=True)
class Violation:
    rule: Rule
    job: str | None
    detail: str


def check(journal: Journal) -> list[Violation]:
    found = [Violation(Rule.ATTEMPT_LEFT, None, leftover) for leftover in journal.leftovers]
    found += [Violation(Rule.SLOW_TAKEOVER, None, detail) for detail in slow_takeovers(journal)]
    found += [Violation(Rule.COMMAND_FAILED, None, detail) for detail in failed_commands(journal)]
    arrays: dict[str, list[Story]] = {}
    for story in journal.stories.values():
        for rule, details in (
            (Rule.FORGOTTEN, forgotten(story)),
            (Rule.RUN_TWICE, run_twice(story, journal)),
            (Rule.WRONG_OUTCOME, wrong_outcome(story, journal)),
            (Rule.CANCEL_IGNORED, cancel_ignored(story, journal)),
            (Rule.DEPENDENCY_BROKEN, dependency_broken(story, journal)),
            (Rule.NEEDLESSLY_LOST, needlessly_lost(story, journal)),
        ):
            found += [Violation(rule, story.name, detail) for detail in details]
        if story.array:
            arrays.setdefault(story.array, []).append(story)
    for name, tasks in arrays.items():
        found += check_array(name, journal.arrays.get(name), tasks)
    return found


def slow_takeovers(journal: Journal) -> Iterator[str]:
    for takeover in journal.takeovers:
        if not takeover.is_served or takeover.seconds() > LONGEST_TAKEOVER:
            what = "a new leader first answered" if takeover.is_served else "nobody had answered"
            yield f"{what} {takeover.seconds():.1f} s after the fault '{takeover.kind}'"


def failed_commands(journal: Journal) -> Iterator[str]:
    """A command on a standby's host must ride out a takeover."""
    for command in journal.commands:
        met = {
            outage.kind
            for outage in journal.outages
            if outage.began <= command.ended and command.began <= outage.ended
        }
        if command.error is None or met & {Kind.KILL_SITE_DAEMON, Kind.FILL_DISK}:
            continue
        for takeover in filter(command.had_to_ride_out, journal.takeovers):
            where = f"on {command.host} during the fault '{takeover.kind}'"
            yield f"'{' '.join(command.arguments)}' failed {where}: {command.error}"


def check_array(name: str, row: Report | None, tasks: list[Story]) -> Iterator[Violation]:
    """An array is `completed` when all its tasks are, and otherwise ends as another task did."""
    if not all(task.has_ended() for task in tasks):
        return
    states = {row.state for task in tasks for row in task.listed}
    if row is None or row.state in UNFINISHED:
        yield Violation(Rule.FORGOTTEN, name, "its tasks have ended, but the array has not")
    elif row.state not in (states - {"completed"} or states):
        detail = f"the array is {row.state}, but its tasks are {', '.join(sorted(states))}"
        yield Violation(Rule.WRONG_OUTCOME, name, detail)


def forgotten(story: Story) -> Iterator[str]:
    if not story.ids:
        yield "no submit of it was ever accepted"
    for missing in set(story.ids) - {row.submitted_as() for row in story.listed}:
        yield f"its id {missing} is not listed"
    for row in story.listed:
        if row.state in UNFINISHED:
            yield f"it is still {row.state}"


def run_twice(story: Story, journal: Journal) -> Iterator[str]:
    ids = {*story.ids, *(row.submitted_as() for row in story.listed)}
    if len(ids) > 1:
        yield f"one idempotency key made the jobs {sorted(ids)}"
    elif len(story.listed) > 1:
        yield f"it is listed {len(story.listed)} times"
    spent: set[Preemption] = set()
    for earlier, later in pairwise(story.runs):
        requeues = [
            preemption
            for preemption in preemptions_of(earlier, journal)
            if preemption.requeued and preemption.at <= later.started and preemption not in spent
        ]
        # A requeued job waits like any other, so its next start may be another attempt's.
        if requeues and (earlier.ended is None or earlier.ended <= later.started):
            spent.add(requeues[0])
        else:
            gap = later.started - earlier.started
            yield f"it started as {place(earlier)}, and {gap:.1f} s later as {place(later)}"


def wrong_outcome(story: Story, journal: Journal) -> Iterator[str]:
    """Judges every outcome that was ever reported, so one that is taken back is found too."""
    last = story.last_run()
    for report in story.reports:
        if report.state in UNFINISHED:
            continue
        said = f"it was reported as {report.state} with code {report.code}"
        if last and last.started > report.at:
            yield f"{said}, and started afterwards"
        elif report.state == "lost":
            continue
        elif not is_true(report, story, journal):
            yield f"{said}, but {describe(last)}"
        elif any((row.state, row.code) != (report.state, report.code) for row in story.listed):
            yield f"{said}, and later otherwise"


def is_true(report: Report, story: Story, journal: Journal) -> bool:
    last = story.last_run()
    match report.state:
        case "completed":
            return report.code == 0 and exited_as_reported(last, report)
        case "failed" if last is None:
            return could_not_start(story, story.submitted, report.at, journal)
        case "failed" if last is not None and report.code is None:
            requeues = (
                preemption for preemption in preemptions_of(last, journal) if preemption.requeued
            )
            return any(
                could_not_start(story, requeue.at, report.at, journal) for requeue in requeues
            )
        case "failed" if report.code == KILLED and story.canceller is Canceller.QDEL:
            # Grid Engine's accounting shows a deleted job only as one that was killed.
            return was_cancelled_in_time(story, report.at, journal)
        case "failed" if last is not None and last.ended is None:
            return report.code == KILLED and node_may_have_killed(story, last, journal)
        case "failed":
            return report.code != 0 and exited_as_reported(last, report)
        case "cancelled" if last is None and report.native_id in journal.orphans:
            return True
        case "cancelled" if story.condition and not was_cancelled_by(story, report.at):
            # Whether its dependency was a reason for that is another rule's question.
            return last is None
        case "cancelled":
            return was_cancelled_in_time(story, report.at, journal)
        case "preempted" if last is None:
            # It may be hit between its launch and its first line, and so not know its native id.
            hits = (
                preemption
                for preemption in journal.preemptions
                if preemption.cluster in story.schedulers
            )
            return any(not hit.requeued and story.submitted <= hit.at <= report.at for hit in hits)
        case "preempted" if last is not None:
            return any(not preemption.requeued for preemption in preemptions_of(last, journal))
        case _:
            # No job has a time or memory limit that it could reach, and no node fails.
            return False


def exited_as_reported(run: Run | None, report: Report) -> bool:
    if run is None or run.ended is None or run.signalled:
        return False
    return run.code == report.code and run.ended <= report.at


def was_cancelled_by(story: Story, at: float) -> bool:
    return story.cancel_sent is not None and story.cancel_sent <= at


def was_cancelled_in_time(story: Story, at: float, journal: Journal) -> bool:
    sent = story.cancel_sent
    return sent is not None and sent <= at and not was_over(story, sent, journal)


def cancel_ignored(story: Story, journal: Journal) -> Iterator[str]:
    last, done = story.last_run(), binding_cancel(story, journal)
    if last is None:
        return
    # A scheduler stops listing a job as running before its node has heard of the cancel.
    launch = 0.0 if story.canceller is Canceller.ONEQUEUE else LAG
    # Grid Engine's KILL cannot be caught, so a script outlives qdel only if the cell is slow.
    killed = None if story.canceller is Canceller.QDEL else done
    cancelled_at = [killed, *(report.at for report in story.reports if report.state == "cancelled")]
    end = last.ended if last.reached_its_end() else None
    if done is not None and last.started > done + launch:
        yield f"it started as {place(last)}, {last.started - done:.1f} s after {story.canceller}"
    elif end is not None and any(at is not None and at + LAG < end for at in cancelled_at):
        yield f"it ran on to its own end after {story.canceller}"


def dependency_broken(story: Story, journal: Journal) -> Iterator[str]:
    if story.condition is None:
        return
    parents = journal.parents_of(story)
    # A cancel can cross an exit, and either outcome is then true. So a parent's failure is taken
    # from its report, which `wrong_outcome` checks.
    states = {row.state for parent in parents for row in parent.listed}
    has_failed = bool(states - UNFINISHED - {"completed", "lost"})
    about = f"it depends by {story.condition} on a parent that is {', '.join(sorted(states))}"
    if story.runs:
        start = story.runs[0].started
        for parent in parents:
            if not allows_start(parent, story.condition, start):
                why = describe_at(parent, start)
                yield f"it started by {story.condition}, but {parent.name} {why}"
        if story.condition is Condition.NOT_OK and not has_failed:
            yield f"it started, but {about}"
    is_hopeless = {
        Condition.OK: has_failed,
        Condition.NOT_OK: states == {"completed"},
        Condition.ANY: False,
    }[story.condition]
    cancels = (report for report in story.reports if report.state == "cancelled")
    if not is_hopeless and any(not was_cancelled_by(story, report.at) for report in cancels):
        yield f"it was cancelled, but {about}"
    if story.stranded and "lost" not in (story.stranded.reason or ""):
        yield f"it waited for a lost parent, but its reason was {story.stranded.reason!r}"


def allows_start(parent: Story, condition: Condition, start: float) -> bool:
    last = parent.last_run()
    if condition is Condition.OK:
        if last is None or last.ended is None or last.signalled:
            return False
        return last.code == 0 and last.ended <= start
    if last is None:
        return parent.has_ended() and (parent.cancel_sent or 0) <= start
    # A script that is stopped may outlast the scheduler's report of that.
    slack = 0.0 if last.reached_its_end() else LAG
    return (last.ended or last.started) <= start + slack


def describe_at(parent: Story, at: float) -> str:
    last = parent.last_run()
    if last and (last.ended or last.started) > at:
        return "had not ended"
    return f"does not allow that: {describe(last)}"


def needlessly_lost(story: Story, journal: Journal) -> Iterator[str]:
    """A `lost` that is corrected later counts too, since a user may have acted on it."""
    lost = next((report for report in story.reports if report.state == "lost"), None)
    if lost and not may_be_lost(story, lost.at, journal):
        yield f"it was lost, but {describe(story.last_run())} and nothing took the evidence"


def describe(run: Run | None) -> str:
    if run is None:
        return "its script never started"
    if run.ended is None:
        return f"its run as {place(run)} recorded no exit"
    return f"its run as {place(run)} exited with {run.code}{' on TERM' if run.signalled else ''}"
