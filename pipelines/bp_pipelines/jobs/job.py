"""A job's folder under outputs/, and its journal.

Each journal entry concerns one MLflow run: `trial` is a trial's number, or null for a sweep's parent. The sender
reads the fields `name`, `params`, `tags`, `curve`, `metrics`, `files`, `model`, `model_of` and `status`. The rest
(`result`, `paused`, ...) is the driver's own memory, from which an interrupted job carries on.
"""

import getpass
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

from filelock import FileLock

from bp.training import Scores
from bp.version import build
from bp_pipelines.config.schema import Config, Section, Sweep
from bp_pipelines.errors import InputError, redact
from bp_pipelines.jobs.journal import Reader, Writer
from bp_pipelines.jobs.results import RunResult
from bp_pipelines.search.space import Space
from bp_pipelines.storage import Json, read_json, write_json

OUTPUTS = Path("outputs")


class Spec(Section):
    """What a job is to do. It holds no password."""

    kind: str  # run or sweep
    space: Space
    sweep: Sweep
    provenance: dict[str, str]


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
    paused: dict[int, Scores] = field(default_factory=dict)  # the kept scores at each rung's epoch
    result: RunResult | None = None


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._lock = FileLock(self.folder / "driver.lock", thread_local=False)
        self._lock.acquire(timeout=0)
        header = read_json(self.folder / "job.json")
        self.spec = Spec.model_validate(header["spec"])
        self.records: dict[int, Record] = {}
        self.begun = False
        self.conclusion: Json | None = None
        for entry in Reader(self.folder / "journal.jsonl").new():
            self._remember(entry)
        self.journal = Writer(self.folder / "journal.jsonl")

    @staticmethod
    def create(spec: Spec, config: Config) -> "Job":
        folder = OUTPUTS / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        tracking = config.tracking.model_dump() | {"uri": redact(config.tracking.uri)}
        cluster = config.cluster.model_dump() | {"address": redact(config.cluster.address)}
        header = {"spec": spec.model_dump(mode="json"), "tracking": tracking, "cluster": cluster}
        try:
            write_json(folder / "job.json", header | {"created": time.time()})
        except OSError as error:
            raise InputError(f"cannot write to {OUTPUTS.absolute()}: {error.strerror}") from None
        return Job(folder)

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
        if entry["trial"] is None:
            return
        record = self.records.setdefault(entry["trial"], Record())
        if "curve" in entry:
            record.epochs = entry["first_epoch"] + len(entry["curve"]) - 1
        if "paused" in entry:
            record.paused[entry["epoch"]] = entry["paused"]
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
        shutil.rmtree(self.folder)
