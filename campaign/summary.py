"""The figures of a campaign. No I/O."""

from collections import Counter
from collections.abc import Mapping

from .checker import Rule, Violation
from .records import Journal, Kind, Story


def fault_counts(journal: Journal) -> dict[str, int]:
    """Counts only the orders that took effect."""
    stories = journal.stories.values()
    counts = {kind.value: sum(it.kind is kind for it in journal.outages) for kind in Kind}
    counts["cancel"] = sum(has_state(story, "cancelled") for story in stories)
    counts["move"] = sum(story.moved for story in stories)
    counts["preempt"] = len(journal.preemptions)
    return counts


def summarize(journal: Journal, violations: list[Violation]) -> str:
    stories = journal.stories.values()
    lost = [story for story in stories if has_state(story, "lost")]
    unstarted = [story for story in stories if has_state(story, "failed") and not story.runs]
    lines = {
        "jobs": str(len(stories)),
        "faults": listing(fault_counts(journal)),
        "starts": listing(Counter(run.cluster for story in stories for run in story.runs)),
        "jobs with a second start": str(sum(len(story.runs) > 1 for story in stories)),
        "outcomes": listing(Counter(row.state for story in stories for row in story.listed)),
        "failed before their start": str(len(unstarted)),
        "lost": f"{len(lost)} ({listing(Counter(map(truth, lost)))})" if lost else "0",
        "violations": listing({rule: sum(it.rule is rule for it in violations) for rule in Rule}),
    }
    return "\n".join(f"{label}: {text}" for label, text in lines.items())


def has_state(story: Story, state: str) -> bool:
    return any(row.state == state for row in story.listed)


def truth(story: Story) -> str:
    if not story.runs:
        return "never started"
    last = story.runs[-1]
    return "cut short" if last.ended is None or last.signalled else "ran to the end"


def listing(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
