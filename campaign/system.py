"""Commands, processes and waiting."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class CampaignError(Exception):
    """The campaign could not be carried out, which says nothing of Onequeue's promises."""


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    *,
    check: bool = True,
    stdin: str = "",
) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        command,
        env={"PATH": PATH, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    if check and done.returncode:
        raise CampaignError(f"{' '.join(map(str, command))}: {done.stderr.strip()}")
    return done


def until(condition: Callable[[], object], seconds: float, pause: float = 0.2) -> bool:
    """False if the condition has not come to hold in that time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def processes() -> Iterator[tuple[int, str]]:
    """The ids and command lines of the campaign's processes, which have a PID namespace."""
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            line = (entry / "cmdline").read_text(errors="replace")
        except OSError:
            continue
        yield int(entry.name), line.replace("\0", " ").strip()


def send(number: signal.Signals, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def children(pid: int) -> list[int]:
    listing = run(["ps", "-o", "pid=", "--ppid", str(pid)], check=False)
    return [int(word) for word in listing.stdout.split()]
