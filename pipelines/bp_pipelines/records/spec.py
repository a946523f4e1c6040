"""What a job is to do, and all that is needed to go on with it. None of it holds a password."""

import getpass
import math
import platform
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Literal

from pydantic import Field

from bp.formulas import Formula
from bp_pipelines.config.default_space import SMALL_SEARCH
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.config.overrides import escaped
from bp_pipelines.config.schema import Cluster, RunConfig, Section, Sweep, Tracking
from bp_pipelines.config.space import Space
from bp_pipelines.errors import InputError
from bp_pipelines.records.history import History
from bp_pipelines.storage import Json
from bp_pipelines.version import build

Kind = Literal["run", "sweep"]
_LARGE_SEARCH = 1000
_LEAST_LAG, _LAG_SHARE = 0.4, 0.3  # of the trials beyond a small search's, and of those so far
_GLIMPSED = 0.6
SMALL_TABLE_RUNGS = 2000, (0.6,)


class Lag(Section):
    """How many of the settings before a wave are left out when it is proposed, so that it need not wait for them."""

    least: int = 0
    share: float = 0.0  # of those settings
    # A trial with folds then counts with its score at the first rung, so a wave need not wait for its later ones.
    to_first_rung: bool = False
    # The oldest share of the lag, whose trials with folds are waited for up to their first rung, and count from there.
    glimpsed: float = 0.0

    @staticmethod
    def of(sweep: Sweep) -> "Lag":
        if sweep.lag != "auto":
            return Lag(least=sweep.lag)
        trials = 0 if sweep.minutes else int(sweep.trials)  # with a time budget, nobody knows how many there will be
        has_long_chains = sweep.method == "tpe" and sweep.halving is True and len(sweep.rungs) > 1
        least = int(_LEAST_LAG * max(0, trials - SMALL_SEARCH))
        to_first_rung, glimpsed = has_long_chains and trials >= _LARGE_SEARCH, _GLIMPSED * (sweep.method == "local")
        return Lag(least=least, share=_LAG_SHARE, to_first_rung=to_first_rung, glimpsed=glimpsed)

    def waves(self, wave: int, size: int) -> int:
        return min(wave, max(math.ceil(self.least / size), int(self.share * wave)))

    def unseen_waves(self, wave: int, size: int) -> int:
        """Those of the lag that are not even glimpsed."""
        whole = max(math.ceil(self.least / size), int(self.share * wave))
        return min(wave, int(whole * (1 - self.glimpsed)))


class Spec(Section):
    kind: Kind
    space: Space
    sweep: Sweep
    defaults: Defaults
    command: list[str] = Field(default_factory=list)  # what the command that trains one trial alone starts with
    sweep_command: list[str] = Field(default_factory=list)  # as it was typed, without the cluster and the store
    provenance: dict[str, str]
    moved: dict[str, str] = Field(default_factory=dict)  # data files' paths, from what they were to what they are
    lag: Lag
    spares_first_setting: bool  # from pruning, so that a search soon has a model
    races: bool = False  # whether its trials go on from their rung by their use to the ensemble, and start out cheap
    # A table with folds and fewer rows than this has these rungs instead, since its first fold would mislead.
    small_table_rungs: tuple[int, tuple[float, ...]] = (0, ())
    formulas: tuple[Formula, ...] = ()  # as they were stored with the one run that this repeats

    @staticmethod
    def of_one_run(config: RunConfig, defaults: Defaults, provenance: dict[str, str]) -> "Spec":
        return Spec(
            kind="run",
            space=Space(bases={"[]": escaped(config.model_dump(mode="json"))}, folder="/"),
            sweep=Sweep(method="grid", halving=False),
            defaults=defaults,
            provenance=provenance,
            lag=Lag(),
            spares_first_setting=False,
        )

    @property
    def is_sweep(self) -> bool:
        return self.kind == "sweep"

    @property
    def asked(self) -> tuple[object, ...]:
        """What tells one command's work from another's. A default space is fitted to its table once that is read."""
        space = self.space
        bases = [
            {name: each for name, each in base.items() if name in RunConfig.model_fields}
            for base in space.bases.values()
        ]
        search = self.sweep.model_dump(exclude={"trials", "minutes"})
        return bases, () if space.is_default else space.axes, space.seeds, search

    @property
    def varied_keys(self) -> list[str]:
        keys = [axis.key for axis in self.space.axes]
        return [*keys, "seed"] if self.space.seeds or self.sweep.repeats > 1 else keys

    def rungs(self, folds: int, rows: int, rolls: bool) -> tuple[float, ...]:
        """The first of a race's rolling folds would mislead too: it is the earliest period."""
        fewest_rows, later_rungs = self.small_table_rungs
        misleads = folds > 1 and (rows < fewest_rows or (rolls and self.races))
        return () if not self.sweep.halving else later_rungs if misleads else self.sweep.rungs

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


@dataclass(frozen=True)
class _Told:
    events: list[Json]

    @cached_property
    def history(self) -> History:
        return History(self.events)


@dataclass(frozen=True)
class Record(_Told):
    """A finished job, from which it can be shown, reproduced and extended. A sweep's is its sweep.json."""

    spec: Spec
    outline: Outline

    def configs(self) -> dict[int, RunConfig]:
        """Of the trials that ended, as they were settled."""
        if not self.spec.is_sweep:
            return {0: self.spec.space.config({})}
        return {number: self.history.started[number].config for number in sorted(self.history.results)}


@dataclass(frozen=True)
class Past(_Told):
    """The finished job whose decisions a new one replays, to reproduce it or to go on from it."""

    run_id: str
    extends: bool
    jobs: list[str]  # the names of the jobs that made its runs: the first, and each that extended it


class Header(Section):
    """The content of job.json."""

    created: float
    spec: Spec
    cluster: Cluster
    tracking: Tracking  # with *** in place of a password
    outline: Outline | None = None
    past: Past | None = None

    @property
    def extends(self) -> bool:
        return self.past is not None and self.past.extends

    @property
    def reproduces(self) -> str | None:
        """The id of that run."""
        return self.past.run_id if self.past and not self.past.extends else None

    @property
    def trials(self) -> int:
        """That it is to have. `bp resume` may have changed a search's."""
        sweep = self.spec.sweep
        return self.outline.trials if self.outline and sweep.method == "grid" else int(sweep.trials) * sweep.repeats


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
