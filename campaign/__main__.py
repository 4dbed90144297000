"""Runs a campaign on the labs that scripts/campaign has brought up."""

import argparse
import json
import os
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from . import plan
from .checker import Violation, check
from .conductor import Conductor
from .installation import Installation
from .labs import Labs
from .records import Journal
from .summary import fault_counts, has_state, summarize
from .system import CampaignError, run

VIOLATED, BROKEN = 1, 2
MOST_PRINTED = 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--without-gate", action="store_true")
    options = parser.parse_args()
    if options.jobs < plan.LEAST_JOBS:
        parser.error(f"every kind of fault takes at least {plan.LEAST_JOBS} jobs")

    labs = Labs(options.root)
    labs.widen_cells()
    installation = Installation(options.root, labs)
    gate, steps = not options.without_gate, plan.draw(options.seed, options.jobs)
    installation.create(options.binary, gate=gate)
    began = time.monotonic()
    try:
        journal = Conductor(labs, installation).perform(steps, gate=gate)
        violations = check(journal)
        keep_evidence(options.root, installation, journal, violations)
    finally:
        # The tmpfs goes with the campaign's namespace.
        run(["cp", "-a", installation.home, options.root / "state"], check=False)

    for it in violations[:MOST_PRINTED]:
        print(f"VIOLATION, {it.rule}: {it.job or 'at the end'}: {it.detail}")
    print(f"seed: {options.seed}\nseconds: {time.monotonic() - began:.0f}")
    print(summarize(journal, violations))
    if violations:
        return VIOLATED
    if missing := [name for name, count in fault_counts(journal).items() if not count]:
        raise CampaignError(f"these faults never took effect: {', '.join(missing)}")
    return 0


def keep_evidence(
    root: Path, installation: Installation, journal: Journal, violations: list[Violation]
) -> None:
    (root / "journal.json").write_text(json.dumps(asdict(journal)))
    (root / "shown").mkdir()
    for story in journal.stories.values():
        own = [f"{it.rule}: {it.detail}\n" for it in violations if it.job == story.name]
        if own or has_state(story, "lost"):
            shown = [installation.call("show", str(row.id)).stdout for row in story.listed]
            (root / "shown" / story.name).write_text("".join(own + shown))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:
        traceback.print_exc()
        sys.stdout.flush()
        # An ordinary exit would wait for the threads, which may be waiting for a broken lab.
        os._exit(BROKEN)
