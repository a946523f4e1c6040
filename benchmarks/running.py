"""Running the `bp` command as a user does, of this checkout or of an earlier commit."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import bp_pipelines  # noqa: F401  (for its switches, which keep Ray and MLflow from calling out)

Environment = Mapping[str, str]
BP = [sys.executable, "-P", "-m", "bp_pipelines"]


class Done(NamedTuple):
    printed: str
    seconds: float
    processor_seconds: float  # of the whole machine, since Ray's workers are not the command's children
    peak_gigabytes: float  # of its largest process

    @property
    def json(self) -> Any:
        return json.loads(self.printed)

    @property
    def microseconds_for_an_update(self) -> float:
        return float(1e6 * self.json["train_seconds"] / self.json["updates"])


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def run(folder: Path | str, *arguments: object, environment: Environment | None = None) -> Done:
    command, settings = [*BP, *map(str, arguments)], os.environ | dict(environment or {})
    started, before = time.perf_counter(), _busy_seconds()
    with (
        tempfile.TemporaryFile("w+") as said,
        subprocess.Popen(command, cwd=folder, env=settings, stdout=subprocess.PIPE, stderr=said, text=True) as process,
    ):
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        said.seek(0)
        assert status == 0, said.read()
    return Done(printed, time.perf_counter() - started, _busy_seconds() - before, usage.ru_maxrss / 1e6)


@contextmanager
def earlier(commit: str) -> Iterator[Environment]:
    """Yields the environment in which `run` takes that commit's code, which has been compiled by then."""
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", code], check=True)
        environment = {"PYTHONPATH": f"{code}:{code}/pipelines"}
        run(folder, "train", "train.epochs=1", environment=environment)
        yield environment


def megabytes_under(folder: Path | str) -> float:
    """A file with several names counts once, as it does on the disk."""
    files = (path.stat() for path in Path(folder).rglob("*") if path.is_file())
    return sum({each.st_ino: each.st_size for each in files}.values()) / 1e6
