"""Runs a Toil job and its child, and prints what each one saw inside its Slurm job."""

import json
import os
from pathlib import Path

from toil.common import Toil
from toil.job import Job

RESOURCES = {"cores": 1, "memory": "500M", "disk": "1M"}


def outcome(result):
    return {
        "id": os.environ["SLURM_JOB_ID"],
        "partition": os.environ["SLURM_JOB_PARTITION"],
        "result": result,
    }


def square(job, number):
    return job.addChildFn(add_one, outcome(number * number), **RESOURCES).rv()


def add_one(parent):
    return [parent, outcome(parent["result"] + 1)]


if __name__ == "__main__":
    # Toil picks a partition only for a job that has a time limit.
    arguments = "store --batchSystem slurm --slurmTime 10:00 --statePollingWait 1 --retryCount 0"
    options = Job.Runner.getDefaultArgumentParser().parse_args(arguments.split())
    options.disableChaining = True
    options.workDir = options.coordination_dir = options.batch_logs_dir = str(Path.cwd())
    with Toil(options) as toil:
        print(json.dumps(toil.start(Job.wrapJobFn(square, 7, **RESOURCES))))
