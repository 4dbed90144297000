"""What is written down during a campaign. Times are seconds since the epoch, on one clock."""

from dataclasses import dataclass, field, replace
from enum import StrEnum


class Kind(StrEnum):
    KILL_DAEMON = "kill the personal daemon"
    KILL_SITE_DAEMON = "kill the site's daemon"
    KILL_CONTROLLER = "kill a Slurm controller"
    TAKE_OVER = "have a backup controller take over"
    KILL_QMASTER = "kill a qmaster"
    FREEZE_CONTROLLER = "freeze a Slurm controller"
    FREEZE_QMASTER = "freeze a qmaster"
    STOP_ACCOUNTING = "stop accounting"
    CUT_SSH = "cut SSH"
    FILL_DISK = "fill the disk"
    KILL_LEADER = "kill the leader"
    FREEZE_LEADER = "freeze the leader"
    CUT_OFF_LEADER = "cut off the leader"
    CRASH_DATABASE = "crash PostgreSQL"
    FAIL_OVER_DATABASE = "fail over PostgreSQL"


OF_THE_LEADER = frozenset({Kind.KILL_LEADER, Kind.FREEZE_LEADER, Kind.CUT_OFF_LEADER})
OF_THE_DATABASE = frozenset({Kind.CRASH_DATABASE, Kind.FAIL_OVER_DATABASE})
# These need a site with standby daemons.
ENDING_A_TERM = OF_THE_LEADER | OF_THE_DATABASE


class Mode(StrEnum):
    PERSONAL = "personal"
    SITE = "site"


class Canceller(StrEnum):
    """The command that cancelled a job. All but the first go straight to the scheduler."""

    ONEQUEUE = "onequeue cancel"
    SCANCEL_JOB = "scancel ID"
    SCANCEL_TASK = "scancel ID_INDEX"
    SCANCEL_RANGE = "scancel ID_[RANGE]"
    SCANCEL_PENDING = "scancel -t PD"
    SCANCEL_NAME = "scancel -n"
    QDEL = "qdel"


class Condition(StrEnum):
    OK = "afterok"
    NOT_OK = "afternotok"
    ANY = "afterany"


UNFINISHED = frozenset({"pending", "held", "running", "suspended", "ending"})


@dataclass(frozen=True)
class Outage:
    kind: Kind
    target: str
    began: float
    ended: float


@dataclass(frozen=True)
class Takeover:
    """From a fault until the leader of a later term answered, or the campaign gave up."""

    kind: Kind
    old_leader: str
    began: float
    ended: float
    is_served: bool = True

    def seconds(self) -> float:
        return self.ended - self.began


@dataclass(frozen=True)
class Command:
    """A user's command on one of the site's hosts."""

    host: str
    began: float
    ended: float
    arguments: tuple[str, ...]
    # None if it was answered.
    error: str | None

    def had_to_ride_out(self, takeover: Takeover) -> bool:
        is_during = takeover.began <= self.ended and self.began <= takeover.ended
        return is_during and self.host != takeover.old_leader


@dataclass(frozen=True)
class Run:
    """One start of a script, as the script recorded it. A run that got KILL has no end."""

    started: float
    cluster: str
    native_id: str
    ended: float | None = None
    code: int | None = None
    signalled: bool = False

    def reached_its_end(self) -> bool:
        return self.ended is not None and not self.signalled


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
    array_id: int | None = None
    native_id: str | None = None
    reason: str | None = None
    stale: bool = False

    def submitted_as(self) -> int:
        """The id that its submit printed."""
        return self.id if self.array_id is None else self.array_id


@dataclass
class Story:
    """All that is known of one job, or of one task of an array."""

    name: str
    submitted: float
    # The labs' names for the schedulers that it may reach.
    schedulers: list[str]
    mode: Mode = Mode.PERSONAL
    # For a task, the name of its array.
    array: str | None = None
    condition: Condition | None = None
    # The names of the job that it depends on, or of all the tasks of that array.
    parents: list[str] = field(default_factory=list)
    # Onequeue's last report of it before the campaign cancelled it for waiting on a lost parent.
    stranded: Report | None = None
    # One for each submit that was answered.
    ids: list[int] = field(default_factory=list)
    canceller: Canceller = Canceller.ONEQUEUE
    cancel_sent: float | None = None
    # When Onequeue said that the cancel was done, or the scheduler had stopped listing the job.
    cancel_done: float | None = None
    moved: bool = False
    runs: list[Run] = field(default_factory=list)
    # Each change that the listings showed.
    reports: list[Report] = field(default_factory=list)
    # The last listing's rows of this name.
    listed: list[Report] = field(default_factory=list)

    def last_run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    def has_state(self, state: str) -> bool:
        return any(row.state == state for row in self.listed)

    def has_ended(self) -> bool:
        return bool(self.listed) and all(row.state not in UNFINISHED for row in self.listed)

    def was_reported(self, state: str) -> bool:
        return any(report.state == state for report in self.reports)


@dataclass
class Journal:
    stories: dict[str, Story] = field(default_factory=dict)
    outages: list[Outage] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    # Native jobs and processes that outlasted the campaign.
    leftovers: list[str] = field(default_factory=list)
    # The last listing's row for each array as a whole, by its name.
    arrays: dict[str, Report] = field(default_factory=dict)
    # The native ids of jobs that Slurm cancelled by itself, since their origin had forgotten them.
    orphans: list[str] = field(default_factory=list)
    takeovers: list[Takeover] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)

    def parents_of(self, story: Story) -> list[Story]:
        return [self.stories[name] for name in story.parents]


def story_name(job_name: str, array_index: int | None) -> str:
    return job_name if array_index is None else f"{job_name}_{array_index}"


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
    return sorted(runs.values(), key=lambda run: run.started)
