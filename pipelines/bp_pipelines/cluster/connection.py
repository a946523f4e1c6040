"""Starting a private Ray, or joining somebody's cluster. Ray is imported late, while its node starts."""

import logging
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from urllib.parse import urlsplit

from bp_pipelines.cluster import ray_internals
from bp_pipelines.cluster.demand import GroupShape, local_gpus
from bp_pipelines.environment import environment
from bp_pipelines.errors import InputError, JobError, brief


@contextmanager
def _own_node(*arguments: object) -> Iterator[str]:
    command = [sys.executable, "-P", "-m", "bp_pipelines.cluster.own_node", *map(str, arguments)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as node:
        import_module("bp_pipelines.cluster.on_ray")  # it takes a while, and the node is starting meanwhile
        assert node.stdout
        outcome, _, detail = node.stdout.readline().strip().partition(" ")
        if outcome != "ready":
            raise JobError(f"Ray did not start: {detail or 'its process ended'}")
        yield detail


@contextmanager
def _private_ray(shape: GroupShape) -> Iterator[str]:
    """Ray is told of as many CPUs as the job asks for, so a small machine is slow rather than stuck."""
    settings = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray listens on the LAN address
    }
    cpus, gpus = int(shape.workers * shape.threads * shape.most), local_gpus() if shape.gpus else 0
    with environment(**settings), _own_node("head", cpus, gpus) as address, ray_internals.private_cluster_settings():
        yield address


def _has_node_here(address: str) -> bool:
    """A driver can only attach to a node on its own machine. This also fails fast, where Ray tries for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme or not parts.port:
            raise ValueError("write local, auto, or the head's HOST:PORT, such as head:6379")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
        nodes = ray_internals.cluster_node_ids(address)
    except Exception as error:
        raise InputError(f"cannot reach Ray at cluster.address={address}: {brief(error)}") from None
    return bool(nodes & ray_internals.local_node_ids())


@contextmanager
def _attached(address: str) -> Iterator[None]:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    try:
        with environment(RAY_ADDRESS=address):  # which would otherwise win over the argument
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise InputError(f"cannot join Ray at cluster.address={address}: {brief(error)}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray installs its own
    try:
        with ray_internals.without_worker_errors():
            yield
    finally:
        ray.shutdown()


@contextmanager
def connect(address: str, shape: GroupShape, say: Callable[[str], None]) -> Iterator[bool]:
    """Yields whether the cluster is a private one, started for this job."""
    with ExitStack() as stack:
        # A program that has called ray.init keeps its own connection.
        attached = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        private = address == "local" and not attached
        if private:
            say("starting Ray on this machine")
            address = stack.enter_context(_private_ray(shape))
        elif not attached and address != "auto" and not _has_node_here(address):
            say(f"joining the cluster at {address}")
            stack.enter_context(_own_node("guest", address))
        if not attached:
            stack.enter_context(_attached(address))
        yield private
