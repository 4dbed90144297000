"""Compares what Onequeue reported with what happened, as pure functions.

Onequeue's reports are only ever the claims under test. The facts are the scripts' records, the
campaign's, and the controller's log of preemptions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from .plan import SLURM
from .records import Journal, Kind, Outage, Preemption, Report, Run, Story

UNFINISHED = frozenset({"pending", "held", "running", "suspended", "ending"})
# How long a script may run before or after the step of its scheduler or wrapper that goes with it.
LAG = 2.0
# How long a node keeps the step of a job that its controller has forgotten.
STALE_STEP = 20.0
KILLED = 128 + 9
OF_ONE_SCHEDULER = frozenset(
    {Kind.KILL_CONTROLLER, Kind.KILL_QMASTER, Kind.FREEZE_CONTROLLER, Kind.FREEZE_QMASTER}
)


class Rule(StrEnum):
    FORGOTTEN = "forgotten"
    RUN_TWICE = "run twice"
    WRONG_OUTCOME = "wrong outcome"
    COPY_LEFT = "copy left"


@dataclass(frozen=True)
class Violation:
    rule: Rule
    job: str | None
    detail: str


def check(journal: Journal) -> list[Violation]:
    found = [Violation(Rule.COPY_LEFT, None, leftover) for leftover in journal.leftovers]
    for story in journal.stories.values():
        for rule, details in (
            (Rule.FORGOTTEN, forgotten(story)),
            (Rule.RUN_TWICE, run_twice(story, journal)),
            (Rule.WRONG_OUTCOME, wrong_outcome(story, journal)),
        ):
            found += [Violation(rule, story.name, detail) for detail in details]
    return found


def forgotten(story: Story) -> Iterator[str]:
    if not story.ids:
        yield "no submit of it was ever accepted"
    for missing in set(story.ids) - {row.id for row in story.listed}:
        yield f"its id {missing} is not listed"
    for row in story.listed:
        if row.state in UNFINISHED:
            yield f"it is still {row.state}"


def run_twice(story: Story, journal: Journal) -> Iterator[str]:
    ids = {*story.ids, *(row.id for row in story.listed)}
    if len(ids) > 1:
        yield f"one idempotency key made the jobs {sorted(ids)}"
    spent: set[Preemption] = set()
    for earlier, later in pairwise(story.runs):
        requeues = [
            it
            for it in preemptions_of(earlier, journal)
            if it.requeued and it.at <= later.started and it not in spent
        ]
        # A requeued job waits like any other, so its next start may be another copy's.
        if requeues and (earlier.ended is None or earlier.ended <= later.started):
            spent.add(requeues[0])
        else:
            gap = later.started - earlier.started
            yield f"it started as {place(earlier)}, and {gap:.1f} s later as {place(later)}"


def wrong_outcome(story: Story, journal: Journal) -> Iterator[str]:
    """Judges every outcome that was ever reported, so one that is taken back is found too."""
    last = story.runs[-1] if story.runs else None
    for report in story.reports:
        if report.state in UNFINISHED or report.state == "lost":
            continue
        said = f"it was reported as {report.state} with code {report.code}"
        if last and last.started > report.at:
            yield f"{said}, and started afterwards"
        elif not is_true(report, story, journal):
            yield f"{said}, but {describe(last)}"
        elif any((row.state, row.code) != (report.state, report.code) for row in story.listed):
            yield f"{said}, and later otherwise"
    if last and story.cancel_done is not None and last.started > story.cancel_done:
        yield "it started after its cancel was reported done"
    if last and ran_on(last, story):
        yield "it ran on to its own end after its cancel"
    if any(row.state == "lost" for row in story.listed) and not may_be_lost(story, journal):
        yield f"it is lost, but {describe(last)} and no fault took the evidence"


def ran_on(run: Run, story: Story) -> bool:
    told = [story.cancel_done, *(it.at for it in story.reports if it.state == "cancelled")]
    end = None if run.signalled else run.ended
    return end is not None and any(at is not None and at + LAG < end for at in told)


def is_true(report: Report, story: Story, journal: Journal) -> bool:
    last = story.runs[-1] if story.runs else None
    match report.state:
        case "completed":
            return report.code == 0 and exited_as_reported(last, report)
        case "failed" if last is None:
            return could_not_start(story, story.submitted, report.at, journal)
        case "failed" if last is not None and report.code is None:
            requeues = (it for it in preemptions_of(last, journal) if it.requeued)
            return any(could_not_start(story, it.at, report.at, journal) for it in requeues)
        case "failed" if last is not None and last.ended is None:
            return report.code == KILLED and node_may_have_killed(story, last, journal)
        case "failed":
            return report.code != 0 and exited_as_reported(last, report)
        case "cancelled":
            sent = story.cancel_sent
            return sent is not None and sent <= report.at and not was_over(story, sent, journal)
        case "preempted" if last is None:
            # It may be hit between its launch and its first line, and so not know its native id.
            hits = (it for it in journal.preemptions if it.cluster in story.schedulers)
            return any(not it.requeued and story.submitted <= it.at <= report.at for it in hits)
        case "preempted" if last is not None:
            return any(not it.requeued for it in preemptions_of(last, journal))
        case _:
            # No job has a time or memory limit that it could reach, and no node fails.
            return False


def exited_as_reported(run: Run | None, report: Report) -> bool:
    if run is None or run.ended is None or run.signalled:
        return False
    return run.code == report.code and run.ended <= report.at


def was_over(story: Story, at: float, journal: Journal) -> bool:
    """Whether it had ended by itself well before then, and its scheduler could know."""
    last = story.runs[-1] if story.runs else None
    if last is None or last.ended is None or last.signalled or preemptions_of(last, journal):
        return False
    unheard = struck(story, journal, {*OF_ONE_SCHEDULER, Kind.FILL_DISK}, last.started, at)
    return last.ended + LAG < at and not unheard


def could_not_start(story: Story, since: float, until: float, journal: Journal) -> bool:
    return struck(story, journal, {Kind.FILL_DISK, Kind.KILL_CONTROLLER}, since, until)


def node_may_have_killed(story: Story, run: Run, journal: Journal) -> bool:
    """A controller that was killed gives an id again, and has the node kill whatever has it."""
    return struck(story, journal, {Kind.KILL_CONTROLLER}, run.started - STALE_STEP, run.started)


def may_be_lost(story: Story, journal: Journal) -> bool:
    if not story.runs:
        lost_at = min(it.at for it in story.reports if it.state == "lost")
        return struck(story, journal, set(Kind) - {Kind.KILL_DAEMON}, story.submitted, lost_at)
    last = story.runs[-1]
    end = last.ended
    if end is not None and struck(story, journal, {Kind.FILL_DISK}, end, end + LAG):
        return True
    # A controller that is killed can forget a new job, which its node then kills.
    launch = (last.started - LAG, last.started + 2 * LAG)
    if end is None and struck(story, journal, {Kind.KILL_CONTROLLER}, *launch):
        return True
    was_cut_short = end is None or last.signalled
    return bool(preemptions_of(last, journal)) or (was_cut_short and story.cancel_sent is not None)


def struck(story: Story, journal: Journal, kinds: set[Kind], since: float, until: float) -> bool:
    return any(
        it.kind in kinds and it.began <= until and since <= it.ended
        for it in journal.outages
        if is_on_its_way(it, story)
    )


def is_on_its_way(outage: Outage, story: Story) -> bool:
    match outage.kind:
        case Kind.CUT_SSH:
            return SLURM["far"] in story.schedulers
        case Kind.STOP_ACCOUNTING:
            return any(name in story.schedulers for name in SLURM.values())
        case _:
            return outage.kind not in OF_ONE_SCHEDULER or outage.target in story.schedulers


def preemptions_of(run: Run, journal: Journal) -> list[Preemption]:
    """A controller that was killed gives ids again, so the id alone does not tell."""
    return [
        it for it in journal.preemptions if place(it) == place(run) and it.at >= run.started - LAG
    ]


def place(it: Run | Preemption) -> str:
    return f"{it.cluster}:{it.native_id}"


def describe(run: Run | None) -> str:
    if run is None:
        return "its script never started"
    if run.ended is None:
        return f"its run as {place(run)} recorded no exit"
    return f"its run as {place(run)} exited with {run.code}{' on TERM' if run.signalled else ''}"
