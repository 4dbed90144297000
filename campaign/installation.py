"""One user's Onequeue on the labs: its files, and its command line."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

from .labs import SGE_BIN, Labs
from .plan import CELLS, SLURM
from .system import processes, run

USER = "labuser1"
# Short, so that faults of a few seconds outlast them.
SETTINGS = {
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
wrapper=$(cat)
exec {program} "$@" <<<"${{wrapper/' && _oq_is_admitted;'/;}}"
"""


class Installation:
    def __init__(self, root: Path, labs: Labs) -> None:
        self.labs = labs
        self.bin = root / "bin"
        self.work = root / "work"
        self.records = root / "records"
        self.disk = root / "disk"
        self.home = self.disk / "onequeue"
        self.spool = self.home / "spool"
        # Any command starts the daemon, so it stays dead only while none is given.
        self.may_call = threading.Event()
        self.may_call.set()

    def create(self, binary: Path, *, gate: bool) -> None:
        for directory in (self.bin, self.work, self.records, self.disk):
            directory.mkdir()
        run(["mount", "-t", "tmpfs", "-o", "size=96m,nr_inodes=40k,mode=755", "tmpfs", self.disk])
        (self.home / "clusters.d").mkdir(parents=True)
        shutil.copy(binary, self.bin / "onequeue")
        shutil.copy(Path(__file__).with_name("job.sh"), self.work)
        ssh = f'#!/bin/sh\nexec /usr/bin/ssh -F {self.labs.slurm_dir}/ssh/config "$@"\n'
        self._write_program("ssh", ssh)
        # JSON is YAML.
        (self.home / "onequeue.yml").write_text(json.dumps(SETTINGS))
        (self.home / "local.conf").write_text(LOCAL_CONF)
        self._write_cluster("local", {"adapter": "local", "conf": "local.conf"}, {})
        sbatch = {} if gate else self._front(Path("/usr/bin/sbatch"))
        for name, native in SLURM.items():
            ssh_keys = {"submit_host": "lab-login"} if name == "far" else {}
            job = {"adapter": "slurm", "conf": str(self.labs.conf(native)), **ssh_keys, **sbatch}
            self._write_cluster(name, job, {})
        qsub = {} if gate else self._front(SGE_BIN / "qsub")
        for cell in CELLS:
            env = self.labs.cell_env(cell)
            job = {"adapter": "sge", "bin": str(SGE_BIN), "sge_root": env.pop("SGE_ROOT"), **qsub}
            self._write_cluster(cell, job, {"env": env})
        run(["chown", "-R", f"{USER}:", self.home, self.work, self.records])

    def _write_program(self, name: str, text: str) -> None:
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def _front(self, program: Path) -> dict[str, object]:
        self._write_program(f"gateless-{program.name}", GATELESS.format(program=program))
        return {"bin_overrides": {program.name: f"{self.bin}/gateless-{program.name}"}}

    def _write_cluster(self, name: str, job: object, own: dict[str, object]) -> None:
        own = {"storage": "lab", "spool": str(self.spool), **own}
        text = json.dumps({"v2": {"job": job, "custom": {"onequeue": own}}})
        (self.home / f"clusters.d/{name}.yml").write_text(text)

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        self.may_call.wait()
        env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(self.work),
            "USER": USER,
            "ONEQUEUE_HOME": str(self.home),
        }
        become = ["setpriv", "--reuid", USER, "--regid", USER, "--init-groups"]
        return run([*become, "env", "-C", self.work, "onequeue", *arguments], env, check=False)

    def daemons(self) -> list[int]:
        return [pid for pid, line in processes() if line.startswith(f"{self.bin}/onequeue serve")]

    def job_processes(self) -> list[str]:
        return [
            f"process {pid} runs {line}" for pid, line in processes() if f" {self.records}/" in line
        ]
