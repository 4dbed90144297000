"""A personal Onequeue and a site's, side by side on the labs: their files and command lines."""

import json
import shutil
import signal
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .labs import SGE_BIN, Labs
from .plan import CELLS, CLUSTERS, SLURM, USERS
from .records import Mode
from .system import PATH, CampaignError, children, processes, run, send, until

SERVICE_USER = "labservice"
# The argument of the process that looks after a job of a `local` queue.
SUPERVISE = "__supervise"
INODES = 100_000
# Short, so that faults of a few seconds outlast them.
SETTINGS: dict[str, object] = {
    "poll_seconds": 1,
    "command_timeout_seconds": 4,
    "move_after_seconds": 3,
    "lost_after_seconds": 15,
    "adopt": "mine",
}
LOCAL_CONF = """\
NodeName=here CPUs=16 RealMemory=16000
PartitionName=batch Nodes=ALL Default=YES
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
"""
# The wrapper still writes its claim and its receipt, but admits every launch.
GATELESS = """\
#!/bin/bash
wrapper=$(cat) check='_oq_is_admitted() {{'
exec {program} "$@" <<<"${{wrapper/"$check"/"$check return 0;"}}"
"""


class Layout:
    """What the two installations share."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.binary = root / "onequeue"
        self.work = root / "work"
        self.records = root / "records"
        # It holds the ledgers and the spools, and can be filled.
        self.disk = root / "disk"

    def create(self, binary: Path) -> None:
        for directory in (self.work, self.records, self.disk):
            directory.mkdir()
        self.records.chmod(0o1777)
        options = f"size=128m,nr_inodes={INODES},mode=755"
        run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.disk])
        shutil.copy(binary, self.binary)
        shutil.copy(Path(__file__).with_name("job.sh"), self.work)

    def job_processes(self) -> list[str]:
        return [
            f"process {pid} runs {line}" for pid, line in processes() if f" {self.records}/" in line
        ]


class Installation(ABC):
    def __init__(self, mode: Mode, layout: Layout, labs: Labs, admin: str, spool: Path) -> None:
        self.mode = mode
        self.layout = layout
        self.labs = labs
        # Who may see and change every job.
        self.admin = admin
        self.spool = spool
        self.bin = layout.root / f"{mode}-bin"
        self.home = layout.disk / mode
        # Cleared while the daemon is meant to be dead.
        self.may_call = threading.Event()
        self.may_call.set()

    @abstractmethod
    def create(self, *, gate: bool) -> None: ...

    @abstractmethod
    def start(self) -> None:
        """Makes sure that the next command finds a daemon."""

    @abstractmethod
    def daemons(self) -> list[int]: ...

    def call(self, *arguments: str, user: str | None = None) -> subprocess.CompletedProcess[str]:
        self.may_call.wait()
        return self._call(arguments, user or self.admin)

    def _call(self, arguments: tuple[str, ...], user: str) -> subprocess.CompletedProcess[str]:
        return self.call_at(self.home, (), arguments, user)

    def call_at(
        self, home: Path, enter: Sequence[str], arguments: tuple[str, ...], user: str
    ) -> subprocess.CompletedProcess[str]:
        env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.layout.work),
            "USER": user,
            "ONEQUEUE_HOME": str(home),
        }
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        command = [*enter, *become, "env", "-C", str(self.layout.work), "onequeue", *arguments]
        return run(command, env, check=False)

    def _configure(self, settings: dict[str, object], *, gate: bool) -> None:
        self.bin.mkdir()
        (self.bin / "onequeue").hardlink_to(self.layout.binary)
        (self.home / "clusters.d").mkdir(parents=True)
        # JSON is YAML.
        (self.home / "onequeue.yml").write_text(json.dumps(settings))
        (self.home / "local.conf").write_text(LOCAL_CONF)
        sbatch = {} if gate else self._gateless_override(Path("/usr/bin/sbatch"))
        qsub = {} if gate else self._gateless_override(SGE_BIN / "qsub")
        for name in CLUSTERS[self.mode]:
            if name in SLURM:
                ssh = {"submit_host": "lab-login"} if name == "far" else {}
                job = {"adapter": "slurm", "conf": str(self.labs.conf(SLURM[name])), **ssh}
                self._write_cluster(name, {**job, **sbatch}, {})
            elif name in CELLS:
                env = self.labs.cell_env(name)
                job = {"adapter": "sge", "bin": str(SGE_BIN), "sge_root": env.pop("SGE_ROOT")}
                self._write_cluster(name, {**job, **qsub}, {"env": env})
            else:
                self._write_cluster(name, {"adapter": "local", "conf": "local.conf"}, {})

    def _write_program(self, name: str, text: str) -> None:
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def _gateless_override(self, program: Path) -> dict[str, object]:
        self._write_program(f"gateless-{program.name}", GATELESS.format(program=program))
        return {"bin_overrides": {program.name: f"{self.bin}/gateless-{program.name}"}}

    def _write_cluster(self, name: str, job: object, own: dict[str, object]) -> None:
        own = {"storage": "lab", "spool": str(self.spool), **own}
        text = json.dumps({"v2": {"job": job, "custom": {"onequeue": own}}})
        (self.home / f"clusters.d/{name}.yml").write_text(text)


class Personal(Installation):
    def __init__(self, layout: Layout, labs: Labs) -> None:
        (owner,) = USERS[Mode.PERSONAL]
        super().__init__(Mode.PERSONAL, layout, labs, owner, layout.disk / "personal/spool")

    def create(self, *, gate: bool) -> None:
        self._configure(SETTINGS, gate=gate)
        ssh = f'#!/bin/sh\nexec /usr/bin/ssh -F {self.labs.slurm_dir}/ssh/config "$@"\n'
        self._write_program("ssh", ssh)
        run(["chown", "-R", f"{self.admin}:", self.home])

    def start(self) -> None:
        """Any command starts a personal daemon."""

    def daemons(self) -> list[int]:
        return [pid for pid, line in processes() if line.startswith(f"{self.bin}/onequeue serve")]


class SiteDaemon:
    """The site's daemon on one host. `enter` has the words that run a command there."""

    def __init__(self, site: Installation, home: Path, enter: Sequence[str] = ()) -> None:
        self.site = site
        self.home = home
        self.enter = enter
        self.log = site.layout.root / f"{home.name}.log"
        self.launcher: subprocess.Popen[bytes] | None = None

    def call(self, arguments: tuple[str, ...], user: str) -> subprocess.CompletedProcess[str]:
        return self.site.call_at(self.home, self.enter, arguments, user)

    def pids(self) -> list[int]:
        """The daemon and its launcher. Agents run on, so a submit can land after the crash."""
        if self.launcher is None or self.launcher.poll() is not None:
            return []
        own = children(self.launcher.pid)
        serving = [pid for pid, line in processes() if pid in own and " serve" in line]
        return [*serving, self.launcher.pid]

    def launch(self) -> None:
        """Starts the daemon again if it has exited, as systemd would."""
        if self.launcher is None or self.launcher.poll() is not None:
            with self.log.open("ab") as log:
                self.launcher = subprocess.Popen(
                    [*self.enter, self.site.bin / "onequeue", "serve"],
                    env={"PATH": PATH, "ONEQUEUE_HOME": str(self.home)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def serves(self) -> bool:
        self.launch()
        return self.call(("jobs", "--name", "none"), self.site.admin).returncode == 0

    def stop(self) -> None:
        self.call(("stop",), self.site.admin)
        if not until(lambda: not self.pids(), 60):
            raise CampaignError(f"the site's daemon does not stop; see {self.log}")

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Also freezes the daemon's agents and their commands, which then land late.

        The jobs of its `local` queue run on, since the checker judges them by their timing.
        """
        stopped: list[int] = []
        generation = self.pids()
        while generation:
            send(signal.SIGSTOP, generation)
            stopped += generation
            found = {child for pid in generation for child in children(pid)} - set(stopped)
            generation = [
                pid for pid, line in processes() if pid in found and SUPERVISE not in line
            ]
        yield
        send(signal.SIGCONT, stopped)


class Site(Installation):
    def __init__(self, layout: Layout, labs: Labs) -> None:
        super().__init__(Mode.SITE, layout, labs, "root", layout.disk / "spools/%u")
        self.settings = {**SETTINGS, "service_user": SERVICE_USER}
        # By the names of their hosts.
        self.site_daemons = {"localhost": SiteDaemon(self, self.home)}

    def create(self, *, gate: bool) -> None:
        self._configure(self.settings, gate=gate)
        for user in USERS[Mode.SITE]:
            run(["install", "-d", "-o", user, "-g", user, self.spool.with_name(user)])

    def start(self) -> None:
        # A standby answers only when there is a leader, so all daemons start before any is asked.
        for daemon in self.site_daemons.values():
            daemon.launch()
        for daemon in self.site_daemons.values():
            if not until(daemon.serves, 60):
                raise CampaignError(f"the site's daemon does not start; see {daemon.log}")

    def daemons(self) -> list[int]:
        return [pid for daemon in self.site_daemons.values() for pid in daemon.pids()]
