"""Draws the jobs and the faults from a seed. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from random import Random
from typing import TypeVar

from .records import Canceller, Condition, Kind, Mode, Story, story_name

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


class Fate(Enum):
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
    Fate.AFTER_OK: Condition.OK,
    Fate.AFTER_NOT_OK: Condition.NOT_OK,
    Fate.AFTER_ANY: Condition.ANY,
}
NATIVE_CANCELS = {
    Fate.SCANCEL_WAITING: Canceller.SCANCEL_JOB,
    Fate.SCANCEL_RUNNING: Canceller.SCANCEL_JOB,
    Fate.SCANCEL_TASK: Canceller.SCANCEL_TASK,
    Fate.SCANCEL_RANGE: Canceller.SCANCEL_RANGE,
    Fate.SCANCEL_PENDING: Canceller.SCANCEL_PENDING,
    Fate.SCANCEL_NAME: Canceller.SCANCEL_NAME,
    Fate.QDEL_WAITING: Canceller.QDEL,
    Fate.QDEL_RUNNING: Canceller.QDEL,
}
SCANCELS_OF_TASKS = {Fate.SCANCEL_TASK, Fate.SCANCEL_RANGE, Fate.SCANCEL_PENDING, Fate.SCANCEL_NAME}
ARRAYS = {Fate.ARRAY, Fate.THROTTLED_ARRAY, Fate.CANCEL_TASKS, *SCANCELS_OF_TASKS}
HELD = {Fate.MOVE_HELD, Fate.SCANCEL_WAITING, Fate.QDEL_WAITING}
# These may not start until they have had their order.
KEPT_WAITING = HELD | SCANCELS_OF_TASKS
# These get their order once they run.
LINGERING = {Fate.CANCEL_RUNNING, Fate.PREEMPT, Fate.SCANCEL_RUNNING, Fate.QDEL_RUNNING}

FATES = (
    *[Fate.RUN] * 16,
    *[Fate.RACE] * 8,
    *[Fate.MOVE_SOON] * 2,
    *[Fate.AFTER_OK] * 3,
    Fate.PREEMPT,
    Fate.ARRAY,
    *Fate,
)
MODES = (*[Mode.PERSONAL] * 3, *[Mode.SITE] * 2)


def size_of(fate: Fate) -> int:
    """Each task of an array counts as a job."""
    return TASKS_PER_ARRAY if fate in ARRAYS else 1


# One more for the child of the job that qdel removes.
LEAST_JOBS = sum(map(size_of, FATES)) + 1 + PLAIN_AT_THE_END


@dataclass(frozen=True)
class Job:
    """One submit."""

    name: str
    fate: Fate
    mode: Mode
    user: str
    clusters: tuple[str, ...]
    options: tuple[str, ...]
    seconds: float
    # One for the job, or for each of its tasks.
    codes: tuple[int, ...]
    code_on_term: int
    # Before its order, if it gets one.
    delay: float
    move_to: str
    parent: "Job | None"

    def names(self) -> list[str]:
        """Of the job, or of its tasks, whose indices begin at 1."""
        if self.fate not in ARRAYS:
            return [self.name]
        return [story_name(self.name, index) for index in range(1, len(self.codes) + 1)]

    def schedulers(self) -> list[str]:
        """A federation's job hangs on every member."""
        names = list(self.clusters)
        if self.fate in (Fate.MOVE_SOON, Fate.MOVE_HELD):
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
                array=self.name if self.fate in ARRAYS else None,
                condition=CONDITIONS.get(self.fate),
                parents=self.parent.names() if self.parent else [],
                canceller=NATIVE_CANCELS.get(self.fate, Canceller.ONEQUEUE),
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


def draw(seed: int, count: int) -> list[Job | Fault]:
    random = Random(seed)
    kinds = deal(random, list(Kind))
    spacing = min(MOST_JOBS_PER_FAULT, count // (len(Kind) + 1))
    steps: list[Job | Fault] = []
    drawn = 0
    for job in draw_jobs(random, count):
        steps.append(job)
        drawn += len(job.codes)
        if drawn % spacing < len(job.codes) and drawn + spacing // 2 < count:
            steps.append(draw_fault(random, next(kinds)))
    return steps


def draw_jobs(random: Random, count: int) -> list[Job]:
    fates, modes = deal(random, FATES), deal(random, MODES)
    # Three members stand behind the site's one file for the federation.
    homes = {
        Mode.PERSONAL: deal(random, CLUSTERS[Mode.PERSONAL]),
        Mode.SITE: deal(random, (*CLUSTERS[Mode.SITE], ORIGIN, ORIGIN)),
    }
    jobs: list[Job] = []
    drawn = 0
    while drawn < count:
        parent: Job | None
        if jobs and jobs[-1].fate is Fate.QDEL_WAITING:
            # Grid Engine keeps no record of that job, so this child gets a lost parent.
            fate, parent = Fate.AFTER_OK, jobs[-1]
        else:
            # The first job has none before it to depend on.
            fate = next(fates) if 0 < drawn <= count - PLAIN_AT_THE_END else Fate.RUN
            parent = random.choice(jobs[-PARENT_REACH:]) if fate in CONDITIONS else None
        mode = parent.mode if parent else next(modes)
        home = next(it for it in homes[mode] if suits(it, fate))
        jobs.append(draw_job(random, f"job{drawn + 1}", fate, mode, home, parent))
        drawn += size_of(fate)
    return jobs


def suits(cluster: str, fate: Fate) -> bool:
    if fate in NATIVE_CANCELS:
        return cluster in (CELLS if NATIVE_CANCELS[fate] is Canceller.QDEL else SLURM)
    return fate is not Fate.PREEMPT or cluster == "teach"


def draw_job(
    random: Random, name: str, fate: Fate, mode: Mode, home: str, parent: Job | None
) -> Job:
    move_to, *others = random.sample([it for it in CLUSTERS[mode] if it != home], 3)
    clusters = [home]
    if fate is Fate.PREEMPT:
        options = ["-w", "teach1", "-p", random.choice(["defq", "defq", "windfall"])]
    elif fate in NATIVE_CANCELS:
        # With one cluster it has one copy, so a cancel of that copy is a cancel of the job.
        options = []
    else:
        races = fate is Fate.RACE or random.random() < 0.1
        clusters += others[: random.randint(1 if races else 0, 2)]
        route = "race" if races else random.choice(["earliest", "first-fit"])
        options = ["--route", route, "-c", random.choice("124")]
    if fate in ARRAYS:
        limit = "%2" if fate is Fate.THROTTLED_ARRAY else ""
        options += ["--array", f"1-{TASKS_PER_ARRAY}{limit}"]
    if fate in HELD:
        options.append("--hold")
    if fate in SCANCELS_OF_TASKS:
        # A held array would wait in Onequeue, out of scancel's reach.
        options.append("--begin=now+1hour")
    if fate is Fate.MOVE_SOON or random.random() < 0.5:
        options.append("--no-wait")
    # 75 is also the code of a wrapper that the gate refused. Half the arrays succeed as a whole.
    codes = [0] if fate in ARRAYS and random.random() < 0.5 else [0, 0, 0, 0, 0, 0, 1, 2, 42, 75]
    return Job(
        name,
        fate,
        mode,
        parent.user if parent else random.choice(USERS[mode]),
        tuple(clusters),
        tuple(options),
        seconds=LINGER if fate in LINGERING else round(random.uniform(0, 2), 2),
        codes=tuple(random.choices(codes, k=size_of(fate))),
        # A script that exits with 0 when it is cancelled invites a wrong `completed`.
        code_on_term=random.choice([0, 143]),
        delay=random.uniform(0, 1),
        move_to=move_to,
        parent=parent,
    )


def draw_fault(random: Random, kind: Kind) -> Fault:
    # A primary that is frozen and thawed would be in control beside its backup.
    controllers = [it for it in SLURM.values() if it != PAIR]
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
