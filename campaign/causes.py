"""The faults, preemptions and cancels that can explain a job's outcome. No I/O."""

from collections.abc import Set

from .plan import CELLS, PAIR, SLURM
from .records import ENDING_A_TERM, Canceller, Journal, Kind, Mode, Outage, Preemption, Run, Story

# How long a script may run before or after the step of its scheduler or wrapper that goes with it.
LAG = 2.0
# How long a node keeps the step of a job that its controller has forgotten.
STALE_STEP = 20.0
# Slurm's controller saves its jobs at most 5 s after a change.
UNSAVED = 5.0 + LAG
CONTROLLER_CRASHES = frozenset({Kind.KILL_CONTROLLER, Kind.TAKE_OVER})
CRASHES = CONTROLLER_CRASHES | {Kind.KILL_QMASTER}
OF_ONE_SCHEDULER = CRASHES | {Kind.FREEZE_CONTROLLER, Kind.FREEZE_QMASTER}
OF_A_DAEMON = frozenset({Kind.KILL_DAEMON, Kind.KILL_SITE_DAEMON}) | ENDING_A_TERM
# These forget a job soon after its end, or do not record why it was stopped.
WITHOUT_RECORD = frozenset({"dev", PAIR, *CELLS})


def binding_cancel(story: Story, journal: Journal) -> float | None:
    """The time from which a cancel forbids the script to start or to run on, if there is one."""
    sent, done = story.cancel_sent, story.cancel_done
    if sent is None or done is None or story.canceller is Canceller.ONEQUEUE:
        return done
    # A crash undoes a native cancel that is not yet saved. A native cancel also
    # misses a sibling that is down.
    is_undone = was_hit_by(story, journal, CRASHES, sent, done + UNSAVED)
    return None if is_undone or was_hit_by(story, journal, OF_ONE_SCHEDULER, sent, done) else done


def was_over(story: Story, at: float, journal: Journal) -> bool:
    """Whether the job had ended by itself well before `at`, and its scheduler could know that."""
    last = story.last_run()
    if last is None or last.ended is None or last.signalled or preemptions_of(last, journal):
        return False
    unheard = was_hit_by(story, journal, {*OF_ONE_SCHEDULER, Kind.FILL_DISK}, last.started, at)
    return last.ended + LAG < at and not unheard


def could_not_start(story: Story, since: float, until: float, journal: Journal) -> bool:
    return was_hit_by(story, journal, {Kind.FILL_DISK, *CONTROLLER_CRASHES}, since, until)


def node_may_have_killed(story: Story, run: Run, journal: Journal) -> bool:
    """Whether a controller crashed so near the run's launch that the node may have killed the run.

    The controller forgets a launch that it had not saved, and the node kills that job as an orphan.
    It also reissues the forgotten ids, and the node then kills whatever has one of them.
    """
    near = (run.started - STALE_STEP, run.started + UNSAVED)
    return was_hit_by(story, journal, CONTROLLER_CRASHES, *near)


def may_be_lost(story: Story, lost_at: float, journal: Journal) -> bool:
    """Whether neither a receipt, a log nor a scheduler can be expected to tell how it ended."""
    last = story.last_run()
    if last is None:
        # A scheduler can drop a waiting job at its own cancel command, and keep no record.
        was_dropped = story.cancel_sent is not None and story.canceller is not Canceller.ONEQUEUE
        faults = set(Kind) - OF_A_DAEMON
        return was_dropped or was_hit_by(story, journal, faults, story.submitted, lost_at)
    was_stopped = story.cancel_sent is not None or bool(preemptions_of(last, journal))
    if last.ended is not None and last.reached_its_end():
        return was_stopped_as_it_ended(story, last, last.ended, journal)
    return was_stopped or node_may_have_killed(story, last, journal)


def was_stopped_as_it_ended(story: Story, run: Run, end: float, journal: Journal) -> bool:
    """Whether a stop coincided with the run's exit, and the scheduler has no record of it."""
    stops = [story.cancel_sent, *(preemption.at for preemption in preemptions_of(run, journal))]
    if not any(at is not None and at <= end + LAG for at in stops):
        return False
    crashed = was_hit_by(story, journal, CONTROLLER_CRASHES, run.started, end + UNSAVED)
    return crashed or run.cluster in WITHOUT_RECORD


def was_hit_by(
    story: Story, journal: Journal, kinds: Set[Kind], since: float, until: float
) -> bool:
    return any(
        outage.kind in kinds and outage.began <= until and since <= outage.ended
        for outage in journal.outages
        if can_affect(outage, story)
    )


def can_affect(outage: Outage, story: Story) -> bool:
    match outage.kind:
        case Kind.CUT_SSH:
            return story.mode is Mode.PERSONAL and SLURM["far"] in story.schedulers
        case Kind.STOP_ACCOUNTING:
            return any(name in story.schedulers for name in set(SLURM.values()) - WITHOUT_RECORD)
        case _:
            return outage.kind not in OF_ONE_SCHEDULER or outage.target in story.schedulers


def preemptions_of(run: Run, journal: Journal) -> list[Preemption]:
    """Matches by time too, since a controller that was killed reissues ids."""
    return [
        preemption
        for preemption in journal.preemptions
        if place(preemption) == place(run) and preemption.at >= run.started - LAG
    ]


def place(event: Run | Preemption) -> str:
    return f"{event.cluster}:{event.native_id}"
