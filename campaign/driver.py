"""Runs a plan on the labs, waits for every job to end, and gathers the records."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from .faults import Faults
from .installation import Installation, Layout
from .labs import Labs
from .plan import SLURM, Fault, Job
from .records import Journal, Mode, parse_runs
from .standbys import SiteWithStandbys
from .system import CampaignError, until
from .workload import Workload

SECONDS_PER_JOB = 0.2
# Submits and faults pause at this backlog, or most jobs would run after the last fault.
MOST_UNFINISHED = 150
# After the last fault. A cluster that Onequeue has quarantined takes five minutes to return.
SECONDS_TO_END = 360
# Onequeue never ends a job that several attempts have claimed, which only the gate rules out.
SECONDS_TO_END_WITHOUT_GATE = 20
SECONDS_TO_EMPTY = 60
SECONDS_PER_VISIT = 8
SECONDS_BETWEEN_PROGRESS = 30
MOST_JOBS_IN_PROGRESS = 5


class Driver:
    def __init__(
        self, labs: Labs, layout: Layout, installations: dict[Mode, Installation], journal: Journal
    ) -> None:
        self.labs = labs
        self.layout = layout
        self.journal = journal
        self.workload = Workload(labs, layout, installations, self.journal)
        self.faults = Faults(labs, installations, layout.disk, self.journal)
        self.pool = ThreadPoolExecutor(2 * MOST_UNFINISHED)
        self.over = threading.Event()
        self.has_played = False
        self.has_standbys = isinstance(installations[Mode.SITE], SiteWithStandbys)

    def run_plan(self, steps: list[Job | Fault], *, gate: bool) -> None:
        timeout = SECONDS_TO_END if gate else SECONDS_TO_END_WITHOUT_GATE
        repeated: list[Callable[[], object]] = [partial(self.workload.poll, mode) for mode in Mode]
        repeated += [partial(self.workload.release_held, mode) for mode in Mode]
        kept_waiting = self.workload.kept_waiting
        repeated += [
            partial(self.labs.maintain, cluster, kept_waiting) for cluster in SLURM.values()
        ]
        if self.has_standbys:
            repeated.append(self._visit_local_queues)
        background = [self.pool.submit(self._repeat, action) for action in repeated]
        try:
            tasks = self._play(steps, background)
            self.has_played = True
            # Until now, a lost parent has had the chance to be corrected.
            background.append(self.pool.submit(self._repeat, self.workload.cancel_stranded))
            for task in tasks:
                task.result()
            self._await_the_end(timeout)
            until(lambda: not self._leftovers(), SECONDS_TO_EMPTY, pause=1)
        finally:
            self.over.set()
        for task in background:
            task.result()
        self._gather()

    def _repeat(self, action: Callable[[], object]) -> None:
        while not self.over.wait(2):
            action()

    def _visit_local_queues(self) -> None:
        """A job in a host's `local` queue goes on only when that host leads again."""
        is_waiting = self.has_played or self.workload.unfinished() >= MOST_UNFINISHED
        if is_waiting and self.workload.has_stale_local_job():
            self.faults.hand_over()
            self.over.wait(SECONDS_PER_VISIT)

    def _play(self, steps: list[Job | Fault], background: list[Future[None]]) -> list[Future[None]]:
        """Returns once the last step has begun."""
        tasks: list[Future[None]] = []
        at_site: list[Future[None]] = []
        for step in steps:
            if isinstance(step, Fault):
                # The site's faults take turns, and each is to meet new jobs.
                if step.target == Mode.SITE:
                    wait(at_site)
                tasks.append(self.pool.submit(self.faults.inject, step))
                if step.target == Mode.SITE:
                    at_site = tasks[-1:]
                for task in filter(Future.done, tasks + background):
                    task.result()
                continue
            if not until(lambda: self.workload.unfinished() < MOST_UNFINISHED, SECONDS_TO_END):
                break
            stories = step.stories(time.time())
            self.journal.stories.update((story.name, story) for story in stories)
            tasks.append(self.pool.submit(self.workload.play, step, stories))
            if len(self.journal.stories) % 200 < len(stories):
                print(f"{step.name}; {self.workload.unfinished()} unfinished", flush=True)
            time.sleep(SECONDS_PER_JOB * len(stories))
        return tasks

    def _await_the_end(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            if until(lambda: not self.workload.unfinished(), min(left, SECONDS_BETWEEN_PROGRESS)):
                return
            self.labs.restart_stuck_cells()
            late = [story for story in self.journal.stories.values() if not story.has_ended()]
            for story in late[:MOST_JOBS_IN_PROGRESS]:
                said = [f"{row.state}: {row.reason}" for row in story.listed] or ["not listed"]
                print(f"waiting for {story.name}, which is {said[0]}", flush=True)

    def _leftovers(self) -> list[str]:
        return self.labs.queued() + self.layout.job_processes()

    def _gather(self) -> None:
        self.journal.leftovers = self._leftovers()
        for mode in Mode:
            if not until(partial(self.workload.poll, mode), 60, pause=1):
                raise CampaignError(f"the {mode} daemon does not list its jobs")
        for record in self.layout.records.iterdir():
            self.journal.stories[record.name].runs = parse_runs(record.read_text())
        self.journal.preemptions = self.labs.preemptions()
        self.journal.orphans = self.labs.orphans()
