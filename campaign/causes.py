"""What happened around a job that can explain its fate: faults, preemptions and cancels. No I/O."""

from collections.abc import Set

from .plan import CELLS, PAIR, SLURM
from .records import Canceller, Journal, Kind, Mode, Outage, Preemption, Run, Story

# How long a script may run before or after the step of its scheduler or wrapper that goes with it.
LAG = 2.0
# How long a node keeps the step of a job that its controller has forgotten.
STALE_STEP = 20.0
# Slurm's controller saves its jobs at most 5 s after a change.
UNSAVED = 5.0 + LAG
CONTROLLER_CRASHES = frozenset({Kind.KILL_CONTROLLER, Kind.TAKE_OVER})
CRASHES = CONTROLLER_CRASHES | {Kind.KILL_QMASTER}
OF_ONE_SCHEDULER = CRASHES | {Kind.FREEZE_CONTROLLER, Kind.FREEZE_QMASTER}
OF_A_DAEMON = frozenset({Kind.KILL_DAEMON, Kind.KILL_SITE_DAEMON})
# These forget a job soon after its end, or do not record why it was stopped.
WITHOUT_RECORD = frozenset({"dev", PAIR, *CELLS})


def binding_cancel(story: Story, journal: Journal) -> float | None:
    """The time from which a cancel forbids the script to start or to run on, if there is one."""
    sent, done = story.cancel_sent, story.cancel_done
    if sent is None or done is None or story.canceller is Canceller.ONEQUEUE:
        return done
    # A scheduler's own cancel is undone by a crash before it is saved, and misses a silent sibling.
    is_undone = struck(story, journal, CRASHES, sent, done + UNSAVED)
    return None if is_undone or struck(story, journal, OF_ONE_SCHEDULER, sent, done) else done


def was_over(story: Story, at: float, journal: Journal) -> bool:
    """Whether it had ended by itself well before then, and its scheduler could know."""
    last = story.last_run()
    if last is None or last.ended is None or last.signalled or preemptions_of(last, journal):
        return False
    unheard = struck(story, journal, {*OF_ONE_SCHEDULER, Kind.FILL_DISK}, last.started, at)
    return last.ended + LAG < at and not unheard


def could_not_start(story: Story, since: float, until: float, journal: Journal) -> bool:
    return struck(story, journal, {Kind.FILL_DISK, *CONTROLLER_CRASHES}, since, until)


def node_may_have_killed(story: Story, run: Run, journal: Journal) -> bool:
    """Whether a controller crashed so near the run's launch that the node may have killed the run.

    The controller forgets a launch that it had not saved, and the node kills that job as an orphan.
    It also gives the forgotten ids again, and the node then kills whatever has one of them.
    """
    near = (run.started - STALE_STEP, run.started + UNSAVED)
    return struck(story, journal, CONTROLLER_CRASHES, *near)


def may_be_lost(story: Story, lost_at: float, journal: Journal) -> bool:
    """Whether neither a receipt, a log nor a scheduler can be expected to tell how it ended."""
    last = story.last_run()
    if last is None:
        # A scheduler can drop a waiting job at its own cancel command, and keep no record.
        was_dropped = story.cancel_sent is not None and story.canceller is not Canceller.ONEQUEUE
        faults = set(Kind) - OF_A_DAEMON
        return was_dropped or struck(story, journal, faults, story.submitted, lost_at)
    was_stopped = story.cancel_sent is not None or bool(preemptions_of(last, journal))
    if last.ended is not None and last.reached_its_end():
        return was_stopped_as_it_ended(story, last, last.ended, journal)
    return was_stopped or node_may_have_killed(story, last, journal)


def was_stopped_as_it_ended(story: Story, run: Run, end: float, journal: Journal) -> bool:
    """Its receipt then leaves the outcome to the scheduler's record, so that must be gone too."""
    stops = [story.cancel_sent, *(it.at for it in preemptions_of(run, journal))]
    if not any(at is not None and at <= end + LAG for at in stops):
        return False
    crashed = struck(story, journal, CONTROLLER_CRASHES, run.started, end + UNSAVED)
    return crashed or run.cluster in WITHOUT_RECORD


def struck(story: Story, journal: Journal, kinds: Set[Kind], since: float, until: float) -> bool:
    return any(
        it.kind in kinds and it.began <= until and since <= it.ended
        for it in journal.outages
        if is_on_its_way(it, story)
    )


def is_on_its_way(outage: Outage, story: Story) -> bool:
    match outage.kind:
        case Kind.CUT_SSH:
            return story.mode is Mode.PERSONAL and SLURM["far"] in story.schedulers
        case Kind.STOP_ACCOUNTING:
            return any(name in story.schedulers for name in set(SLURM.values()) - WITHOUT_RECORD)
        case _:
            return outage.kind not in OF_ONE_SCHEDULER or outage.target in story.schedulers


def preemptions_of(run: Run, journal: Journal) -> list[Preemption]:
    """A controller that was killed gives ids again, so the id alone does not tell."""
    return [
        it for it in journal.preemptions if place(it) == place(run) and it.at >= run.started - LAG
    ]


def place(it: Run | Preemption) -> str:
    return f"{it.cluster}:{it.native_id}"
