"""Real servers on loopback."""

import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from tests.forking import Forked, can_fork
from tests.project import family, free_port, wait_for

OLDER_MLFLOW = os.environ.get("BP_OLDER_MLFLOW")  # the Python of an environment that has MLflow 2


@contextmanager
def _served(folder, command, page, env, start=subprocess.Popen):
    """Yields its address."""
    port, log = free_port(), folder / f"{command[3]}.log"
    address = f"http://127.0.0.1:{port}"
    with log.open("w") as file:
        process = start([*command, "--port", str(port)], cwd=folder, env=os.environ | env, stdout=file, stderr=file)

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(OSError):
            return urllib.request.urlopen(f"{address}/{page}")

    try:
        wait_for(is_up)
        yield address
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*family(process), process):
                each.kill()
        process.wait()


def mlflow_server(folder, store, *options, python=sys.executable, workers=1, **env):
    command = [python, "-P", "-m", "mlflow", "server", "--backend-store-uri", store, "--workers", str(workers)]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_SERVER_ALLOWED_HOSTS": "127.0.0.1:*"}
    start = Forked if python == sys.executable and can_fork(env) else subprocess.Popen
    return _served(folder, [*command, *options], "health", settings | env, start)


def s3_server(folder):
    return _served(folder, [sys.executable, "-P", "-m", "moto.server", "--host", "127.0.0.1"], "moto-api/", {})
