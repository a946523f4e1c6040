"""Starts bp's commands and senders by forking one process that has their libraries loaded, which saves seconds on each.

They are still processes of their own, with their own folder, environment and streams. Tests that watch a command's
descendants, or that change what Python reads as it starts, use `subprocess` instead.
"""

import atexit
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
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
    """As much of `subprocess.Popen` as `python -P -m MODULE ...` needs here. Output goes to the given files."""

    def __init__(self, args, env, stdin=None, stdout=None, stderr=None, cwd=".", start_new_session=False, bufsize=0):
        self.args, self.returncode, self._server = args, None, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        reading, writing = os.pipe()
        self.stdin = os.fdopen(writing, "wb", bufsize)
        request = {"args": args[3:], "env": dict(env), "cwd": str(Path(cwd).absolute()), "alone": start_new_session}
        self._server.connect(os.environ[_ADDRESS])
        with Path(os.devnull).open("w") as nowhere:
            outputs = [(each if hasattr(each, "fileno") else nowhere).fileno() for each in (stdout, stderr)]
            socket.send_fds(self._server, [json.dumps(request).encode()], [reading, *outputs])
        os.close(reading)
        if stdin != subprocess.PIPE:
            self.stdin.close()
        self.pid = int(self._server.recv(32))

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

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def has_server():
    return _ADDRESS in os.environ


def _fork_senders():
    tracker.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": Forked})


def start_server():
    """From then on, this process and those that the server starts have their senders forked. It ends with this one."""
    folder = tempfile.mkdtemp(prefix="bp-", dir="/tmp")
    atexit.register(shutil.rmtree, folder)
    os.environ[_ADDRESS] = f"{folder}/socket"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(os.environ[_ADDRESS])
        listener.listen()
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    _fork_senders()
    return server


def _become(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if request["alone"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["args"]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")  # both programs end by os._exit
    except SystemExit as ending:
        sys.stdout.flush()
        os._exit(ending.code or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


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


def _serve(listener):
    for name in _LOADED:
        importlib.import_module(name)
    _fork_senders()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if not os.fork():
                listener.close()
                _attend_to(client)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
