"""Starts bp's commands and senders by forking one process that has their libraries loaded, which saves seconds on each.

They are still processes of their own, with their own folder, environment and streams. Tests that watch a command's
sender, or that change what a library reads as it loads, use `subprocess` instead.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from bp_pipelines.tracking import tracker

_ADDRESS = "BP_TEST_FORK_SERVER"
_LOADED = [
    *("bp.engines.compiled.engine", "bp_pipelines.commands", "bp_pipelines.jobs.driver", "optuna", "scipy.stats"),
    *("bp_pipelines.reporting.pictures", "bp_pipelines.reporting.model_pictures", "bp_pipelines.tracking.catalog"),
    *("bp_pipelines.tracking.sender", "bp_pipelines.tracking.models", "mlflow.store.tracking.sqlalchemy_store"),
]


class Forked:
    """As much of `subprocess.Popen` as `python -P -m MODULE ...` and `python -P SCRIPT ...` need here."""

    def __init__(
        self, args, env, stdin=None, stdout=None, stderr=None, cwd=".", start_new_session=False, bufsize=0, text=False
    ):
        self.args, self.returncode, self._server = args, None, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        reading, writing = os.pipe()
        self.stdin = os.fdopen(writing, "wb", bufsize)
        (self.stdout, output), (self.stderr, errors) = _ends(stdout, text), _ends(stderr, text)
        request = {"args": args[2:], "env": dict(env), "cwd": str(Path(cwd).absolute()), "alone": start_new_session}
        self._server.connect(os.environ[_ADDRESS])
        socket.send_fds(self._server, [json.dumps(request).encode()], [reading, output, errors])
        for stream in (reading, output, errors):
            os.close(stream)
        if stdin != subprocess.PIPE:
            self.stdin.close()
        self.pid = int(self._server.recv(32))

    def communicate(self, timeout=None):
        with self.stdout, self.stderr, ThreadPoolExecutor(2) as pool:
            reads = [pool.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
            return tuple(read.result() for read in reads)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._server], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._server:
                self.returncode = int(self._server.recv(32))
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _ends(output, text):
    """The file that we read an output from, if any, and the descriptor that the process writes it to."""
    if output == subprocess.PIPE:
        reading, writing = os.pipe()
        return os.fdopen(reading, "r" if text else "rb"), writing
    return None, os.dup(output.fileno()) if hasattr(output, "fileno") else os.open(os.devnull, os.O_WRONLY)


def can_fork(env):
    """Whether there is a server, and these variables take effect although its libraries are loaded."""
    has_another_bp = "PYTHONPATH" in env and Path(env["PYTHONPATH"], "bp").exists()
    are_read_late = all(name.startswith(("RAY_", "MLFLOW_", "PYTHONPATH")) for name in env)
    return _ADDRESS in os.environ and are_read_late and not has_another_bp


def _fork_senders():
    tracker.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": Forked})


@contextmanager
def serving():
    """From then on, this process has its senders forked. A server is started unless a parent process has one."""
    _fork_senders()
    if _ADDRESS in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory(prefix="bp-", dir="/tmp") as folder:
        os.environ[_ADDRESS] = f"{folder}/socket"
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(os.environ[_ADDRESS])
            listener.listen()
            command = [sys.executable, "-P", __file__, str(listener.fileno())]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        with server:  # it ends when its standard input closes
            yield


def _follow_python_path():
    """As Python does when it starts."""
    folders = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each and each not in sys.path]
    sys.path[:0] = folders
    if any(Path(each, "sitecustomize.py").exists() for each in folders):
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")


def _become(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # The server's own objects remember whether their files can seek.
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    if request["alone"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    status = 0
    try:
        _follow_python_path()
        is_module = request["args"][0] == "-m"
        sys.argv = request["args"][1:] if is_module else request["args"]
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)


def _attend_to(client):
    """Tells the client its process's id, and later its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    message, streams, *_ = socket.recv_fds(client, 1 << 20, 3)
    if not (child := os.fork()):
        client.close()
        _become(json.loads(message), streams)
    for stream in streams:
        os.close(stream)
    with suppress(OSError):
        client.send(b"%d" % child)
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def _warm_up():
    """Does once what the libraries do at their first use in each process. None of it starts a thread."""
    for name in _LOADED:
        importlib.import_module(name)
    from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches

    from bp_pipelines.config.request import Request, build_space
    from bp_pipelines.reporting import pictures
    from bp_pipelines.version import build

    build()
    build_space(Request(["seed=1,2", "model.hidden=[4]", "optimizer.lr=0.1"]), sweeping=True)
    pictures.importances({"seed": 1.0})
    importlib.import_module("sqlalchemy.orm").configure_mappers()
    warn_dependency_requirement_mismatches(["numpy"])  # which lists every installed package


def _serve(listener):
    gc.set_threshold(200_000)
    _warm_up()
    gc.freeze()  # else a collection in a child writes to every page, and so copies it
    _fork_senders()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                _attend_to(client)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
