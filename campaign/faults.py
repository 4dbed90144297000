"""Breaks one thing for a time, and mends it."""

import errno
import itertools
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from .installation import Installation
from .labs import Labs
from .plan import CELLS, FEDERATION, SLURM, Fault
from .records import Journal, Kind, Outage
from .system import CampaignError, children, until


class Faults:
    def __init__(self, labs: Labs, installation: Installation, journal: Journal) -> None:
        self.labs = labs
        self.installation = installation
        self.journal = journal
        names = (*SLURM.values(), *CELLS, "daemon", "sshd")
        self.locks = {name: threading.Lock() for name in names}
        self.locks |= dict.fromkeys(("blocks", "inodes"), threading.Lock())
        # A member that starts without its siblings or slurmdbd may never rejoin the federation.
        self.locks |= dict.fromkeys((*FEDERATION, "slurmdbd"), threading.Lock())

    def inflict(self, fault: Fault) -> None:
        with self.locks[fault.target]:
            began = time.time()
            with self._broken(fault):
                time.sleep(fault.seconds)
            self.journal.outages.append(Outage(fault.kind, fault.target, began, time.time()))

    def _broken(self, fault: Fault) -> AbstractContextManager[None]:
        match fault.kind:
            case Kind.KILL_DAEMON:
                return self._daemon_killed()
            case Kind.KILL_CONTROLLER | Kind.KILL_QMASTER:
                os.kill(self.labs.pid(fault.target), signal.SIGKILL)
                return self._stopped(fault.target)
            case Kind.FREEZE_CONTROLLER | Kind.FREEZE_QMASTER:
                return self._frozen(self.labs.pid(fault.target))
            case Kind.STOP_ACCOUNTING:
                return self._stopped(fault.target)
            case Kind.CUT_SSH:
                return self._ssh_cut()
            case Kind.FILL_DISK:
                return self._disk_full(inodes=fault.target == "inodes")

    @contextmanager
    def _daemon_killed(self) -> Iterator[None]:
        if not until(self.installation.daemons, 60):
            raise CampaignError("there is no daemon to kill")
        self.installation.may_call.clear()
        try:
            kill(self.installation.daemons())
            yield
        finally:
            self.installation.may_call.set()

    @contextmanager
    def _stopped(self, name: str) -> Iterator[None]:
        self.labs.control("stop", name)
        yield
        self.labs.control("start", name)

    @contextmanager
    def _frozen(self, pid: int) -> Iterator[None]:
        os.kill(pid, signal.SIGSTOP)
        yield
        os.kill(pid, signal.SIGCONT)

    @contextmanager
    def _ssh_cut(self) -> Iterator[None]:
        """The commands of a connection run on, as they do when a network fails."""
        listener = self.labs.pid("sshd")
        until(lambda: children(listener), 30)
        monitors = children(listener)
        connections = [pid for monitor in monitors for pid in children(monitor)]
        with self._stopped("sshd"):
            kill(monitors + connections)
            yield

    @contextmanager
    def _disk_full(self, *, inodes: bool) -> Iterator[None]:
        """A gate's entry needs an inode but no block, so the two fail in different places."""
        filler = self.installation.disk / "filler"
        filler.mkdir()
        try:
            with (filler / "blocks").open("wb", buffering=0) as file:
                for number in itertools.count():
                    if inodes:
                        os.mknod(filler / str(number))
                    else:
                        file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield
        shutil.rmtree(filler)


def kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
