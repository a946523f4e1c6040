"""Starting a private Ray, or joining somebody's cluster."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

from bp_pipelines.cluster.pool import Site
from bp_pipelines.cluster.sites import CrewShape
from bp_pipelines.errors import InputError, JobError, brief


@contextmanager
def _private_ray(shape: CrewShape) -> Iterator[str]:
    """Ray is told of as many CPUs as the job asks for, so a small machine is slow rather than stuck."""
    environment = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # else Ray listens on the LAN address
    }
    cpus = int(shape.workers * shape.threads * shape.most)
    command = [sys.executable, "-P", "-m", "bp_pipelines.cluster.head", str(cpus)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        patch.dict(os.environ, environment),
        subprocess.Popen(command, text=True, start_new_session=True, **pipes) as head,  # type: ignore[call-overload]
    ):
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        outcome, _, detail = head.stdout.readline().strip().partition(" ")
        if outcome != "ready":
            raise JobError(f"Ray did not start: {detail or 'its process ended'}")
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        try:
            with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):  # Ray may have been imported before
                yield detail
        finally:
            tokens.reset_cache()


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme or not parts.port:
            raise ValueError("write local, auto, or the head's HOST:PORT, such as head:6379")
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach Ray at cluster.address={address}: {error}") from None


@contextmanager
def _attached(address: str) -> Iterator[None]:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise InputError(f"cannot join Ray at cluster.address={address}: {brief(error)}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray installs its own
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def connect(address: str, shape: CrewShape, say: Callable[[str], None]) -> Iterator[Site]:
    with ExitStack() as stack:
        # A program that has called ray.init keeps its own connection.
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            if address == "local":
                say("starting Ray on this machine")
                address = stack.enter_context(_private_ray(shape))
            else:
                _check_reachable(address)
            stack.enter_context(_attached(address))
        from bp_pipelines.cluster.crews import RaySite

        yield RaySite(shape, say)
