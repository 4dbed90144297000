"""The user, who submits jobs, gives orders and reads the list of jobs."""

import json
import time

from .checker import UNFINISHED
from .installation import Installation
from .labs import Labs
from .plan import Fate, Job
from .records import Journal, Report, Story
from .system import until

# Longer than any run of faults keeps a command from working, or a job from starting.
PATIENCE = 90


class Workload:
    def __init__(self, labs: Labs, installation: Installation, journal: Journal) -> None:
        self.labs = labs
        self.installation = installation
        self.journal = journal
        self.held_on_purpose: set[str] = set()

    def play(self, job: Job, story: Story) -> None:
        if job.fate is Fate.MOVE_HELD:
            self.held_on_purpose.add(job.name)
        if not self._submit(job, story):
            return
        if job.fate in (Fate.CANCEL_RUNNING, Fate.PREEMPT):
            record = self.installation.records / job.name
            until(lambda: record.exists() or has_ended(story), PATIENCE)
        time.sleep(job.delay)
        match job.fate:
            case Fate.REPEAT_SUBMIT:
                self._submit(job, story)
            case Fate.CANCEL_SOON | Fate.CANCEL_RUNNING:
                story.cancel_sent = time.time()
                if self._order("cancel", story) == "done":
                    story.cancel_done = time.time()
            case Fate.MOVE_SOON | Fate.MOVE_HELD:
                story.moved = self._order("move", story, "-M", job.move_to) in ("done", "recorded")
                self.held_on_purpose.discard(job.name)
            case Fate.PREEMPT:
                until(self.labs.preempt, PATIENCE, pause=1)

    def _submit(self, job: Job, story: Story) -> bool:
        options = ["--idempotency-key", job.name, "-J", job.name, "-o", "/dev/null", *job.options]
        arguments = (self.installation.records / job.name, job.seconds, job.code, job.code_on_term)

        def accepted() -> bool:
            done = self.installation.call("submit", *options, "job.sh", *map(str, arguments))
            if done.returncode == 0:
                story.ids.append(int(done.stdout))
            return done.returncode == 0

        return until(accepted, PATIENCE, pause=0.5)

    def _order(self, verb: str, story: Story, *options: str) -> str | None:
        """Repeats the order until it gets a verdict."""
        verdicts: list[str] = []

        def answered() -> bool:
            reply = self.installation.call(verb, "--json", str(story.ids[0]), *options).stdout
            if reply.startswith("["):
                verdicts.extend(result["verdict"] for result in json.loads(reply))
            return bool(verdicts)

        return verdicts[0] if until(answered, PATIENCE, pause=0.5) else None

    def look(self) -> bool:
        """Writes down what the list of jobs says. False if there was no answer."""
        done = self.installation.call("jobs", "--all", "--json")
        if done.returncode:
            return False
        now = time.time()
        listed: dict[str, list[Report]] = {}
        for row in json.loads(done.stdout):
            # A copy that Onequeue takes for a stranger's job is judged by its script and its queue.
            if not row["adopted"]:
                report = Report(now, row["id"], row["state"], row["exit_code"])
                listed.setdefault(row["name"], []).append(report)
        for story in list(self.journal.stories.values()):
            story.listed = listed.get(story.name, [])
            for report in story.listed:
                known = [(it.id, it.state, it.code) for it in story.reports[-1:]]
                if (report.id, report.state, report.code) not in known:
                    story.reports.append(report)
        return True

    def release_held(self) -> None:
        """Besides the jobs that were held for a move, a scheduler holds one whose launch failed."""
        held = [
            str(row.id)
            for story in list(self.journal.stories.values())
            for row in story.listed
            if row.state == "held" and story.name not in self.held_on_purpose
        ]
        if held:
            self.installation.call("release", *held)

    def unfinished(self) -> int:
        return sum(not has_ended(story) for story in list(self.journal.stories.values()))


def has_ended(story: Story) -> bool:
    return bool(story.listed) and all(row.state not in UNFINISHED for row in story.listed)
