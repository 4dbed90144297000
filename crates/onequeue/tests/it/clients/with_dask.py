"""Computes on a worker that dask-jobqueue submits, and prints the job's id on both sides."""

import json
import os

from dask_jobqueue import SLURMCluster
from distributed import Client

LOOPBACK = "127.0.0.1"

if __name__ == "__main__":
    cluster = SLURMCluster(
        cores=1,
        memory="500MB",
        walltime="00:10:00",
        log_directory="logs",
        local_directory="scratch",
        nanny=False,
        scheduler_options={"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"},
        worker_extra_args=["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=1)
        seen = {
            "sum": client.submit(sum, client.map(abs, range(-4, 0))).result(),
            "id_inside": client.submit(os.getenv, "SLURM_JOB_ID").result(),
            "ids": [job.job_id for job in cluster.workers.values()],
        }
    print(json.dumps(seen))
