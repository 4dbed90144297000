"""The figures of a campaign. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence

from .checker import Rule, Violation
from .plan import FEDERATION, ORIGIN
from .records import Canceller, Journal, Kind, Mode, Story


def fault_counts(journal: Journal, kinds: Sequence[Kind]) -> dict[str, int]:
    """Counts the faults, and the moves and preemptions that took effect."""
    counts = {kind.value: sum(outage.kind is kind for outage in journal.outages) for kind in kinds}
    counts["move"] = sum(story.moved for story in journal.stories.values())
    counts["preempt"] = len(journal.preemptions)
    return counts


def cancel_counts(journal: Journal) -> dict[str, int]:
    """Counts the jobs and tasks that each command stopped."""
    stopped = Counter(
        story.canceller
        for story in journal.stories.values()
        if story.cancel_sent and (story.cancel_done or story.has_state("cancelled"))
    )
    return {canceller.value: stopped[canceller] for canceller in Canceller}


def takeover_times(journal: Journal) -> dict[str, str]:
    times: dict[str, list[float]] = {}
    for takeover in journal.takeovers:
        times.setdefault(takeover.kind, []).append(takeover.seconds())
    return {
        f"seconds to a new leader, {kind}": ", ".join(f"{time:.1f}" for time in sorted(times[kind]))
        for kind in sorted(times)
    }


def never_took_effect(journal: Journal, kinds: Sequence[Kind]) -> list[str]:
    """A fault can make one cancel miss its job, so the forms of scancel count together."""
    counts = Counter(fault_counts(journal, kinds))
    for command, count in cancel_counts(journal).items():
        counts[command.split()[0]] += count
    return [name for name, count in counts.items() if not count]


def summarize(journal: Journal, kinds: Sequence[Kind], violations: list[Violation]) -> str:
    stories = journal.stories.values()
    children = [story for story in stories if story.condition]
    lost = [story for story in stories if story.has_state("lost")]
    unstarted = [story for story in stories if story.has_state("failed") and not story.runs]
    routed = [
        run.cluster
        for story in stories
        for run in story.runs
        if story.mode is Mode.SITE and run.cluster in FEDERATION
    ]
    on_siblings = len(routed) - routed.count(ORIGIN)
    ridden_out = Counter(
        command.arguments[0]
        for command in journal.commands
        if command.error is None and any(map(command.had_to_ride_out, journal.takeovers))
    )
    lines = {
        "jobs": f"{len(stories)} ({listing(Counter(story.mode for story in stories))})",
        "tasks of arrays": str(sum(story.array is not None for story in stories)),
        "children": f"{len(children)} ({listing(Counter(map(outcome_of_child, children)))})",
        "faults": listing(fault_counts(journal, kinds)),
        **takeover_times(journal),
        "commands that rode out a takeover": listing(ridden_out) or "0",
        "cancels": listing(cancel_counts(journal)),
        "starts": listing(Counter(run.cluster for story in stories for run in story.runs)),
        "starts routed by Slurm": f"{len(routed)} ({on_siblings} on a sibling)",
        "jobs with a second start": str(sum(len(story.runs) > 1 for story in stories)),
        "outcomes": listing(Counter(row.state for story in stories for row in story.listed)),
        "failed before their start": str(len(unstarted)),
        "lost": f"{len(lost)} ({listing(Counter(map(true_outcome, lost)))})" if lost else "0",
        "lost and then corrected": str(
            sum(story.was_reported("lost") for story in stories) - len(lost)
        ),
        "violations": listing(
            {rule: sum(violation.rule is rule for violation in violations) for rule in Rule}
        ),
    }
    return "\n".join(f"{label}: {text}" for label, text in lines.items())


def outcome_of_child(story: Story) -> str:
    if story.stranded:
        return "waited for a lost parent"
    return "started" if story.runs else "never started"


def true_outcome(story: Story) -> str:
    last = story.last_run()
    if last is not None:
        return "ran to the end" if last.reached_its_end() else "cut short"
    if story.cancel_sent is not None:
        return f"removed by {story.canceller} while waiting"
    return "never started"


def listing(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
