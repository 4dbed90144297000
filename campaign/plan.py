"""Draws the jobs and the faults from a seed. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from random import Random
from typing import TypeVar

from .records import Kind

T = TypeVar("T")

# Onequeue's name for each Slurm cluster, and the lab's. Only `far` is behind SSH.
SLURM = {"alpha": "alpha", "beta": "beta", "far": "gamma", "dev": "dev", "teach": "teach"}
CELLS = ("ood", "scc")
CLUSTERS = (*SLURM, *CELLS, "local")
FEDERATION = frozenset({"alpha", "beta", "gamma"})
# How long a job runs that waits to be cancelled or preempted.
LINGER = 12.0
MOST_JOBS_PER_FAULT = 20


class Fate(Enum):
    RUN = auto()
    RACE = auto()
    REPEAT_SUBMIT = auto()
    CANCEL_SOON = auto()
    CANCEL_RUNNING = auto()
    MOVE_SOON = auto()
    MOVE_HELD = auto()
    PREEMPT = auto()


FATES = (
    *[Fate.RUN] * 15,
    *[Fate.RACE] * 6,
    *[Fate.MOVE_SOON] * 2,
    *(fate for fate in Fate),
)
KINDS = (*Kind, Kind.KILL_DAEMON)
LEAST_JOBS = 2 * len(FATES)


@dataclass(frozen=True)
class Job:
    name: str
    fate: Fate
    options: tuple[str, ...]
    seconds: float
    code: int
    code_on_term: int
    # Before its order, if it gets one.
    delay: float
    move_to: str

    def schedulers(self) -> list[str]:
        """A federation's job hangs on every member."""
        names = self.options[self.options.index("-M") + 1].split(",")
        if self.fate in (Fate.MOVE_SOON, Fate.MOVE_HELD):
            names.append(self.move_to)
        reached = {SLURM.get(name, name) for name in names}
        return sorted(reached | FEDERATION if reached & FEDERATION else reached)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    target: str
    seconds: float


def deal(random: Random, deck: Sequence[T]) -> Iterator[T]:
    """Shuffles the deck again and again, so that even a short run gets every card."""
    while True:
        yield from random.sample(deck, len(deck))


def draw(seed: int, jobs: int) -> list[Job | Fault]:
    random = Random(seed)
    fates, kinds, homes = deal(random, FATES), deal(random, KINDS), deal(random, CLUSTERS)
    spacing = min(MOST_JOBS_PER_FAULT, jobs // (len(KINDS) + 1))
    steps: list[Job | Fault] = []
    for number in range(1, jobs + 1):
        steps.append(draw_job(random, f"job{number}", next(fates), next(homes)))
        if number % spacing == 0 and number < jobs:
            steps.append(draw_fault(random, next(kinds)))
    return steps


def draw_job(random: Random, name: str, fate: Fate, home: str) -> Job:
    move_to, *others = random.sample([it for it in CLUSTERS if it != home], 3)
    if fate is Fate.PREEMPT:
        partition = random.choice(["defq", "defq", "windfall"])
        options = ["-M", "teach", "-w", "teach1", "-p", partition]
    else:
        races = fate is Fate.RACE or random.random() < 0.1
        clusters = [home, *others[: random.randint(1 if races else 0, 2)]]
        route = "race" if races else random.choice(["earliest", "first-fit"])
        options = ["-M", ",".join(clusters), "--route", route, "-c", random.choice("124")]
    if fate is Fate.MOVE_HELD:
        options.append("--hold")
    if fate is Fate.MOVE_SOON or random.random() < 0.5:
        options.append("--no-wait")
    lingers = fate in (Fate.CANCEL_RUNNING, Fate.PREEMPT)
    return Job(
        name,
        fate,
        tuple(options),
        seconds=LINGER if lingers else round(random.uniform(0, 2), 2),
        # 75 is also the code of a wrapper that the gate refused.
        code=random.choice([0, 0, 0, 0, 0, 0, 1, 2, 42, 75]),
        # A script that exits with 0 when it is cancelled invites a wrong `completed`.
        code_on_term=random.choice([0, 143]),
        delay=random.uniform(0, 1),
        move_to=move_to,
    )


def draw_fault(random: Random, kind: Kind) -> Fault:
    match kind:
        case Kind.KILL_CONTROLLER:
            return Fault(kind, random.choice([*SLURM.values()]), random.uniform(0, 6))
        case Kind.FREEZE_CONTROLLER:
            return Fault(kind, random.choice([*SLURM.values()]), random.uniform(2, 10))
        case Kind.KILL_QMASTER:
            return Fault(kind, random.choice(CELLS), random.uniform(0, 6))
        case Kind.FREEZE_QMASTER:
            return Fault(kind, random.choice(CELLS), random.uniform(2, 10))
        case Kind.KILL_DAEMON:
            return Fault(kind, "daemon", random.choice([0, 0, 1, 3, 12]))
        case Kind.STOP_ACCOUNTING:
            return Fault(kind, "slurmdbd", random.uniform(2, 10))
        case Kind.CUT_SSH:
            return Fault(kind, "sshd", random.uniform(0, 8))
        case Kind.FILL_DISK:
            return Fault(kind, random.choice(["blocks", "inodes"]), random.uniform(1, 3))
