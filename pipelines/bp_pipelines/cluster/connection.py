"""Starting a Ray for one job, or joining somebody's cluster. Ray is imported late, while its node starts."""

import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from urllib.parse import urlsplit

from bp_pipelines.cluster import ray_internals
from bp_pipelines.cluster.demand import GroupShape, local_gpus
from bp_pipelines.cluster.ray_internals import LISTENS_ON_LAN, settings_read_again
from bp_pipelines.environment import environment
from bp_pipelines.errors import InputError, JobError, brief

# Each task gets all that the job has on its node, and outlives the others. Its input closes when the driver's end does.
_SRUN_OPTIONS = ["--ntasks-per-node=1", "--whole", "--overlap", "--mpi=none", "--export=ALL"]
_SRUN_OPTIONS += ["--input=all", "--wait=0", "--kill-on-bad-exit=0", "--no-kill", "--quiet", "--job-name=bp-ray"]


@contextmanager
def _own_nodes(*arguments: object, through: Sequence[str] = (), count: int = 1) -> Iterator[str]:
    """Yields their cluster's address. They may be started `through` another command."""
    command = [*through, sys.executable, "-P", "-m", "bp_pipelines.cluster.own_node", *map(str, arguments)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if through else subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as nodes:
        import_module("bp_pipelines.cluster.on_ray")  # it takes a while, and the nodes are starting meanwhile
        assert nodes.stdout
        for _ in range(count):
            outcome, _, detail = nodes.stdout.readline().strip().partition(" ")
            if outcome != "ready":
                raise JobError(f"Ray did not start: {detail or 'its process ended'}")
        yield detail


def _with_a_new_token(on_lan: bool) -> AbstractContextManager[None]:
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), LISTENS_ON_LAN: str(int(on_lan))}
    return environment(**settings)


@contextmanager
def _private_ray(shape: GroupShape) -> Iterator[str]:
    """Ray is told of as many CPUs as the job asks for, so a small machine is slow rather than stuck."""
    cpus, gpus = int(shape.workers * shape.threads * shape.most), local_gpus() if shape.gpus else 0
    with _with_a_new_token(on_lan=False), _own_nodes("head", cpus, gpus) as address, settings_read_again():
        yield address


@contextmanager
def _ray_on_slurm(say: Callable[[str], None]) -> Iterator[str]:
    """A head beside the driver, and one step of the job with a task on each of its nodes."""
    if not (count := int(os.environ.get("SLURM_JOB_NUM_NODES", 0))) or not shutil.which("srun"):
        raise InputError("cluster.address=slurm is for a command within a Slurm job: start it by sbatch or salloc")
    say(f"starting Ray on the {count} nodes of Slurm's job {os.environ.get('SLURM_JOB_ID')}")
    srun = ["srun", f"--nodes={count}", f"--ntasks={count}", *_SRUN_OPTIONS]
    with (
        _with_a_new_token(on_lan=True),
        _own_nodes("head", 0, 0) as address,
        _own_nodes("allocated", address, through=srun, count=count),
        settings_read_again(),
    ):
        yield address


@contextmanager
def _as_a_guest(address: str) -> Iterator[None]:
    with environment(**{LISTENS_ON_LAN: "1"}), _own_nodes("guest", address), settings_read_again():
        yield


def _has_node_here(address: str) -> bool:
    """A driver can only attach to a node on its own machine. This also fails fast, where Ray tries for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme or not parts.port:
            raise ValueError("write local, auto, slurm, or the head's HOST:PORT, such as head:6379")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
        nodes = ray_internals.cluster_node_ids(address)
    except Exception as error:
        raise InputError(f"cannot reach Ray at cluster.address={address}: {brief(error)}") from None
    return bool(nodes & ray_internals.local_node_ids())


@contextmanager
def _keeping_the_handler() -> Iterator[None]:
    """Ray installs its own for SIGTERM when it starts, and the system's when it ends."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _attached(address: str) -> Iterator[None]:
    import ray

    try:
        with _keeping_the_handler(), environment(RAY_ADDRESS=address):  # which would otherwise win over the argument
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise InputError(f"cannot join Ray at cluster.address={address}: {brief(error)}") from None
    try:
        with ray_internals.without_worker_errors():
            yield
    finally:
        with _keeping_the_handler():
            ray.shutdown()


@contextmanager
def connect(address: str, shape: GroupShape, say: Callable[[str], None]) -> Iterator[bool]:
    """Yields whether the cluster is a private one, started for this job."""
    with ExitStack() as stack:
        # A program that has called ray.init keeps its own connection.
        attached = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if attached and ray_internals.is_a_client():
            raise InputError(
                "Ray Client (ray://) cannot carry a job: give ray.init the head's HOST:PORT, or submit a job"
            )
        private = address == "local" and not attached
        if private:
            say("starting Ray on this machine")
            address = stack.enter_context(_private_ray(shape))
        elif not attached and address == "slurm":
            address = stack.enter_context(_ray_on_slurm(say))
        elif not attached and address != "auto" and not _has_node_here(address):
            say(f"joining the cluster at {address}")
            stack.enter_context(_as_a_guest(address))
        if not attached:
            stack.enter_context(_attached(address))
        yield private
