"""A real Slurm of two nodes, each a test host. Nothing there enforces an allocation, so bp has to keep to it itself."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bp.cache import cache_folder
from tests.cluster import hosts
from tests.project import wait_for

CONTROLLER, NODES = "bp", ("worker-1", "worker-2")
_CONFIG = """
ClusterName=test
SlurmctldHost={controller}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName={nodes} CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""


def missing():
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        return "needs Slurm and MUNGE (.ci/run installs them)"
    return hosts.missing()


class Slurm:
    def __init__(self, folder, test_hosts):
        self.project, self._hosts = folder / "project", test_hosts
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, controller=CONTROLLER, nodes=",".join(NODES)))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")  # which slurmd loads, and here never uses
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))
        (folder / "munge.key").chmod(0o600)
        for name in ("project", "home", "state", *(f"spool-{node}" for node in NODES)):
            (folder / name).mkdir()
        self._env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder / "home"),
            "BP_CACHE_DIR": str(cache_folder()),
            "PYTHONPATH": str(Path(__file__).parent / "on_hosts"),
            "SLURM_CONF": str(folder / "slurm.conf"),
        }
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        commands = {"postgres": munge, CONTROLLER: ["slurmctld", "-D"]} | dict.fromkeys(NODES, ("slurmd", "-D"))
        self._running = {}
        for host, command in commands.items():
            with (folder / f"{host}.log").open("w") as log:
                self._running[host] = test_hosts.start(host, command, env=self._env, stdout=log, stderr=log)
            wait_for((folder / "munge.socket").exists)
        wait_for(lambda: "Running as primary" in (folder / f"{CONTROLLER}.log").read_text())
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%D %T", check=False) == "2 idle", 30)

    def run(self, *command, host=CONTROLLER, check=True):
        in_the_project = ["env", f"--chdir={self.project}", *map(str, command)]
        done = self._hosts.beside(self._running[host], in_the_project, env=self._env)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--job={job}", "--format=%T")

    def processes(self):
        """The command lines of those on the nodes."""
        return [line for host in NODES for line in self.run("ps", "-eww", "-o", "args", host=host).splitlines()]


@contextmanager
def slurm():
    with tempfile.TemporaryDirectory(prefix="bp-slurm-", ignore_cleanup_errors=True) as name:
        (folder := Path(name)).chmod(0o755)
        test_hosts = hosts.Hosts(folder, {})
        try:
            yield Slurm(folder, test_hosts)
        finally:
            test_hosts.close()
            if sys.exc_info()[0]:
                subprocess.run(["tail", "-n", "20", *folder.glob("*.log"), *folder.glob("project/*.out")], check=False)
