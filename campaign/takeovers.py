"""The faults that end a leader's term. Each is timed until a new leader answers."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .database import Term
from .records import Kind, Takeover
from .standbys import HOSTS, SiteWithStandbys
from .system import send, until

# Far longer than the checker allows, so that it can say how slow a takeover was.
TIMEOUT = 60


@contextmanager
def deposed(site: SiteWithStandbys, kind: Kind) -> Iterator[None]:
    """The body runs while the database is down, or else after the takeover.

    An old leader therefore comes back only when the new one has moved on.
    """
    old = site.term()
    daemon = site.site_daemons[old.host]
    with site.entered_at([host for host in HOSTS if host != old.host]):
        if kind is Kind.KILL_LEADER:
            pids = daemon.pids()
            began = time.time()
            send(signal.SIGKILL, pids)
            await_takeover(site, kind, old, began)
            yield
        elif kind is Kind.FREEZE_LEADER:
            began = time.time()
            with daemon.frozen():
                await_takeover(site, kind, old, began)
                yield
        elif kind is Kind.CUT_OFF_LEADER:
            began = time.time()
            with site.network.cut_off(site.hosts[old.host]):
                await_takeover(site, kind, old, began)
                yield
        else:
            database = site.database
            began = time.time()
            with database.crashed() if kind is Kind.CRASH_DATABASE else database.failed_over():
                yield
            await_takeover(site, kind, old, began)
            database.repair()


def await_takeover(site: SiteWithStandbys, kind: Kind, old: Term, began: float) -> None:
    is_served = until(lambda: site.is_served_after(old), TIMEOUT, pause=0.1)
    site.journal.takeovers.append(Takeover(kind, old.host, began, time.time(), is_served))
