"""Cancels jobs with the schedulers' own commands, as an administrator would."""

import time

from .labs import Labs, NativeJob
from .plan import NATIVE_CANCELS, ORIGIN, SLURM, Job
from .records import Canceller, Mode, Story

LIVE = ("PENDING", "CONFIGURING", "RUNNING")
# The tasks that a range names. The first must run as if nothing had happened.
RANGE = (2, 3, 4)


def cancel(labs: Labs, job: Job, stories: list[Story]) -> None:
    """Records in each story whether the command was aimed at it, and whether that took effect."""
    canceller = NATIVE_CANCELS[job.scenario]
    scheduler = SLURM.get(job.clusters[0], job.clusters[0])
    on_siblings = job.mode is Mode.SITE and scheduler == ORIGIN
    # An scancel that waited for a crashed controller could reach another job that has got the id.
    with labs.exclusively(scheduler):
        listed = labs.jobs_named(scheduler, job.name, on_siblings=on_siblings)
        targets = choose(canceller, [native for native in listed if native.state in LIVE])
        if not targets:
            return
        owners = {row.native_id: story for story in stories for row in story.listed}
        sent = time.time()
        if canceller is Canceller.QDEL:
            labs.sge(scheduler, "qdel", *(native.id for native in targets), check=False)
        else:
            labs.slurm(scheduler, "scancel", *arguments(canceller, job.name, targets), check=False)
        after = labs.jobs_named(scheduler, job.name, on_siblings=on_siblings)
        done = time.time()
    # A filter also takes an attempt that came to match it after the first listing.
    is_filter = canceller in (Canceller.SCANCEL_PENDING, Canceller.SCANCEL_NAME)
    stopped = [native for native in after if native.state == "CANCELLED" and native not in listed]
    # A preempted job counts as waiting while it is still COMPLETING, and stays so after its cancel.
    stopped += [native for native in after if native.state == "COMPLETING"]
    cancelled = stopped if is_filter else []
    # The waiting tasks that were cancelled leave one row, which has the id of their array.
    known = {name for native in targets for name in (native.id, native.array_id())}
    late_matches = [native for native in cancelled if native.id not in known]
    survivors = {native.id for native in after if native.state in LIVE}
    survivors |= {native.id for native in late_matches if native.state == "COMPLETING"}
    for native in targets + late_matches:
        if story := owners.get(native.id):
            story.cancel_sent = sent
            story.cancel_done = None if native.id in survivors else done
            continue
        # Onequeue has either given this attempt up, or made it since the campaign last looked.
        for story in stories if native.index is None else [stories[native.index - 1]]:
            story.cancel_sent = sent


def choose(canceller: Canceller, live: list[NativeJob]) -> list[NativeJob]:
    match canceller:
        case Canceller.SCANCEL_TASK:
            return [native for native in live if native.index in RANGE][:1]
        case Canceller.SCANCEL_RANGE:
            return [native for native in live if native.index in RANGE]
        case Canceller.SCANCEL_PENDING:
            return [native for native in live if native.state == "PENDING"]
        case _:
            return live


def arguments(canceller: Canceller, name: str, targets: list[NativeJob]) -> list[str]:
    match canceller:
        case Canceller.SCANCEL_RANGE:
            arrays = {native.array_id() for native in targets}
            return [f"{array}_[{RANGE[0]}-{RANGE[-1]}]" for array in sorted(arrays)]
        case Canceller.SCANCEL_PENDING:
            return ["-t", "PD", "-n", name]
        case Canceller.SCANCEL_NAME:
            return ["-n", name]
        case _:
            return [native.id for native in targets]
