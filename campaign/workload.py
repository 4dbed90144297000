"""The users, who submit jobs, send control requests and read the list of jobs."""

import json
import time
from dataclasses import dataclass

from . import native_cancel
from .installation import Installation, Layout
from .labs import Labs
from .plan import CONDITIONS, KEPT_WAITING, LINGERING, NATIVE_CANCELS, SLURM, Job, Scenario
from .records import Condition, Journal, Mode, Report, Story, story_name
from .system import until

# Longer than any run of faults keeps a command from working, or a job from starting.
TIMEOUT = 90
# Between two updates of a job. A federated job that was updated every second never started.
SECONDS_TO_START = 8
# How long Onequeue has to tell a child that its parent is lost.
SECONDS_TO_EXPLAIN = 3


@dataclass(frozen=True)
class Verdict:
    """Onequeue's answer to a control request, for one job or task."""

    name: str
    value: str


class Workload:
    def __init__(
        self, labs: Labs, layout: Layout, installations: dict[Mode, Installation], journal: Journal
    ) -> None:
        self.labs = labs
        self.layout = layout
        self.installations = installations
        self.journal = journal
        # The names of jobs and of whole arrays.
        self.kept_waiting: set[str] = set()

    def play(self, job: Job, stories: list[Story]) -> None:
        """`stories` has one for the job, or one for each of its tasks."""
        if job.scenario in KEPT_WAITING:
            self.kept_waiting.add(job.name)
        if not self._submit(job, stories):
            return
        first = stories[0]
        if job.scenario in NATIVE_CANCELS:
            until(lambda: all(map(has_been_queued, stories)), TIMEOUT)
        if job.scenario is Scenario.SCANCEL_PENDING:
            # One task starts first, so the command must spare it.
            until(lambda: self._start_now(job, first), 2 * SECONDS_TO_START)
        if job.scenario in LINGERING:
            until(lambda: self._has_started(first), TIMEOUT)
        time.sleep(job.delay)
        match job.scenario:
            case Scenario.REPEAT_SUBMIT:
                self._submit(job, stories)
            case Scenario.CANCEL_SOON | Scenario.CANCEL_RUNNING:
                self._cancel(stories, str(first.ids[0]), job.user)
            case Scenario.CANCEL_TASKS:
                self._cancel(stories[1:3], f"{first.ids[0]}_[2-3]", job.user)
            case Scenario.MOVE_SOON | Scenario.MOVE_HELD:
                move = ("move", str(first.ids[0]), "-M", job.move_to)
                verdicts = self._control(job.mode, job.user, *move)
                first.moved = any(verdict.value in ("done", "recorded") for verdict in verdicts)
            case Scenario.PREEMPT:
                until(self.labs.preempt, TIMEOUT, pause=1)
            case _ if job.scenario in NATIVE_CANCELS:
                native_cancel.cancel(self.labs, job, stories)
        self.kept_waiting.discard(job.name)

    def _has_started(self, story: Story) -> bool:
        return (self.layout.records / story.name).exists() or story.has_ended()

    def _start_now(self, job: Job, task: Story) -> bool:
        """Lifts the task's start time in Slurm. False if it does not start soon."""
        for native_id in filter(None, (row.native_id for row in task.listed)):
            update = ("scontrol", "update", f"job={native_id}", "starttime=now")
            self.labs.slurm(SLURM[job.clusters[0]], *update, check=False)
        return until(lambda: self._has_started(task), SECONDS_TO_START)

    def _submit(self, job: Job, stories: list[Story]) -> bool:
        options = ["--idempotency-key", job.name, "-J", job.name, "-o", "/dev/null"]
        options += ["-M", ",".join(job.clusters), *job.options]
        if job.parent:
            parent = self.journal.parents_of(stories[0])[0]
            if not until(lambda: parent.ids, TIMEOUT):
                return False
            options += ["--dependency", f"{CONDITIONS[job.scenario]}:{parent.ids[0]}"]
        arguments = (self.layout.records / job.name, job.seconds, job.code_on_term, *job.codes)
        command = ("submit", *options, "job.sh", *map(str, arguments))

        def accepted() -> bool:
            done = self.installations[job.mode].call(*command, user=job.user)
            if done.returncode == 0:
                for story in stories:
                    story.ids.append(int(done.stdout))
            return done.returncode == 0

        return until(accepted, TIMEOUT, pause=0.5)

    def _cancel(self, stories: list[Story], which: str, user: str | None) -> None:
        for story in stories:
            story.cancel_sent = time.time()
        verdicts = self._control(stories[0].mode, user, "cancel", which)
        for story in stories:
            if Verdict(story.name, "done") in verdicts:
                story.cancel_done = time.time()

    def _control(self, mode: Mode, user: str | None, *arguments: str) -> list[Verdict]:
        """Repeats the control request until it gets a verdict."""
        verdicts: list[Verdict] = []

        def answered() -> bool:
            reply = self.installations[mode].call(*arguments, "--json", user=user).stdout
            for result in json.loads(reply) if reply.startswith("[") else []:
                name = story_name(result["job"]["name"], result["job"]["array_index"])
                verdicts.append(Verdict(name, result["verdict"]))
            return bool(verdicts)

        until(answered, TIMEOUT, pause=0.5)
        return verdicts

    def poll(self, mode: Mode) -> bool:
        """Writes down what the list of jobs says. False if there was no answer."""
        done = self.installations[mode].call("jobs", "--all", "--json")
        if done.returncode:
            return False
        now = time.time()
        listed: dict[str, list[Report]] = {}
        for row in json.loads(done.stdout):
            # An attempt that Onequeue has adopted by mistake is judged by its script and its queue.
            if row["adopted"]:
                continue
            keys = ("id", "state", "exit_code", "array_id", "native_id", "reason", "stale")
            report = Report(now, *(row[key] for key in keys))
            if row["tasks"] is None:
                listed.setdefault(story_name(row["name"], row["array_index"]), []).append(report)
            else:
                self.journal.arrays[row["name"]] = report
        for story in self._stories(mode):
            story.listed = listed.get(story.name, [])
            for report in story.listed:
                known = [(report.id, report.state, report.code) for report in story.reports[-1:]]
                if (report.id, report.state, report.code) not in known:
                    story.reports.append(report)
        return True

    def release_held(self, mode: Mode) -> None:
        """Besides the jobs that were submitted held, this releases any whose launch failed."""
        held = [
            str(row.id)
            for story in self._stories(mode)
            for row in story.listed
            if row.state == "held" and story.name not in self.kept_waiting
        ]
        if held:
            self.installations[mode].call("release", "--json", *held)

    def cancel_stranded(self) -> None:
        """A job that needs the outcome of a lost parent waits for as long as it is left to."""
        for story in list(self.journal.stories.values()):
            if story.condition in (Condition.OK, Condition.NOT_OK) and self._is_stranded(story):
                story.stranded = story.listed[0]
                self._cancel([story], str(story.stranded.id), None)

    def _is_stranded(self, story: Story) -> bool:
        parents = self.journal.parents_of(story)
        if story.stranded or not story.has_state("pending"):
            return False
        if not all(parent.has_ended() for parent in parents):
            return False
        settled = max(parent.reports[-1].at for parent in parents) + SECONDS_TO_EXPLAIN
        # One task that is known to have failed decides for its array.
        states = {row.state for parent in parents for row in parent.listed} - {"completed"}
        return states == {"lost"} and story.listed[0].at > settled

    def has_stale_local_job(self) -> bool:
        stories = (story for story in self._stories(Mode.SITE) if "local" in story.schedulers)
        return any(row.stale for story in stories if not story.has_ended() for row in story.listed)

    def unfinished(self) -> int:
        return sum(not story.has_ended() for story in list(self.journal.stories.values()))

    def _stories(self, mode: Mode) -> list[Story]:
        return [story for story in list(self.journal.stories.values()) if story.mode is mode]


def has_been_queued(story: Story) -> bool:
    return story.has_ended() or any(row.native_id for row in story.listed)
