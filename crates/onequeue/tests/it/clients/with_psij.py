"""Runs the case that its argument names through PSI/J, and prints what PSI/J saw."""

import json
import sys
from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState
from psij.executors.batch.slurm import SlurmExecutorConfig

CONFIG = SlurmExecutorConfig(
    work_directory=Path("psij").absolute(), queue_polling_interval=1, initial_queue_polling_delay=0
)
EXECUTOR = JobExecutor.get_instance("slurm", config=CONFIG)


def submit(*words, minutes=10, launcher="single"):
    spec = JobSpec(
        executable=words[0],
        arguments=list(words[1:]),
        directory=Path.cwd(),
        launcher=launcher,
        attributes=JobAttributes(duration=timedelta(minutes=minutes)),
    )
    job = Job(spec)
    EXECUTOR.submit(job)
    return job


def outcome(job):
    status = job.wait()
    return {"state": str(status.state), "code": status.exit_code, "message": status.message}


def ends():
    """The last two jobs are polled while the listing has the ends of the first two."""
    late = submit("./job.sh", minutes=1)
    cancelled = submit("./job.sh")
    cancelled.wait(target_states=[JobState.ACTIVE])
    cancelled.cancel()
    seen = {"cancelled": outcome(cancelled), "late": outcome(late)}
    failing = submit("/bin/sh", "-c", "exit 7")
    fine = submit("/bin/true", launcher="srun")
    return seen | {"failing": outcome(failing), "fine": outcome(fine)}


def watch():
    return outcome(submit("./job.sh"))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
