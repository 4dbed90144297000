"""Cancels jobs with the schedulers' own commands, as an administrator would."""

import time

from .labs import Labs, NativeJob
from .plan import NATIVE_CANCELS, ORIGIN, SLURM, Job
from .records import Canceller, Mode, Story

LIVE = ("PENDING", "CONFIGURING", "RUNNING")
# The tasks that a range names. The first must run as if nothing had happened.
RANGE = (2, 3, 4)


def cancel(labs: Labs, job: Job, stories: list[Story]) -> None:
    """Writes in each story whether the command was aimed at it, and whether that took effect."""
    canceller, scheduler = NATIVE_CANCELS[job.fate], SLURM.get(job.clusters[0], job.clusters[0])
    on_siblings = job.mode is Mode.SITE and scheduler == ORIGIN
    # An scancel that waited for a crashed controller could reach another job that has got the id.
    with labs.exclusively(scheduler):
        listed = labs.jobs_named(scheduler, job.name, on_siblings=on_siblings)
        targets = choose(canceller, [it for it in listed if it.state in LIVE])
        if not targets:
            return
        owners = {row.native_id: story for story in stories for row in story.listed}
        sent = time.time()
        if canceller is Canceller.QDEL:
            labs.sge(scheduler, "qdel", *(it.id for it in targets), check=False)
        else:
            labs.slurm(scheduler, "scancel", *arguments(canceller, job.name, targets), check=False)
        after = labs.jobs_named(scheduler, job.name, on_siblings=on_siblings)
        done = time.time()
    # A filter also takes a copy that came to match it after the first listing.
    is_filter = canceller in (Canceller.SCANCEL_PENDING, Canceller.SCANCEL_NAME)
    stopped = [it for it in after if it.state == "CANCELLED" and it not in listed]
    # A preempted job counts as waiting while it is still COMPLETING, and stays so after its cancel.
    stopped += [it for it in after if it.state == "COMPLETING"]
    cancelled = stopped if is_filter else []
    # The waiting tasks that were cancelled leave one row, which has the id of their array.
    known = {name for it in targets for name in (it.id, it.array_id())}
    latecomers = [it for it in cancelled if it.id not in known]
    survivors = {it.id for it in after if it.state in LIVE}
    survivors |= {it.id for it in latecomers if it.state == "COMPLETING"}
    for native in targets + latecomers:
        if story := owners.get(native.id):
            story.cancel_sent = sent
            story.cancel_done = None if native.id in survivors else done
            continue
        # Onequeue has either given this copy up, or made it since the campaign last looked.
        for story in stories if native.index is None else [stories[native.index - 1]]:
            story.cancel_sent = sent


def choose(canceller: Canceller, live: list[NativeJob]) -> list[NativeJob]:
    match canceller:
        case Canceller.SCANCEL_TASK:
            return [it for it in live if it.index in RANGE][:1]
        case Canceller.SCANCEL_RANGE:
            return [it for it in live if it.index in RANGE]
        case Canceller.SCANCEL_PENDING:
            return [it for it in live if it.state == "PENDING"]
        case _:
            return live


def arguments(canceller: Canceller, name: str, targets: list[NativeJob]) -> list[str]:
    match canceller:
        case Canceller.SCANCEL_RANGE:
            arrays = {it.array_id() for it in targets}
            return [f"{array}_[{RANGE[0]}-{RANGE[-1]}]" for array in sorted(arrays)]
        case Canceller.SCANCEL_PENDING:
            return ["-t", "PD", "-n", name]
        case Canceller.SCANCEL_NAME:
            return ["-n", name]
        case _:
            return [it.id for it in targets]
