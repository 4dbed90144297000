"""The schedulers, as their administrator sees them. Nothing here asks Onequeue."""

import re
from datetime import datetime
from pathlib import Path

from .plan import CELLS, LINGER, SLURM
from .records import Preemption
from .system import run

SCRIPTS = Path(__file__).resolve().parent.parent / "lab"
SGE_BIN = Path("/usr/lib/gridengine")
PREEMPTOR = "preemptor"
PREEMPTED = re.compile(r"^\[(\S+)\] preempted JobId=(\d+) has been (requeued|killed)", re.MULTILINE)


class Labs:
    def __init__(self, root: Path) -> None:
        self.slurm_dir = root / "slurm"
        self.sge_dir = root / "sge"

    def conf(self, cluster: str) -> Path:
        return self.slurm_dir / cluster / "slurm.conf"

    def cell_env(self, cell: str) -> dict[str, str]:
        port = (self.sge_dir / cell / "port").read_text().strip()
        return {"SGE_ROOT": str(self.sge_dir), "SGE_CELL": cell, "SGE_QMASTER_PORT": port}

    def slurm(self, cluster: str, *command: str, check: bool = True) -> str:
        return run(command, {"SLURM_CONF": str(self.conf(cluster))}, check=check).stdout

    def sge(self, cell: str, program: str, *arguments: str) -> str:
        return run([SGE_BIN / program, *arguments], self.cell_env(cell)).stdout

    def control(self, verb: str, name: str) -> None:
        """Stops or starts a cluster's controller, a cell's qmaster, slurmdbd or sshd."""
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

    def tend(self, cluster: str) -> None:
        """Does at once what Slurm or its administrator would do in time. It removes no job."""

        def ask(*command: str) -> list[str]:
            return self.slurm(cluster, *command, check=False).splitlines()

        # A controller that was killed gives ids again, and drains a node that has seen one.
        for node in set(ask("sinfo", "--local", "-hN", "-t", "drain", "-o", "%N")):
            ask("scontrol", "update", f"node={node}", "state=resume")
        has_ghost = False
        for row in ask("squeue", "--local", "-h", "-o", "%i|%T|%r|%S"):
            job, state, reason, start = row.split("|")
            if not start[:1].isdigit():
                continue
            age = (datetime.now() - datetime.fromisoformat(start)).total_seconds()
            # A requeued job waits two minutes, and a node refuses one that is back within a second.
            if (state, reason) == ("PENDING", "BeginTime") and age < -5:
                ask("scontrol", "update", f"job={job}", "starttime=now+3")
            has_ghost |= state in ("RUNNING", "COMPLETING") and age > LINGER + 5
        # A controller that has forgotten a job's end learns of it when the nodes next register.
        if has_ghost:
            ask("scontrol", "reconfigure")

    def queued(self) -> list[str]:
        """Every native job that waits or runs, but for the campaign's own preemptors."""
        rows = [
            f"{cluster} lists {row}"
            for cluster in SLURM.values()
            for row in self.slurm(cluster, "squeue", "--local", "-ho", "%i %j %T %r").splitlines()
            if row.split()[1] != PREEMPTOR
        ]
        return rows + [
            f"{cell} lists {' '.join(row.split())}"
            for cell in CELLS
            for row in self.sge(cell, "qstat", "-u", "*").splitlines()[2:]
        ]
