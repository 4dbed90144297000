"""Injects one fault for a time, and then undoes it."""

import errno
import itertools
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from .installation import INODES, Installation
from .labs import Labs
from .plan import CELLS, FEDERATION, SLURM, Fault
from .records import Journal, Kind, Mode, Outage
from .standbys import SiteWithStandbys
from .system import CampaignError, children, processes, run, send, until
from .takeovers import deposed

# More than the jobs can take between a look at the disk and its remount.
SPARE_INODES = 1000


class Faults:
    def __init__(
        self, labs: Labs, installations: dict[Mode, Installation], disk: Path, journal: Journal
    ) -> None:
        self.labs = labs
        self.installations = installations
        self.disk = disk
        self.journal = journal
        names = (*SLURM.values(), *CELLS, *Mode, "sshd")
        self.locks = {name: threading.Lock() for name in names}
        self.locks |= dict.fromkeys(("blocks", "inodes"), threading.Lock())
        # A member that starts without its siblings or slurmdbd may never rejoin the federation.
        self.locks |= dict.fromkeys((*FEDERATION, "slurmdbd"), threading.Lock())

    def inject(self, fault: Fault) -> None:
        with self.locks[fault.target], self.labs.exclusively(fault.target):
            began = time.time()
            with self._broken(fault):
                time.sleep(fault.seconds)
            self.journal.outages.append(Outage(fault.kind, fault.target, began, time.time()))

    def _broken(self, fault: Fault) -> AbstractContextManager[None]:
        match fault.kind:
            case Kind.KILL_DAEMON | Kind.KILL_SITE_DAEMON:
                return self._daemon_killed(self.installations[Mode(fault.target)])
            case Kind.TAKE_OVER:
                return self._taken_over(fault.target)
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
            case _:
                return deposed(self._standbys(), fault.kind)

    def hand_over(self) -> None:
        """Has the next of the site's hosts lead, between two faults."""
        with self.locks[Mode.SITE]:
            self._standbys().hand_over()

    def _standbys(self) -> SiteWithStandbys:
        site = self.installations[Mode.SITE]
        if not isinstance(site, SiteWithStandbys):
            raise CampaignError("the site has no standby daemons")
        return site

    @contextmanager
    def _daemon_killed(self, installation: Installation) -> Iterator[None]:
        if not until(installation.daemons, 60):
            raise CampaignError("there is no daemon to kill")
        installation.may_call.clear()
        try:
            send(signal.SIGKILL, installation.daemons())
            yield
            installation.start()
        finally:
            installation.may_call.set()

    @contextmanager
    def _taken_over(self, cluster: str) -> Iterator[None]:
        os.kill(self.labs.pid(cluster), signal.SIGKILL)
        self.labs.control("takeover", cluster)
        yield
        self.labs.control("start", cluster)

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
        # After a connection that is cut before its login, Onequeue waits for up to 150 s.
        until(lambda: any(line.endswith("@notty") for _, line in processes()), 30)
        monitors = children(listener)
        connections = [pid for monitor in monitors for pid in children(monitor)]
        with self._stopped("sshd"):
            send(signal.SIGKILL, monitors + connections)
            yield

    @contextmanager
    def _disk_full(self, *, inodes: bool) -> Iterator[None]:
        """A gate's entry needs an inode but no block, so the two fail in different places."""
        filler = self.disk / "filler"
        filler.mkdir()
        if inodes:
            # On a busy machine, it would take longer than the fault to use up all of them.
            usage = os.statvfs(self.disk)
            self._limit_inodes(usage.f_files - usage.f_ffree + SPARE_INODES)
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
        self._limit_inodes(INODES)
        shutil.rmtree(filler)

    def _limit_inodes(self, count: int) -> None:
        run(["mount", "-o", f"remount,nr_inodes={count}", self.disk])
