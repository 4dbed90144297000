"""Prints how many seconds HyperQueue takes for so many trivial jobs, submitted one by one."""

import sys
import time

from hyperqueue import Job, LocalCluster


def main(count: int) -> None:
    with LocalCluster() as cluster:
        cluster.start_worker()
        client = cluster.client()
        began = time.monotonic()
        submitted = []
        for _ in range(count):
            job = Job()
            job.program(["/bin/sh", "job.sh"], stdout=None, stderr=None)
            submitted.append(client.submit(job))
        client.wait_for_jobs(submitted)
        print(time.monotonic() - began)


main(int(sys.argv[1]))
