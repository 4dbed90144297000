"""PostgreSQL with TLS and a synchronous replica, as its administrator sees it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .labs import SCRIPTS
from .network import Host
from .system import CampaignError, run, until

PORTS = (5432, 5433)


@dataclass(frozen=True)
class Term:
    epoch: int
    host: str


class Database:
    def __init__(self, root: Path, host: Host) -> None:
        self.host = host
        self.ports = {root / f"postgres-{port}": port for port in PORTS}
        self.primary, self.replica = self.ports
        self.authority = self.primary / "ca.pem"
        self.password = self.primary / "password"

    def create(self) -> None:
        self._lab("up", self.primary, self.host.address)
        self._make_replica()

    def url(self) -> str:
        servers = ",".join(f"{self.host.address}:{port}" for port in PORTS)
        return f"postgres://onequeue@{servers}/onequeue?sslrootcert={self.authority.name}"

    def term(self) -> Term | None:
        """The term that is not over, if there is one and the database answers."""
        sql = """SELECT epoch, card::json->>'host' FROM terms JOIN daemons ON id = daemon
                 WHERE NOT is_over"""
        epoch, _, host = self._sql(self.primary, sql, check=False).partition("|")
        return Term(int(epoch), host) if host else None

    def heard_from(self) -> set[str]:
        """The hosts whose daemons have just sent a heartbeat."""
        sql = "SELECT card::json->>'host' FROM daemons WHERE seen_at > now() - interval '2 s'"
        return set(self._sql(self.primary, sql, check=False).split())

    @contextmanager
    def crashed(self) -> Iterator[None]:
        self._lab("down", self.primary)
        yield
        self._lab("ctl", self.primary, "start")

    @contextmanager
    def failed_over(self) -> Iterator[None]:
        """The new primary commits alone until `repair` has given it a replica."""
        self._lab("down", self.primary)
        yield
        self.primary, self.replica = self.replica, self.primary
        self._set_synchronous_replicas("")
        self._lab("ctl", self.primary, "promote")

    def repair(self) -> None:
        """Makes a replica of a primary that has crashed, and waits until commits wait for it."""
        if not (self.replica / "data/postmaster.pid").exists():
            shutil.rmtree(self.replica / "data")
            self._make_replica()
        self._await_replica()

    def _make_replica(self) -> None:
        self._lab("replica", self.replica, self.primary, str(self.ports[self.replica]))
        self._set_synchronous_replicas("*")
        self._await_replica()

    def _await_replica(self) -> None:
        sql = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        if not until(lambda: self._sql(self.primary, f"SELECT EXISTS ({sql})") == "t", 60):
            raise CampaignError(f"the replica does not follow; see {self.replica}/log")

    def _set_synchronous_replicas(self, names: str) -> None:
        sql = f"ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf()"
        self._sql(self.primary, sql)

    def _sql(self, server: Path, text: str, *, check: bool = True) -> str:
        command: list[str | Path] = [SCRIPTS / "postgres-lab", "sql", server, "onequeue"]
        return run(command, check=check, stdin=text).stdout.strip()

    def _lab(self, *arguments: str | Path) -> None:
        run([*self.host.enter, SCRIPTS / "postgres-lab", *arguments])
