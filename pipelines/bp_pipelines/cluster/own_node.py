"""A Ray node that belongs to one command, as a process of its own.

    python -m bp_pipelines.cluster.own_node head CPUS GPUS    a cluster of its own
    python -m bp_pipelines.cluster.own_node guest ADDRESS     a node without resources in somebody's cluster
    python -m bp_pipelines.cluster.own_node allocated ADDRESS a node with what Slurm has given the job on this host

It prints `ready ADDRESS` or `failed REASON`, and lives until its standard input closes. So Ray ends with the driver
however the driver ends, and the environment that keeps Ray from calling out never touches the user's own process.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from bp.cache import cache_folder
from bp_pipelines import machine
from bp_pipelines.cluster import ray_internals

_STORE_SHARE, _SMALLEST_STORE = 0.3, 80 << 20


def _end_with_the_driver(folder: Path) -> None:
    sys.stdin.read()
    # Every process is suspended before any is killed, so that none can start a new one that the list would miss.
    stopped: set[psutil.Process] = set()
    while running := set(psutil.Process().children(recursive=True)) - stopped:
        stopped |= running
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _object_store() -> int | None:
    """Ray's usual share. It would take that of the whole host where Slurm does not enforce an allocation."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    return max(_SMALLEST_STORE, int(min(_STORE_SHARE * machine.memory(), 0.9 * shutil.disk_usage("/dev/shm").free)))


def _head(folder: Path, cpus: str, gpus: str) -> str:
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray asks cloud metadata addresses who hosts it
    os.environ.setdefault("CUPY_CACHE_DIR", str(Path.home() / ".cupy" / "kernel_cache"))
    os.environ["BP_CACHE_DIR"] = str(cache_folder())
    os.environ["HOME"] = str(folder)
    return ray_internals.start_lean_head(folder, int(cpus), int(gpus), machine.memory(), _object_store())


def _guest(folder: Path, address: str) -> str:
    return _join(folder, address, ["--num-cpus=0", "--num-gpus=0"])


def _allocated(folder: Path, address: str) -> str:
    """Its ports are any that are free, since other jobs may share the host."""
    store = _object_store() or 0
    options = [f"--num-cpus={machine.cores()}", f"--num-gpus={os.environ.get('SLURM_GPUS_ON_NODE', 0)}"]
    options += [f"--memory={machine.memory() - store}", f"--object-store-memory={store}"]
    ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    return _join(folder, address, [*options, *ports])


def _join(folder: Path, address: str, options: list[str]) -> str:
    log = folder / "start.log"
    with log.open("w") as file:
        command = [*ray_internals.START_COMMAND, f"--address={address}", *options, f"--temp-dir={folder}", "--block"]
        node = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    while "Ray runtime started" not in log.read_text():
        if node.poll() is not None:
            raise RuntimeError(" ".join(log.read_text().split())[-400:])
        time.sleep(0.05)
    return address


def main() -> None:
    # Ray puts sockets in this folder, and a socket's path must be short.
    folder = Path(tempfile.mkdtemp(prefix="bp-", dir=None if len(tempfile.gettempdir()) < 24 else "/tmp"))
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm sends it to every process, and this one has to clean up
    watcher = threading.Thread(target=_end_with_the_driver, args=[folder])
    watcher.start()
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        try:
            role, *arguments = sys.argv[1:]
            roles: dict[str, Callable[..., str]] = {"head": _head, "guest": _guest, "allocated": _allocated}
            print("ready", roles[role](folder, *arguments), file=answer)
        except Exception as error:
            print("failed", repr(error), file=answer)
    watcher.join()


if __name__ == "__main__":
    main()
