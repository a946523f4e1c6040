"""A job's folder under outputs/, and its journal.

Each journal entry concerns one MLflow run: `trial` is a trial's number, or null for a sweep's parent. The sender
reads the fields `name`, `params`, `tags`, `curve`, `metrics`, `files`, `model`, `model_of` and `status`. The rest
(`result`, `paused`, ...) is the driver's own memory, from which an interrupted job carries on.
"""

import getpass
import hashlib
import platform
import secrets
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from bp.training import Scores
from bp.version import build
from bp_pipelines.config.schema import Config, Section, Sweep
from bp_pipelines.errors import InputError, redact
from bp_pipelines.jobs.journal import Reader, Writer
from bp_pipelines.jobs.results import RunResult
from bp_pipelines.search.space import Point, Space
from bp_pipelines.storage import Json, read_json, write_json
from bp_pipelines.tracking.location import is_new_store

OUTPUTS = Path("outputs")


class Busy(Exception):
    """Another process is driving this job."""


class Original(Section):
    """What a reproduction is compared with."""

    run_id: str
    version: str
    best: int | None
    fingerprints: list[list[Any]]


class Spec(Section):
    """What a job is to do. It holds no password."""

    kind: str  # run or sweep
    space: Space
    sweep: Sweep
    command: list[str] = Field(default_factory=list)
    provenance: dict[str, str]
    # The rest is for a reproduction.
    original: Original | None = None
    waves: list[list[Point]] | None = None
    moved: dict[str, str] = Field(default_factory=dict)
    stop_at: int | None = None


def start_file(path: str) -> str:
    """The name of a job's own copy of given starting weights."""
    return f"{hashlib.sha256(path.encode()).hexdigest()[:16]}.safetensors"


def provenance() -> dict[str, str]:
    facts = {
        "bp": build(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    facts |= {name: version(name) for name in ("numpy", "numba", "pandas", "optuna", "ray", "mlflow")}
    with suppress(KeyError, OSError):  # a container's user may have no name
        facts["user"] = getpass.getuser()
    with suppress(OSError, subprocess.CalledProcessError):
        facts["git_commit"] = subprocess.check_output(
            ["git", "rev-parse", "HEAD"], stderr=subprocess.DEVNULL, text=True
        ).strip()
    return facts


@dataclass(slots=True)
class Record:
    """What the journal says about one trial."""

    epochs: int = 0  # curve points written
    paused: dict[int, Scores] = field(default_factory=dict)  # the kept scores at each rung
    hosts: list[str] = field(default_factory=list)  # these two as of the last rung
    platform: str | None = None
    result: RunResult | None = None


def _settings(config: Config) -> Json:
    tracking = config.tracking.model_dump() | {"uri": redact(config.tracking.uri)}
    return {"tracking": tracking, "cluster": config.cluster.model_dump()}


class Job:
    def __init__(self, folder: Path, header: Json | None = None) -> None:
        """Opens a job, or with a header makes one. Only one process at a time may hold it."""
        self.folder, self.is_new = folder.absolute(), header is not None
        self._lock = FileLock(self.folder / "driver.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise Busy from None
        if header:
            write_json(self.folder / "job.json", header)
        for cut_short in self.folder.rglob(".*.partial"):
            cut_short.unlink()
        self.header = read_json(self.folder / "job.json")
        self.spec = Spec.model_validate(self.header["spec"])
        self.records: dict[int, Record] = {}
        self.waves: dict[int, list[Point]] = {}
        self.begun = False
        self.crown: Json = {}
        self.conclusion: Json = {}
        for entry in Reader(self.folder / "journal.jsonl").new():
            self._remember(entry)
        self.journal = Writer(self.folder / "journal.jsonl")

    @staticmethod
    def create(spec: Spec, config: Config) -> "Job":
        is_new_store(config.tracking.uri)  # which refuses a place that cannot hold one
        folder = OUTPUTS / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        header = {"created": time.time(), "spec": spec.model_dump(mode="json"), "inputs": {}} | _settings(config)
        try:
            folder.mkdir(parents=True)
            return Job(folder, header)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise InputError(f"cannot write to {OUTPUTS.absolute()}: {error.strerror}") from None

    @property
    def inputs(self) -> dict[str, str]:
        return dict(self.header["inputs"])

    def record_inputs(self, inputs: dict[str, str]) -> None:
        self._amend({"inputs": inputs})

    def remember_settings(self, config: Config) -> None:
        self._amend(_settings(config))

    def _amend(self, changes: Json) -> None:
        self.header |= changes
        write_json(self.folder / "job.json", self.header)

    @property
    def root(self) -> int | None:
        """The journal's key for the run that stands for the whole job."""
        return None if self.spec.kind == "sweep" else 0

    def log(self, trial: int | None, **fields: Any) -> None:
        entry = {"trial": trial, "time": time.time_ns() // 1_000_000, **fields}
        self.journal.append(entry)
        self._remember(entry)

    def _remember(self, entry: Json) -> None:
        self.begun = True
        self.conclusion = entry.get("conclusion", self.conclusion)
        self.crown = entry.get("crown", self.crown)
        if "wave" in entry:
            self.waves[entry["wave"]] = entry["points"]
        if entry["trial"] is None:
            return
        record = self.records.setdefault(entry["trial"], Record())
        if "curve" in entry:
            record.epochs = entry["first_epoch"] + len(entry["curve"]) - 1
        if "paused" in entry:
            record.paused[entry["rung"]] = entry["paused"]
            record.hosts, record.platform = entry["hosts"], entry["platform"]
        if "result" in entry:
            record.result = RunResult(**entry["result"])

    def curves(self, trials: Collection[int]) -> dict[int, list[Scores]]:
        curves: dict[int, list[Scores]] = defaultdict(list)
        for entry in Reader(self.folder / "journal.jsonl").new():
            if entry["trial"] in trials:
                curves[entry["trial"]] += entry.get("curve", [])
        return curves

    def close(self) -> None:
        self.journal.close()
        self._lock.release()

    def remove(self) -> None:
        (self.folder / "job.json").unlink()  # first, so that a half-removed folder is no job
        shutil.rmtree(self.folder, ignore_errors=True)
