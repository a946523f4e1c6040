"""Real servers on loopback."""

import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from tests.project import family, free_port, wait_for

OLDER_MLFLOW = os.environ.get("BP_OLDER_MLFLOW")  # the Python of an environment that has MLflow 2


@contextmanager
def _served(folder, command, page, env):
    """Yields its address."""
    port, log = free_port(), folder / f"{command[2]}.log"
    address = f"http://127.0.0.1:{port}"
    with log.open("w") as file:
        process = subprocess.Popen(
            [*command, "--port", str(port)], cwd=folder, env=os.environ | env, stdout=file, stderr=file
        )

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
    command = [python, "-m", "mlflow", "server", "--backend-store-uri", store, "--workers", str(workers), *options]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_SERVER_ALLOWED_HOSTS": "127.0.0.1:*"}
    return _served(folder, command, "health", settings | env)


def s3_server(folder):
    return _served(folder, [sys.executable, "-m", "moto.server", "--host", "127.0.0.1"], "moto-api/", {})
