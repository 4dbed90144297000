"""Plays a plan on the labs, lets everything come to rest, and gathers the records."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from .faults import Faults
from .installation import Installation
from .labs import Labs
from .plan import SLURM, Fault, Job
from .records import Journal, Story, parse_runs
from .system import CampaignError, until
from .workload import Workload

SECONDS_PER_JOB = 0.2
# Submits and faults pause at this backlog, or most jobs would run after the last fault.
MOST_UNFINISHED = 150
# After the last fault. A cluster that Onequeue has set aside takes five minutes to return.
SECONDS_TO_END = 360
# Onequeue never ends a job that several copies have claimed, which only the gate rules out.
SECONDS_TO_END_WITHOUT_GATE = 20
SECONDS_TO_EMPTY = 60


class Conductor:
    def __init__(self, labs: Labs, installation: Installation) -> None:
        self.labs = labs
        self.installation = installation
        self.journal = Journal()
        self.workload = Workload(labs, installation, self.journal)
        self.faults = Faults(labs, installation, self.journal)
        self.pool = ThreadPoolExecutor(2 * MOST_UNFINISHED)
        self.over = threading.Event()

    def perform(self, steps: list[Job | Fault], *, gate: bool) -> Journal:
        patience = SECONDS_TO_END if gate else SECONDS_TO_END_WITHOUT_GATE
        chores: list[Callable[[], object]] = [self.workload.look, self.workload.release_held]
        chores += [partial(self.labs.tend, cluster) for cluster in SLURM.values()]
        background = [self.pool.submit(self._repeat, chore) for chore in chores]
        try:
            self._play(steps, background)
            until(lambda: not self.workload.unfinished(), patience)
            until(lambda: not self._leftovers(), SECONDS_TO_EMPTY, pause=1)
        finally:
            self.over.set()
        for task in background:
            task.result()
        return self._gather()

    def _repeat(self, chore: Callable[[], object]) -> None:
        while not self.over.wait(2):
            chore()

    def _play(self, steps: list[Job | Fault], background: list[Future[None]]) -> None:
        tasks: list[Future[None]] = []
        for step in steps:
            if isinstance(step, Fault):
                tasks.append(self.pool.submit(self.faults.inflict, step))
                for task in filter(Future.done, tasks + background):
                    task.result()
                continue
            if not until(lambda: self.workload.unfinished() < MOST_UNFINISHED, SECONDS_TO_END):
                break
            story = Story(step.name, time.time(), step.schedulers())
            self.journal.stories[step.name] = story
            tasks.append(self.pool.submit(self.workload.play, step, story))
            if len(self.journal.stories) % 200 == 0:
                print(f"{step.name}; {self.workload.unfinished()} unfinished", flush=True)
            time.sleep(SECONDS_PER_JOB)
        for task in tasks:
            task.result()

    def _leftovers(self) -> list[str]:
        return self.labs.queued() + self.installation.job_processes()

    def _gather(self) -> Journal:
        self.journal.leftovers = self._leftovers()
        if not until(self.workload.look, 60, pause=1):
            raise CampaignError("Onequeue does not list its jobs")
        for record in self.installation.records.iterdir():
            self.journal.stories[record.name].runs = parse_runs(record.read_text())
        self.journal.preemptions = self.labs.preemptions()
        return self.journal
