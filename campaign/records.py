"""What is written down during a campaign. Times are seconds since the epoch, on one clock."""

from dataclasses import dataclass, field, replace
from enum import StrEnum


class Kind(StrEnum):
    KILL_DAEMON = "kill the daemon"
    KILL_CONTROLLER = "kill a Slurm controller"
    KILL_QMASTER = "kill a qmaster"
    FREEZE_CONTROLLER = "freeze a Slurm controller"
    FREEZE_QMASTER = "freeze a qmaster"
    STOP_ACCOUNTING = "stop accounting"
    CUT_SSH = "cut SSH"
    FILL_DISK = "fill the disk"


@dataclass(frozen=True)
class Outage:
    kind: Kind
    target: str
    began: float
    ended: float


@dataclass(frozen=True)
class Run:
    """One start of a script, in its own words. One that got KILL has no end."""

    started: float
    cluster: str
    native_id: str
    ended: float | None = None
    code: int | None = None
    signalled: bool = False


@dataclass(frozen=True)
class Preemption:
    """From the controller's log."""

    at: float
    cluster: str
    native_id: str
    requeued: bool


@dataclass(frozen=True)
class Report:
    """What Onequeue said of a job, and when the campaign first heard it."""

    at: float
    id: int
    state: str
    code: int | None


@dataclass
class Story:
    """All that is known of one job."""

    name: str
    submitted: float
    # The labs' names for the schedulers that it may reach.
    schedulers: list[str]
    # One for each submit that was answered.
    ids: list[int] = field(default_factory=list)
    cancel_sent: float | None = None
    cancel_done: float | None = None
    moved: bool = False
    runs: list[Run] = field(default_factory=list)
    # Each change that the listings showed.
    reports: list[Report] = field(default_factory=list)
    # The last listing's rows of this name.
    listed: list[Report] = field(default_factory=list)


@dataclass
class Journal:
    stories: dict[str, Story] = field(default_factory=dict)
    outages: list[Outage] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    # Native jobs and processes that outlasted the campaign.
    leftovers: list[str] = field(default_factory=list)


def parse_runs(record: str) -> list[Run]:
    """Reads what job.sh wrote, in which the lines of two runs may be interleaved."""
    runs: dict[str, Run] = {}
    for line in record.splitlines():
        run, at, event, *words = line.split()
        if event == "start":
            runs[run] = Run(float(at), words[0], words[1])
        elif run in runs:
            signalled = event == "signalled"
            runs[run] = replace(runs[run], ended=float(at), code=int(words[0]), signalled=signalled)
    return sorted(runs.values(), key=lambda it: it.started)
