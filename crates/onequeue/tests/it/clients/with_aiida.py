"""Runs a calculation job through AiiDA's Slurm scheduler, and prints what AiiDA recorded."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

from aiida import load_profile, orm
from aiida.manage import get_manager
from aiida.manage.configuration import create_profile, get_config
from aiida.schedulers.datastructures import JobState


def load_new_profile():
    profile = create_profile(
        get_config(create=True),
        name="lab",
        email="user@example.org",
        storage_backend="core.sqlite_dos",
        storage_config={"filepath": str(Path("storage").absolute())},
    )
    load_profile(profile)


def new_computer():
    computer = orm.Computer(
        label="lab",
        hostname="localhost",
        transport_type="core.local",
        scheduler_type="core.slurm",
        workdir=str(Path("work").absolute()),
    ).store()
    computer.set_minimum_job_poll_interval(1)
    # A login shell would take the drop-in commands off the PATH.
    computer.configure(safe_interval=0, use_login_shell=False)
    return computer


async def end_job_once_it_is_seen_running(node):
    """Returns what AiiDA read from squeue about the running job."""
    while node.get_scheduler_state() != JobState.RUNNING:
        await asyncio.sleep(0.1)
    job = node.get_last_job_info()
    Path("go").touch()
    return {"owner": job.job_owner, "seconds": job.requested_wallclock_time_seconds}


def add(x, y):
    code = orm.InstalledCode(
        computer=new_computer(),
        filepath_executable="/bin/bash",
        default_calc_job_plugin="core.arithmetic.add",
    ).store()
    builder = code.get_builder()
    builder.x = orm.Int(x)
    builder.y = orm.Int(y)
    builder.metadata.options.max_wallclock_seconds = 600
    builder.metadata.options.prepend_text = f"(cd {Path.cwd()} && ./job.sh)"
    runner = get_manager().get_runner()
    process = runner.instantiate_process(builder)
    node = process.node
    watcher = runner.loop.create_task(end_job_once_it_is_seen_running(node))
    process.execute()
    return {
        "id": node.get_job_id(),
        "listed": watcher.result(),
        "exit_status": node.exit_status,
        "sum": node.outputs.sum.value,
        "accounting": node.get_detailed_job_info(),
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        load_new_profile()
        seen = add(3, 4)
    print(json.dumps(seen))
