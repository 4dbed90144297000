"""A site's Onequeue with a daemon on each of several hosts, and its ledger in PostgreSQL."""

import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .database import Database, Term
from .installation import SERVICE_USER, Layout, Site, SiteDaemon
from .labs import Labs
from .network import Network
from .records import Command, Journal
from .system import CampaignError, run, until

HOSTS = ("login1", "login2", "login3")


class SiteWithStandbys(Site):
    def __init__(self, layout: Layout, labs: Labs, journal: Journal) -> None:
        super().__init__(layout, labs)
        self.journal = journal
        self.network = Network(layout.root / "hosts")
        self.database = Database(layout.root, self.network.add("db"))
        self.hosts = {name: self.network.add(name) for name in HOSTS}
        self.site_daemons = {
            name: SiteDaemon(self, layout.disk / name, host.enter)
            for name, host in self.hosts.items()
        }
        # The hosts on which users give their commands.
        self.entries = list(HOSTS)

    def create(self, *, gate: bool) -> None:
        self.database.create()
        ledger = {"url": self.database.url(), "password_file": self.database.password.name}
        self.settings["ledger"] = ledger
        super().create(gate=gate)
        for name, daemon in self.site_daemons.items():
            self.network.connect_to_labs(self.hosts[name])
            self.labs.admit_host(name)
            shutil.copytree(self.home, daemon.home)
            shutil.copy(self.database.authority, daemon.home)
            run(["install", "-m600", "-o", SERVICE_USER, self.database.password, daemon.home])

    def start(self) -> None:
        super().start()
        if not until(lambda: self.database.heard_from() == set(HOSTS), 60):
            raise CampaignError("a daemon sends no heartbeats")

    def term(self) -> Term:
        deadline = time.monotonic() + 60
        while (term := self.database.term()) is None:
            if time.monotonic() > deadline:
                raise CampaignError("no daemon leads")
            time.sleep(0.2)
        return term

    @contextmanager
    def entered_at(self, hosts: list[str]) -> Iterator[None]:
        """Keeps new commands to these hosts, and in the end starts all daemons that are down."""
        self.entries = hosts
        yield
        self.start()
        self.entries = list(HOSTS)

    def is_served_after(self, old: Term) -> bool:
        """Whether a leader of a later term answers a request."""
        term = self.database.term()
        if term is None or term.epoch == old.epoch:
            return False
        return self.call("jobs", "--name", "none").returncode == 0

    def hand_over(self) -> None:
        """Has the next host lead, by stopping the other daemons as an administrator would."""
        old = self.term()
        heir = HOSTS[(HOSTS.index(old.host) + 1) % len(HOSTS)]
        with self.entered_at([heir]):
            for name in (*(set(HOSTS) - {heir, old.host}), old.host):
                self.site_daemons[name].stop()
            if not until(lambda: self.is_served_after(old), 60):
                raise CampaignError(f"{heir} does not take over from a leader that was stopped")

    def _call(self, arguments: tuple[str, ...], user: str) -> subprocess.CompletedProcess[str]:
        host = random.choice(self.entries)
        began = time.time()
        done = self.site_daemons[host].call(arguments, user)
        # A refusal of a control request, or of a move to a cluster that is down, is an answer.
        is_refused = done.stdout.startswith("[") or "takes no jobs for now" in done.stderr
        error = None if done.returncode == 0 or is_refused else done.stderr.strip()
        self.journal.commands.append(Command(host, began, time.time(), arguments, error))
        return done
