"""Runs the case that its argument names through Parsl, and prints what Parsl saw."""

import json
import os
import sys
import time
from pathlib import Path

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


def provider():
    # A whole node, which is Parsl's default, would keep other tests waiting.
    return SlurmProvider(exclusive=False, launcher=SrunLauncher(), cmd_timeout=60)


@parsl.python_app
def id_inside():
    import os

    return os.environ["SLURM_JOB_ID"]


def app():
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, provider=provider()
    )
    with parsl.load(parsl.Config(executors=[executor], strategy_period=1, usage_tracking=0)):
        return {"id_inside": id_inside().result(), "ids": list(executor.provider.resources)}


def watch():
    """The first poll follows the submit at once."""
    slurm = provider()
    slurm.script_dir = os.getcwd()
    job = slurm.submit("./job.sh", tasks_per_node=1)
    states = []
    while True:
        [status] = slurm.status([job])
        if status.state.name not in states[-1:]:
            states.append(status.state.name)
            Path("polled").write_text(status.state.name)
        if status.terminal:
            return {"states": states}
        time.sleep(0.5)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
