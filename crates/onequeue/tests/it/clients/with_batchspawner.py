"""Starts, polls and stops a server through SlurmSpawner, and prints what the spawner saw."""

import asyncio
import getpass
import json
from pathlib import Path
from types import SimpleNamespace

from batchspawner import SlurmSpawner
from jupyterhub.objects import Hub

PORT = 8888


def new_spawner():
    """No hub runs, so job.sh stands for the user's server."""
    user = getpass.getuser()
    return SlurmSpawner(
        hub=Hub(ip="127.0.0.1"),
        user=SimpleNamespace(name=user, escaped_name=user, url=f"/user/{user}/"),
        db=SimpleNamespace(commit=lambda: None),
        # The default is sudo, for a hub that runs as another user.
        exec_prefix="",
        env_keep=["PATH", "ONEQUEUE_HOME"],
        batchspawner_singleuser_cmd="",
        cmd=["./job.sh"],
        req_homedir=str(Path.cwd()),
        req_runtime="10:00",
    )


async def until(condition):
    while not condition():
        await asyncio.sleep(0.1)


async def main():
    spawner = new_spawner()
    starting = asyncio.create_task(spawner.start())
    await until(lambda: starting.done() or Path("runs").exists())
    # A hub sets the port when the server reports it.
    spawner.port = PORT
    host, _ = await starting
    seen = {"id": spawner.job_id, "host": host, "poll_while_running": await spawner.poll()}
    seen["status"] = spawner.job_status

    Path("started").write_text(spawner.job_id)
    await until(Path("stop").exists)
    await spawner.stop()
    while (exit_status := await spawner.poll()) is None:
        await asyncio.sleep(0.5)
    return seen | {"poll_after_stop": exit_status}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(main())))
