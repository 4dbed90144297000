"""Runs the case that its argument names through submitit, and prints what submitit saw."""

import json
import os
import subprocess
import sys
import time

import submitit


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs/%j", cluster="slurm")
    made.update_parameters(timeout_min=10, **parameters)
    return made


def states_to_the_end(job):
    """The job's states in order, up to the first that submitit takes for an end."""
    states = []
    while True:
        state = job.get_info(mode="force").get("State", "missing")
        if state not in states[-1:]:
            states.append(state)
        if job.watcher.is_done(job.job_id, mode="cache"):
            return states
        time.sleep(0.5)


def square(number):
    print(f"squaring {number}")
    if number < 0:
        raise ValueError("too small")
    return [submitit.JobEnvironment().job_id, number * number]


def outcome(job):
    state = states_to_the_end(job)[-1]
    error = job.exception()
    return {
        "id": job.job_id,
        "state": state,
        "result": str(error) if error else job.result(),
        "log": job.stdout(),
    }


def job_and_array():
    jobs = [executor().submit(square, 7)]
    jobs += executor(slurm_array_parallelism=2).map_array(square, [2, 3, -1])
    return [outcome(job) for job in jobs]


class Resumable:
    """Waits for a signal on its first run, and returns on its second."""

    def __init__(self):
        self.ids = []

    def __call__(self):
        self.ids.append(submitit.JobEnvironment().job_id)
        if len(self.ids) == 1:
            open("started", "w").close()
            while os.path.exists("started"):
                time.sleep(0.1)
        return self.ids

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def checkpoint():
    job = executor().submit(Resumable())
    states = states_to_the_end(job)
    return {"id": job.job_id, "states": states, "result": job.result()}


def watch():
    job = executor().submit(subprocess.call, ["./job.sh"])
    return {"states": states_to_the_end(job), "result": job.result()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
