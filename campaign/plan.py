"""Draws the jobs and the faults from a seed. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from random import Random
from typing import TypeVar

from .records import ENDING_A_TERM, Canceller, Condition, Kind, Mode, Story, story_name

T = TypeVar("T")

# The cluster with a backup controller.
PAIR = "pair"
# Onequeue's name for each Slurm cluster, and the lab's. Only `far` is behind SSH.
SLURM = {
    "alpha": "alpha",
    "beta": "beta",
    "far": "gamma",
    "dev": "dev",
    "teach": "teach",
    PAIR: PAIR,
}
CELLS = ("ood", "scc")
FEDERATION = frozenset({"alpha", "beta", "gamma"})
# The site has a file for only this member of the federation, so Slurm chooses among all three.
ORIGIN = "alpha"
CLUSTERS = {
    Mode.PERSONAL: (*SLURM, *CELLS, "local"),
    Mode.SITE: (ORIGIN, "dev", "teach", PAIR, *CELLS, "local"),
}
USERS = {Mode.PERSONAL: ("labuser1",), Mode.SITE: ("labuser1", "labuser2")}
# How long a job runs that waits to be cancelled or preempted.
LINGER = 12.0
TASKS_PER_ARRAY = 4
MOST_JOBS_PER_FAULT = 20
# A child's parent is one of this many submits before it, so that it has seldom ended yet.
PARENT_REACH = 6
# This many jobs at the end only run. They meet the last faults, and keep nobody waiting.
PLAIN_AT_THE_END = 20


class Scenario(Enum):
    RUN = auto()
    RACE = auto()
    REPEAT_SUBMIT = auto()
    CANCEL_SOON = auto()
    CANCEL_RUNNING = auto()
    MOVE_SOON = auto()
    MOVE_HELD = auto()
    PREEMPT = auto()
    AFTER_OK = auto()
    AFTER_NOT_OK = auto()
    AFTER_ANY = auto()
    ARRAY = auto()
    THROTTLED_ARRAY = auto()
    CANCEL_TASKS = auto()
    SCANCEL_WAITING = auto()
    SCANCEL_RUNNING = auto()
    SCANCEL_TASK = auto()
    SCANCEL_RANGE = auto()
    SCANCEL_PENDING = auto()
    SCANCEL_NAME = auto()
    QDEL_WAITING = auto()
    QDEL_RUNNING = auto()


CONDITIONS = {
    Scenario.AFTER_OK: Condition.OK,
    Scenario.AFTER_NOT_OK: Condition.NOT_OK,
    Scenario.AFTER_ANY: Condition.ANY,
}
NATIVE_CANCELS = {
    Scenario.SCANCEL_WAITING: Canceller.SCANCEL_JOB,
    Scenario.SCANCEL_RUNNING: Canceller.SCANCEL_JOB,
    Scenario.SCANCEL_TASK: Canceller.SCANCEL_TASK,
    Scenario.SCANCEL_RANGE: Canceller.SCANCEL_RANGE,
    Scenario.SCANCEL_PENDING: Canceller.SCANCEL_PENDING,
    Scenario.SCANCEL_NAME: Canceller.SCANCEL_NAME,
    Scenario.QDEL_WAITING: Canceller.QDEL,
    Scenario.QDEL_RUNNING: Canceller.QDEL,
}
SCANCELS_OF_TASKS = {
    Scenario.SCANCEL_TASK,
    Scenario.SCANCEL_RANGE,
    Scenario.SCANCEL_PENDING,
    Scenario.SCANCEL_NAME,
}
ARRAYS = {Scenario.ARRAY, Scenario.THROTTLED_ARRAY, Scenario.CANCEL_TASKS, *SCANCELS_OF_TASKS}
HELD = {Scenario.MOVE_HELD, Scenario.SCANCEL_WAITING, Scenario.QDEL_WAITING}
# These may not start until their cancel or move has been sent.
KEPT_WAITING = HELD | SCANCELS_OF_TASKS
# These are cancelled or preempted once they run.
LINGERING = {
    Scenario.CANCEL_RUNNING,
    Scenario.PREEMPT,
    Scenario.SCANCEL_RUNNING,
    Scenario.QDEL_RUNNING,
}

SCENARIOS = (
    *[Scenario.RUN] * 16,
    *[Scenario.RACE] * 8,
    *[Scenario.MOVE_SOON] * 2,
    *[Scenario.AFTER_OK] * 3,
    Scenario.PREEMPT,
    Scenario.ARRAY,
    *Scenario,
)
MODES = (*[Mode.PERSONAL] * 3, *[Mode.SITE] * 2)


def size_of(scenario: Scenario) -> int:
    """Each task of an array counts as a job."""
    return TASKS_PER_ARRAY if scenario in ARRAYS else 1


# One more for the child of the job that qdel removes.
LEAST_JOBS = sum(map(size_of, SCENARIOS)) + 1 + PLAIN_AT_THE_END


@dataclass(frozen=True)
class Job:
    """One submit."""

    name: str
    scenario: Scenario
    mode: Mode
    user: str
    clusters: tuple[str, ...]
    options: tuple[str, ...]
    seconds: float
    # One for the job, or for each of its tasks.
    codes: tuple[int, ...]
    code_on_term: int
    # Seconds before its cancel, move or preemption, if it gets one.
    delay: float
    move_to: str
    parent: "Job | None"

    def names(self) -> list[str]:
        """The name of the job, or those of its tasks, whose indices begin at 1."""
        if self.scenario not in ARRAYS:
            return [self.name]
        return [story_name(self.name, index) for index in range(1, len(self.codes) + 1)]

    def schedulers(self) -> list[str]:
        """The schedulers that the job depends on. In a federation, that is every member."""
        names = list(self.clusters)
        if self.scenario in (Scenario.MOVE_SOON, Scenario.MOVE_HELD):
            names.append(self.move_to)
        reached = {SLURM.get(name, name) for name in names}
        return sorted(reached | FEDERATION if reached & FEDERATION else reached)

    def stories(self, submitted: float) -> list[Story]:
        return [
            Story(
                name,
                submitted,
                self.schedulers(),
                self.mode,
                array=self.name if self.scenario in ARRAYS else None,
                condition=CONDITIONS.get(self.scenario),
                parents=self.parent.names() if self.parent else [],
                canceller=NATIVE_CANCELS.get(self.scenario, Canceller.ONEQUEUE),
            )
            for name in self.names()
        ]


@dataclass(frozen=True)
class Fault:
    kind: Kind
    target: str
    seconds: float


def deal(random: Random, deck: Sequence[T]) -> Iterator[T]:
    """Shuffles the deck again and again, so that even a short run gets every card."""
    while True:
        yield from random.sample(deck, len(deck))


def fault_kinds(*, has_standbys: bool) -> list[Kind]:
    return [kind for kind in Kind if has_standbys or kind not in ENDING_A_TERM]


def draw(seed: int, count: int, faults: Sequence[Kind]) -> list[Job | Fault]:
    random = Random(seed)
    kinds = deal(random, faults)
    spacing = min(MOST_JOBS_PER_FAULT, count // (len(faults) + 1))
    steps: list[Job | Fault] = []
    drawn = 0
    for job in draw_jobs(random, count):
        steps.append(job)
        drawn += len(job.codes)
        if drawn % spacing < len(job.codes) and drawn + spacing // 2 < count:
            steps.append(draw_fault(random, next(kinds)))
    return steps


def draw_jobs(random: Random, count: int) -> list[Job]:
    scenarios, modes = deal(random, SCENARIOS), deal(random, MODES)
    # Three members stand behind the site's one file for the federation.
    homes = {
        Mode.PERSONAL: deal(random, CLUSTERS[Mode.PERSONAL]),
        Mode.SITE: deal(random, (*CLUSTERS[Mode.SITE], ORIGIN, ORIGIN)),
    }
    jobs: list[Job] = []
    drawn = 0
    while drawn < count:
        parent: Job | None
        if jobs and jobs[-1].scenario is Scenario.QDEL_WAITING:
            # Grid Engine keeps no record of that job, so this child gets a lost parent.
            scenario, parent = Scenario.AFTER_OK, jobs[-1]
        else:
            # The first job has none before it to depend on.
            scenario = next(scenarios) if 0 < drawn <= count - PLAIN_AT_THE_END else Scenario.RUN
            parent = random.choice(jobs[-PARENT_REACH:]) if scenario in CONDITIONS else None
        mode = parent.mode if parent else next(modes)
        home = next(cluster for cluster in homes[mode] if suits(cluster, scenario))
        jobs.append(draw_job(random, f"job{drawn + 1}", scenario, mode, home, parent))
        drawn += size_of(scenario)
    return jobs


def suits(cluster: str, scenario: Scenario) -> bool:
    if scenario in NATIVE_CANCELS:
        return cluster in (CELLS if NATIVE_CANCELS[scenario] is Canceller.QDEL else SLURM)
    return scenario is not Scenario.PREEMPT or cluster == "teach"


def draw_job(
    random: Random, name: str, scenario: Scenario, mode: Mode, home: str, parent: Job | None
) -> Job:
    move_to, *others = random.sample([cluster for cluster in CLUSTERS[mode] if cluster != home], 3)
    clusters = [home]
    if scenario is Scenario.PREEMPT:
        options = ["-w", "teach1", "-p", random.choice(["defq", "defq", "windfall"])]
    elif scenario in NATIVE_CANCELS:
        # With one cluster the job has one attempt, so cancelling that attempt cancels the job.
        options = []
    else:
        races = scenario is Scenario.RACE or random.random() < 0.1
        clusters += others[: random.randint(1 if races else 0, 2)]
        route = "race" if races else random.choice(["earliest", "first-fit"])
        options = ["--route", route, "-c", random.choice("124")]
    if scenario in ARRAYS:
        limit = "%2" if scenario is Scenario.THROTTLED_ARRAY else ""
        options += ["--array", f"1-{TASKS_PER_ARRAY}{limit}"]
    if scenario in HELD:
        options.append("--hold")
    if scenario in SCANCELS_OF_TASKS:
        # A held array would wait in Onequeue, out of scancel's reach.
        options.append("--begin=now+1hour")
    if scenario is Scenario.MOVE_SOON or random.random() < 0.5:
        options.append("--no-wait")
    # 75 is also the code of a wrapper that the gate refused. Half the arrays succeed as a whole.
    codes = (
        [0] if scenario in ARRAYS and random.random() < 0.5 else [0, 0, 0, 0, 0, 0, 1, 2, 42, 75]
    )
    return Job(
        name,
        scenario,
        mode,
        parent.user if parent else random.choice(USERS[mode]),
        tuple(clusters),
        tuple(options),
        seconds=LINGER if scenario in LINGERING else round(random.uniform(0, 2), 2),
        codes=tuple(random.choices(codes, k=size_of(scenario))),
        # A script that exits with 0 when it is cancelled invites a wrong `completed`.
        code_on_term=random.choice([0, 143]),
        delay=random.uniform(0, 1),
        move_to=move_to,
        parent=parent,
    )


def draw_fault(random: Random, kind: Kind) -> Fault:
    # A primary that is frozen and thawed would be in control beside its backup.
    controllers = [cluster for cluster in SLURM.values() if cluster != PAIR]
    match kind:
        case Kind.KILL_CONTROLLER:
            return Fault(kind, random.choice(controllers), random.uniform(0, 6))
        case Kind.FREEZE_CONTROLLER:
            return Fault(kind, random.choice(controllers), random.uniform(2, 10))
        case Kind.TAKE_OVER:
            return Fault(kind, PAIR, random.uniform(2, 8))
        case Kind.KILL_QMASTER:
            return Fault(kind, random.choice(CELLS), random.uniform(0, 6))
        case Kind.FREEZE_QMASTER:
            return Fault(kind, random.choice(CELLS), random.uniform(2, 10))
        case Kind.KILL_DAEMON | Kind.KILL_SITE_DAEMON:
            mode = Mode.PERSONAL if kind is Kind.KILL_DAEMON else Mode.SITE
            return Fault(kind, mode, random.choice([0, 0, 1, 3, 12]))
        case Kind.STOP_ACCOUNTING:
            return Fault(kind, "slurmdbd", random.uniform(2, 10))
        case Kind.CUT_SSH:
            return Fault(kind, "sshd", random.uniform(0, 8))
        case Kind.FILL_DISK:
            return Fault(kind, random.choice(["blocks", "inodes"]), random.uniform(1, 3))
        case Kind.KILL_LEADER | Kind.FREEZE_LEADER | Kind.CUT_OFF_LEADER:
            # These seconds count from the takeover.
            return Fault(kind, Mode.SITE, random.uniform(0, 8))
        case Kind.CRASH_DATABASE | Kind.FAIL_OVER_DATABASE:
            # These seconds are part of the takeover's time.
            return Fault(kind, Mode.SITE, random.uniform(0, 3))
