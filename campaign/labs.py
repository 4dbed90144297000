"""The schedulers, as their administrator sees them. Nothing here asks Onequeue."""

import re
import threading
from collections.abc import Container
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from .plan import CELLS, LINGER, SLURM
from .records import Preemption
from .system import CampaignError, run, until

SCRIPTS = Path(__file__).resolve().parent.parent / "lab"
SGE_BIN = Path("/usr/lib/gridengine")
PREEMPTOR = "preemptor"
# A task is logged as JobId=ARRAY_INDEX(ID).
PREEMPTED = re.compile(
    r"^\[(\S+)\] preempted JobId=(?:\d+_\d+\()?(\d+)\)? has been (requeued|killed)", re.MULTILINE
)
ORPHANED = re.compile(r"origin JobId=(\d+) is missing .* Killing this copy")


@dataclass(frozen=True)
class NativeJob:
    """A job or a task, as its scheduler lists it."""

    id: str
    index: int | None
    # In Slurm's words.
    state: str

    def array_id(self) -> str:
        return self.id.partition("_")[0]


class Labs:
    def __init__(self, root: Path) -> None:
        self.slurm_dir = root / "slurm"
        self.sge_dir = root / "sge"
        self._controllers = {name: threading.Lock() for name in SLURM.values()}

    def exclusively(self, name: str) -> AbstractContextManager[object]:
        """Keeps a Slurm controller's faults and its cancels apart. Other names have no lock."""
        return self._controllers.get(name, nullcontext())

    def conf(self, cluster: str) -> Path:
        return self.slurm_dir / cluster / "slurm.conf"

    def cell_env(self, cell: str) -> dict[str, str]:
        port = (self.sge_dir / cell / "port").read_text().strip()
        return {"SGE_ROOT": str(self.sge_dir), "SGE_CELL": cell, "SGE_QMASTER_PORT": port}

    def slurm(self, cluster: str, *command: str, check: bool = True) -> str:
        return run(command, {"SLURM_CONF": str(self.conf(cluster))}, check=check).stdout

    def sge(self, cell: str, program: str, *arguments: str, check: bool = True) -> str:
        return run([SGE_BIN / program, *arguments], self.cell_env(cell), check=check).stdout

    def control(self, verb: str, name: str) -> None:
        """Runs a lab script's command on a cluster's controller, a qmaster, slurmdbd or sshd."""
        if name in CELLS:
            run([SCRIPTS / "sge-lab", verb, self.sge_dir, name])
        else:
            run([SCRIPTS / "slurm-lab", verb, self.slurm_dir, name])

    def pid(self, name: str) -> int:
        if name in CELLS:
            return int((self.sge_dir / name / "qmaster/qmaster.pid").read_text())
        daemon = f"slurmctld-{name}" if name in SLURM.values() else name
        return int((self.slurm_dir / f"run/{daemon}.pid").read_text())

    def widen_cells(self) -> None:
        """Gives the cells as many slots as a Slurm cluster has, so that they keep up."""
        for cell in CELLS:
            self.sge(cell, "qconf", "-mattr", "queue", "slots", "16", "all.q")

    def admit_host(self, name: str) -> None:
        """Onequeue reads a cell's settings with qconf, which answers only on an admin host."""
        for cell in CELLS:
            self.sge(cell, "qconf", "-as", name)
            self.sge(cell, "qconf", "-ah", name)

    def save_teach(self) -> None:
        """Restarts teach's controller, so that it saves its accounts.

        A controller that has never saved them cannot start while slurmdbd is down.
        A clean stop saves them. The federation's members had one when the lab was built.
        """
        self.control("stop", "teach")
        self.control("start", "teach")

    def preempt(self) -> bool:
        """Takes teach1 for the highest tier. False if the controller did not accept that."""
        options = ["-J", PREEMPTOR, "-p", "lab1", "--exclusive", "-D", "/", "-o", "/dev/null"]
        return bool(self.slurm("teach", "sbatch", *options, "--wrap", "true", check=False))

    def preemptions(self) -> list[Preemption]:
        log = (self.slurm_dir / "log/slurmctld-teach.log").read_text(errors="replace")
        return [
            Preemption(datetime.fromisoformat(at).timestamp(), "teach", job, what == "requeued")
            for at, job, what in PREEMPTED.findall(log)
        ]

    def orphans(self) -> list[str]:
        """The ids of the jobs that a sibling has cancelled because their origin forgot them."""
        logs = (self.slurm_dir / "log").glob("slurmctld-*.log")
        return [job for log in logs for job in ORPHANED.findall(log.read_text(errors="replace"))]

    def restart_stuck_cells(self) -> None:
        """After a crash, a qmaster can try for ever to start one job again, and so start none."""
        for cell in CELLS:
            log = (self.sge_dir / cell / "qmaster/messages").read_text(errors="replace")
            if any("scheduler tries to schedule job" in line for line in log.splitlines()[-3:]):
                self.control("stop", cell)
                self.control("start", cell)

    def maintain(self, cluster: str, kept_waiting: Container[str]) -> None:
        """Does at once what Slurm or its administrator would do in time. It removes no job.

        It leaves the start times of the jobs whose names are in `kept_waiting`.
        """

        def ask(*command: str) -> list[str]:
            return self.slurm(cluster, *command, check=False).splitlines()

        # A controller that was killed reissues ids, and drains a node that has seen one.
        for node in set(ask("sinfo", "--local", "-hN", "-t", "drain", "-o", "%N")):
            ask("scontrol", "update", f"node={node}", "state=resume")
        has_stale_job = False
        for row in ask("squeue", "--local", "-h", "-o", "%i|%T|%r|%S|%j"):
            job, state, reason, start, name = row.split("|")
            if not start[:1].isdigit() or name in kept_waiting:
                continue
            age = (datetime.now() - datetime.fromisoformat(start)).total_seconds()
            # A requeued job waits two minutes, and a node refuses one that is back within a second.
            if (state, reason) == ("PENDING", "BeginTime") and age < -5:
                ask("scontrol", "update", f"job={job}", "starttime=now+3")
            has_stale_job |= state in ("RUNNING", "COMPLETING") and age > LINGER + 5
        # A controller that has forgotten a job's end learns of it when the nodes next register.
        if has_stale_job:
            ask("scontrol", "reconfigure")

    def jobs_named(self, scheduler: str, name: str, *, on_siblings: bool) -> list[NativeJob]:
        if scheduler in CELLS:
            return self._cell_jobs_named(scheduler, name)
        scope = "--federation" if on_siblings else "--local"
        listing = self.slurm(scheduler, "squeue", scope, "-hr", "-tall", "-n", name, "-o%i %K %T")
        return [
            NativeJob(job, int(index) if index.isdigit() else None, state)
            for job, index, state in map(str.split, listing.splitlines())
        ]

    def _cell_jobs_named(self, cell: str, name: str) -> list[NativeJob]:
        """Waits for a qmaster that is down."""
        listing = ""

        def answered() -> bool:
            nonlocal listing
            listing = self.sge(cell, "qstat", "-u", "*", "-xml", check=False)
            return "</job_info>" in listing

        if not until(answered, 60, pause=1):
            raise CampaignError(f"{cell} does not list its jobs")
        jobs = []
        for job in ElementTree.fromstring(listing).iter("job_list"):
            # On Grid Engine, Onequeue puts the attempt's submission id after the name.
            if job.findtext("JB_name", "").startswith(f"{name}."):
                is_deleted = "d" in job.findtext("state", "")
                state = "CANCELLED" if is_deleted else job.attrib["state"].upper()
                jobs.append(NativeJob(job.findtext("JB_job_number", ""), None, state))
        return jobs

    def queued(self) -> list[str]:
        """Every native job that waits or runs, but for the campaign's own preemptors.

        A `REVOKED` row does neither. It is the origin's note that a sibling has the job, and Slurm
        can leave it behind if the job ends while the origin restarts.
        """
        rows = [
            f"{cluster} lists {row}"
            for cluster in SLURM.values()
            for row in self.slurm(cluster, "squeue", "--local", "-ho", "%i %j %T %r").splitlines()
            if row.split()[1] != PREEMPTOR and row.split()[2] != "REVOKED"
        ]
        return rows + [
            f"{cell} lists {' '.join(row.split())}"
            for cell in CELLS
            for row in self.sge(cell, "qstat", "-u", "*").splitlines()[2:]
        ]
