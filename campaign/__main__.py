"""Runs a campaign on the labs that scripts/campaign has brought up."""

import argparse
import json
import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from . import plan
from .checker import Violation, check
from .driver import Driver
from .installation import Installation, Layout, Personal, Site
from .labs import Labs
from .records import Journal, Mode
from .standbys import SiteWithStandbys
from .summary import never_took_effect, summarize
from .system import CampaignError, run

VIOLATED, BROKEN = 1, 2
MOST_PRINTED = 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--sqlite", action="store_true")
    parser.add_argument("--without-gate", action="store_true")
    options = parser.parse_args()
    if options.jobs < plan.LEAST_JOBS:
        parser.error(f"every kind of job and fault takes at least {plan.LEAST_JOBS} jobs")

    labs = Labs(options.root)
    layout = Layout(options.root)
    journal = Journal()
    site = Site(layout, labs) if options.sqlite else SiteWithStandbys(layout, labs, journal)
    installations = {Mode.PERSONAL: Personal(layout, labs), Mode.SITE: site}
    gate = not options.without_gate
    kinds = plan.fault_kinds(has_standbys=not options.sqlite)
    steps = plan.draw(options.seed, options.jobs, kinds)
    with ThreadPoolExecutor() as pool:
        preparations = [pool.submit(labs.control, "start", plan.PAIR), pool.submit(labs.save_teach)]
        labs.widen_cells()
        layout.create(options.binary)
        for installation in installations.values():
            installation.create(gate=gate)
            installation.start()
        for preparation in preparations:
            preparation.result()
    began = time.monotonic()
    try:
        Driver(labs, layout, installations, journal).run_plan(steps, gate=gate)
        violations = check(journal)
        keep_evidence(options.root, installations, journal, violations)
    finally:
        # The tmpfs goes with the campaign's namespace.
        run(["cp", "-a", layout.disk, options.root / "state"], check=False)

    for violation in violations[:MOST_PRINTED]:
        where = violation.job or "the campaign"
        print(f"VIOLATION, {violation.rule}: {where}: {violation.detail}")
    print(f"seed: {options.seed}\nseconds: {time.monotonic() - began:.0f}")
    print(summarize(journal, kinds, violations))
    if violations:
        return VIOLATED
    if missing := never_took_effect(journal, kinds):
        raise CampaignError(f"these faults never took effect: {', '.join(missing)}")
    return 0


def keep_evidence(
    root: Path,
    installations: dict[Mode, Installation],
    journal: Journal,
    violations: list[Violation],
) -> None:
    (root / "journal.json").write_text(json.dumps(asdict(journal)))
    (root / "shown").mkdir()
    for story in journal.stories.values():
        own = [
            f"{violation.rule}: {violation.detail}\n"
            for violation in violations
            if violation.job == story.name
        ]
        if own or story.was_reported("lost"):
            installation = installations[story.mode]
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
