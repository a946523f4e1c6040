"""What a job is to do, and all that is needed to go on with it. None of it holds a password."""

import getpass
import math
import platform
import subprocess
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Literal

from pydantic import Field

from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.schema import Cluster, RunConfig, Section, Sweep, Tracking
from bp_pipelines.config.space import Point, Space
from bp_pipelines.errors import InputError
from bp_pipelines.records.results import Cut, Share
from bp_pipelines.version import build

Kind = Literal["run", "sweep"]
_SMALL_SEARCH, _LARGE_SEARCH = 200, 1000
_LEAST_LAG, _LAG_SHARE = 0.4, 0.3  # of the trials beyond a small search's, and of those so far


class Original(Section):
    """The job that a reproduction repeats."""

    run_id: str
    version: str
    best: int | None
    fingerprints: list[list[Any]]
    configs: dict[int, RunConfig] = Field(default_factory=dict)  # as they were settled, by trial number
    waves: list[list[Point]] = Field(default_factory=list)
    cuts: list[Cut] = Field(default_factory=list)
    ensemble: list[Share] = Field(default_factory=list)
    completed: list[int] = Field(default_factory=list)  # the trials that were refitted, or scored on unseen ids
    pruned_at: int | None = None  # the folds, or without them the epochs, when one pruned trial is repeated alone


class Earlier(Section):
    """What a search that is being extended had done when it finished."""

    waves: int = 0
    trials: int = 0  # the numbers that those waves used up
    best: int | None = None
    cancelled: list[int] = Field(default_factory=list)
    best_varied: dict[str, Any] = Field(default_factory=dict)
    pruned_at: dict[int, int] = Field(default_factory=dict)  # the rung, by each setting's first trial
    points: list[list[Point]] = Field(default_factory=list)  # these two are in the journal too, which may lose them
    cuts: list[Cut] = Field(default_factory=list)


class Lag(Section):
    """How many of the settings before a wave are left out when it is proposed, so that it need not wait for them."""

    least: int = 0
    share: float = 0.0  # of those settings
    # A trial with folds then counts with its score at the first rung, so a wave need not wait for its later ones.
    to_first_rung: bool = False

    @staticmethod
    def of(sweep: Sweep) -> "Lag":
        if sweep.lag != "auto":
            return Lag(least=sweep.lag)
        trials = 0 if sweep.minutes else int(sweep.trials)  # with a time budget, nobody knows how many there will be
        has_long_chains = sweep.method == "tpe" and sweep.halving is True and len(sweep.rungs) > 1
        least = int(_LEAST_LAG * max(0, trials - _SMALL_SEARCH))
        return Lag(least=least, share=_LAG_SHARE, to_first_rung=has_long_chains and trials >= _LARGE_SEARCH)

    def waves(self, wave: int, size: int) -> int:
        return min(wave, max(math.ceil(self.least / size), int(self.share * wave)))


class Spec(Section):
    kind: Kind
    space: Space
    sweep: Sweep
    defaults: Defaults
    command: list[str] = Field(default_factory=list)  # what the command that trains one trial alone starts with
    provenance: dict[str, str]
    original: Original | None = None
    moved: dict[str, str] = Field(default_factory=dict)  # data files' paths, from what they were to what they are
    earlier: Earlier = Earlier()
    lag: Lag = Lag()
    spares_first_setting: bool = False  # from pruning, so that a search with a time budget soon has a model

    @property
    def varied_keys(self) -> list[str]:
        keys = [axis.key for axis in self.space.axes]
        return [*keys, "seed"] if self.space.seeds or self.sweep.repeats > 1 else keys

    def with_budget(self, given: Sweep) -> "Spec":
        """With the `trials` and `minutes` that were set in `given`."""
        changes = {key: getattr(given, key) for key in given.model_fields_set & {"trials", "minutes"}}
        if "trials" in changes and self.sweep.method == "grid":
            raise InputError("a grid runs every point, so sweep.trials does not apply: only a search can be extended")
        if changes.get("trials") == "auto":
            raise InputError("sweep.trials needs a number here")
        return self.model_copy(update={"sweep": self.sweep.model_copy(update=changes)})


class Outline(Section):
    """What is known once the data has been read and the space has been checked."""

    data_name: str
    trials: int
    inputs: dict[str, str]  # the SHA-256 of each of the user's data files, by its path
    starting_weights: dict[str, int] = Field(default_factory=dict)  # the checksums of the job's own copies


class Header(Section):
    """The content of job.json."""

    created: float
    spec: Spec
    cluster: Cluster
    tracking: Tracking  # with *** in place of a password
    outline: Outline | None = None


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
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], stderr=subprocess.DEVNULL, text=True)
        facts["git_commit"] = commit.strip()
    return facts
