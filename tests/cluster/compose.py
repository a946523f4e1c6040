"""docker-compose.yml without Docker: each service's own command, environment and health check, on a test host."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bp.cache import cache_folder
from tests.cluster import hosts
from tests.postgres import PROGRAMS as POSTGRES
from tests.project import Project, wait_for

REPOSITORY = Path(__file__).parents[2]
# What the postgres image's entry point does on an empty volume.
_POSTGRES_ENTRY = """
initdb --no-sync --auth-host=scram-sha-256 -U "$POSTGRES_USER" --pwfile=<(echo "$POSTGRES_PASSWORD") &&
echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf" &&
echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres &&
exec postgres -c listen_addresses='*' -c unix_socket_directories=
"""
_LIST_NODES = "import ray; ray.init(); print(*(node['NodeManagerHostname'] for node in ray.nodes() if node['Alive']))"


def missing():
    if not (POSTGRES and shutil.which("docker-compose")):
        return "needs docker-compose and PostgreSQL (.ci/run installs them)"
    return hosts.missing()


def configuration(folder, **variables):
    """The file as Compose itself reads it, with the .env that the Makefile generates."""
    subprocess.run(["make", "--silent", "-C", folder, "-f", REPOSITORY / "Makefile", ".env"], check=True)
    shutil.copy(REPOSITORY / "docker-compose.yml", folder)
    command = ["docker-compose", "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"PATH": os.environ["PATH"]} | variables))


class Stack:
    def __init__(self, **variables):
        self.folder = Path(tempfile.mkdtemp(prefix="bp-stack-"))
        self.folder.chmod(0o755)
        self.services = configuration(self.folder, **variables)["services"]
        self.data = self.folder / "data"
        (self.folder / "home").mkdir()
        (self.folder / "home/ray_bootstrap_config.yaml").write_text("{}")  # as the Dockerfile does
        aliases = {"ray-head": self.services["ray-head"]["networks"]["cluster"]["aliases"]}
        self.hosts, self.running = hosts.Hosts(self.folder, aliases), {}
        self._first_on_path = {}

    def environment(self, service, first_on_path=None):
        paths = [first_on_path, Path(__file__).parent / "on_hosts"]
        return {
            "PATH": f"{Path(sys.executable).parent}:{POSTGRES}:{os.environ['PATH']}",
            "HOME": str(self.folder / "home"),
            "BP_CACHE_DIR": str(cache_folder()),
            "PYTHONPATH": ":".join(str(path) for path in paths if path),
            "PGDATA": str(self.folder / "database"),
        } | self.services[service]["environment"]

    def command(self, service):
        parts = (self.services[service].get(name) or [] for name in ("entrypoint", "command"))
        return [word.replace("$$", "$") for part in parts for word in part]

    def start(self, service, host=None, first_on_path=None):
        host = host or service
        if service == "postgres":
            (self.folder / "database").mkdir()
            shutil.chown(self.folder / "database", "postgres")
            command = ["runuser", "-u", self.services[service]["user"], "--", "bash", "-c", _POSTGRES_ENTRY]
        else:
            command = [word.replace("=/artifacts", f"={self.folder}/artifacts") for word in self.command(service)]
        with (self.folder / f"{host}.log").open("w") as log:
            how = {
                "env": self.environment(service, first_on_path),
                "cwd": self.folder / "home",
                "shm_size": self.services[service].get("shm_size", "64m"),
                "stdout": log,
                "stderr": log,
            }
            self.running[host] = service, self.hosts.start(host, command, hidden=[self.data], **how)

    def start_worker(self, host, first_on_path=None):
        self._first_on_path[host] = first_on_path
        self.start("ray-worker", host, first_on_path)

    def on(self, host, *command):
        service, process = self.running[host]
        assert process.poll() is None, (self.folder / f"{host}.log").read_text()
        return self.hosts.beside(process, command, env=self.environment(service))

    def wait_until_healthy(self, *names):
        for host in names:
            check = self.services[self.running[host][0]]["healthcheck"]["test"][1:]
            wait_for(lambda: time.sleep(1) or self.on(host, *check).returncode == 0, 180)  # noqa: B023

    def wait_until_joined(self, *workers):
        """A worker can pass its health check and then give up, if its agents are slow to start on a busy machine.

        It is then started again, as its `restart` policy has Docker do.
        """

        def have_joined():
            for host in workers:
                if self.running[host][1].poll() is not None:
                    print(f"{host} has ended:", (self.folder / f"{host}.log").read_text())
                    self.start_worker(host, self._first_on_path[host])
            return set(workers) <= set(self.on("ray-head", "python", "-c", _LIST_NODES).stdout.split())

        wait_for(lambda: time.sleep(3) or have_joined(), 240)
        self.wait_until_healthy(*workers)

    def stop(self, host):
        _, process = self.running.pop(host)
        process.kill()
        process.wait()

    def up(self):
        self.start("postgres")
        self.start("ray-head")
        self.wait_until_healthy("postgres")
        self.start("mlflow")
        self.wait_until_healthy("ray-head", "mlflow")
        self.start_worker("worker-1")
        self.start_worker("worker-2")
        self.wait_until_joined("worker-1", "worker-2")

    def start_bp(self, *arguments, **env):
        """Like `docker compose run bp ...`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        how = {"env": self.environment("bp") | env, "cwd": self.data, "shm_size": self.services["bp"]["shm_size"]}
        return self.hosts.start("bp", [*self.command("bp"), *arguments], **how, **pipes)

    def bp(self, *arguments, **env):
        return json.loads(Project.finish(self.start_bp(*arguments, "--json", **env)).stdout)

    def down(self):
        self.hosts.close()
        shutil.rmtree(self.folder)
