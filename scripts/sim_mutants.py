#!/usr/bin/env python3
"""Takes one fix at a time out of the product, and shows that the simulation finds the fault.

All mutants go into one scratch copy of the sources, each behind a switch, so that one build serves
them all. A violation counts only if it is of a rule that the mutant should break, and the same
episode passes with the switch off. A mutant that has a story is looked for there first.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = ROOT / "target" / "mutants"
PROGRAM = SCRATCH / "target" / "sim" / "onequeue-sim"
STORIES = SCRATCH / "stories"
SWITCH = "ONEQUEUE_MUTANT"


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    # An expression that the file has exactly once, and what takes its place.
    code: str
    instead: str
    # The rules of the checker, of which the fault breaks at least one.
    breaks: list[str]
    story: str | None = None


def read_mutants() -> list[Mutant]:
    tables = tomllib.loads((ROOT / "crates" / "sim" / "mutants.toml").read_text())
    return [Mutant(name, **table) for name, table in tables.items()]


def plant(mutant: Mutant, source: str) -> str:
    """Returns the source with the mutant behind its switch. Line breaks do not matter."""
    pattern = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", mutant.code)))
    matches = list(re.finditer(pattern, source))
    if len(matches) != 1:
        sys.exit(f"{mutant.name}: {mutant.file} has its code {len(matches)} times, and not once")
    start, end = matches[0].span()
    is_set = f'std::env::var_os("{SWITCH}").is_some_and(|name| name == "{mutant.name}")'
    lazy = "std::sync::LazyLock"
    is_on = f"{{ static ON: {lazy}<bool> = {lazy}::new(|| {is_set}); *ON }}"
    switch = f"(if {is_on} {{ {mutant.instead} }} else {{ {source[start:end]} }})"
    return source[:start] + switch + source[end:]


def mutated_sources(mutants: list[Mutant]) -> dict[str, str]:
    sources = {mutant.file: (ROOT / "crates" / mutant.file).read_text() for mutant in mutants}
    for mutant in mutants:
        sources[mutant.file] = plant(mutant, sources[mutant.file])
    return sources


def build(sources: dict[str, str]) -> None:
    shutil.rmtree(SCRATCH / "crates", ignore_errors=True)
    # The copies get new times, so that Cargo takes no earlier build for theirs.
    shutil.copytree(ROOT / "crates", SCRATCH / "crates", copy_function=shutil.copy)
    shutil.copytree(ROOT / "apps", SCRATCH / "apps", dirs_exist_ok=True)
    for name in ("Cargo.toml", "Cargo.lock"):
        shutil.copy(ROOT / name, SCRATCH)
    for file, source in sources.items():
        (SCRATCH / "crates" / file).write_text("#![allow(unused)]\n" + source)
    built = ROOT / "target" / "sim"
    if built.exists() and not PROGRAM.parent.exists():
        shutil.copytree(built, PROGRAM.parent, ignore=shutil.ignore_patterns("incremental"))
    command = [os.environ.get("CARGO", "cargo"), "build", "--locked", "--profile=sim", "--quiet"]
    command += ["--package=onequeue-sim", "--bins", "--test=sim"]
    command += ["--message-format=json-render-diagnostics"]
    command += [f"--manifest-path={SCRATCH}/Cargo.toml", f"--target-dir={SCRATCH}/target"]
    messages = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    for message in map(json.loads, messages.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            shutil.copy(message["executable"], STORIES)


def play_story(mutant: Mutant) -> str | None:
    """Returns the violation that the mutant causes in its story."""
    if mutant.story is None:
        return None
    command = [str(STORIES), f"::{mutant.story}"]
    subprocess.run(command, capture_output=True, check=True)
    environment = os.environ | {SWITCH: mutant.name}
    played = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    found = re.search(r"^violation: (([^:]*):.*)", played.stdout, re.MULTILINE)
    return f"its story: {found[1]}" if found and found[2] in mutant.breaks else None


def hunt(mutant: Mutant, options: list[str]) -> str | None:
    """Returns the first violation that the mutant causes."""
    command = [str(PROGRAM), *options]
    environment = os.environ | {SWITCH: mutant.name}
    with subprocess.Popen(
        [*command, "--keep-going"], env=environment, stdout=subprocess.PIPE, text=True
    ) as run:
        for line in run.stdout or ():
            found = re.match(r"violation in (episode (\d+)[^:]*: ([^:]*):.*)", line)
            if found and found[3] in mutant.breaks:
                replay = [*command, f"--episode={found[2]}"]
                if subprocess.run(replay, capture_output=True, check=False).returncode == 0:
                    run.kill()
                    return found[1]
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the mutants to run; all if none is named")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=100_000, help="the most for each mutant")
    parser.add_argument("--check", action="store_true", help="only check that each still applies")
    parser.add_argument("--no-build", action="store_true", help="use the last build")
    arguments = parser.parse_args()
    mutants = read_mutants()
    if unknown := set(arguments.names) - {mutant.name for mutant in mutants}:
        parser.error(f"there is no mutant named {', '.join(sorted(unknown))}")
    sources = mutated_sources(mutants)
    if arguments.check:
        return 0
    if not arguments.no_build:
        build(sources)
    chosen = [mutant for mutant in mutants if mutant.name in arguments.names] or mutants
    found = 0
    for mutant in chosen:
        options = [f"--seed={arguments.seed}", f"--jobs={arguments.jobs}"]
        violation = play_story(mutant) or hunt(mutant, options)
        found += violation is not None
        print(f"{mutant.name}: {violation or 'NOT FOUND'}", flush=True)
    print(f"found {found} of {len(chosen)}")
    return 0 if found == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
