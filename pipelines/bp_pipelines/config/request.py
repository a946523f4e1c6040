"""From what was typed after `bp train` or `bp sweep` to a space."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep

from bp_pipelines.config.composition import Composer, check_key, filled_in, resolve, with_values
from bp_pipelines.config.default_space import default_space
from bp_pipelines.config.overrides import literal, parse, render
from bp_pipelines.config.schema import MAX_TRIALS, Config, RunConfig, Sweep, flatten, validate
from bp_pipelines.config.space import Axis, Point, Space
from bp_pipelines.errors import InputError, paths_explained
from bp_pipelines.storage import Json

_RUNGS_OF_THE_DEFAULT_SPACE = (0.4,)
_OUTSIDE_A_RUN = ("cluster", "tracking", "sweep")


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    data: str | None = None
    target: str | Sequence[str] | None = None
    config_dir: str | None = None
    config_name: str = "config"

    @property
    def targets(self) -> list[str]:
        return (
            []
            if self.target is None
            else [str(self.target)]
            if isinstance(self.target, str | int)
            else list(map(str, self.target))
        )

    def parsed(self) -> list[Override]:
        listed = ",".join(map(literal, self.targets))
        texts = ["data=file", f"data.path={literal(self.data)}"] if self.data else []
        texts += [f"data.target={listed if len(self.targets) == 1 else f'[{listed}]'}"] if self.targets else []
        overrides = [parse(text) for text in (*texts, *self.overrides)]
        if sum(override.key_or_group == "data.target" for override in overrides) > 1:  # the first would be an input
            raise InputError("data.target is set twice: for several targets, repeat --target, or write [a,b]")
        keys = {override.key_or_group for override in overrides}
        if "data.path" in keys and not keys & {"data", "experiment"} and not self.config_dir:
            overrides.insert(0, parse("data=file"))
        return list({override.key_or_group: override for override in overrides}.values())

    def train_command(self) -> list[str]:
        """What every trial's own command starts with."""
        options = [("--data", self.data), *(("--target", name) for name in self.targets)]
        options += [("--config-dir", self.config_dir)]
        options += [("--config-name", None if self.config_name == "config" else self.config_name)]
        fixed = [
            text
            for text, override in zip(self.overrides, map(parse, self.overrides), strict=True)
            if not override.is_sweep_override() and override.key_or_group.partition(".")[0] not in _OUTSIDE_A_RUN
        ]
        return ["bp", "train", *(word for pair in options if pair[1] for word in map(str, pair)), *fixed]


def _check_size(points: int) -> None:
    if points > MAX_TRIALS:
        raise InputError(f"the grid has {points:,} points, over the limit of {MAX_TRIALS:,}: search intervals instead")


def _axis(override: Override, composer: Composer) -> Axis:
    key, sweep, line = override.key_or_group, override.value(), override.input_line
    if not composer.is_group(key):
        check_key(key, composer.groups())
    if key.partition(".")[0] in _OUTSIDE_A_RUN or key.count(".") > 1:
        raise InputError(f"{key} cannot be swept: give it one value")
    if isinstance(sweep, IntervalSweep):
        low, high, log = cast(float, sweep.start), cast(float, sweep.end), "log" in sweep.tags
        if not low < high < math.inf or (log and low <= 0) or composer.is_group(key):
            raise InputError(f"{line} needs numbers that rise{', from above 0' if log else ''}")
        return Axis(key=key, interval=(low, high), log=log)
    if isinstance(sweep, RangeSweep):
        if not sweep.step:
            raise InputError(f"{line} has a step of 0")
        _check_size(math.ceil(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step))
    if isinstance(sweep, RangeSweep | ChoiceSweep):
        sweep.shuffle = False  # Hydra's is unseeded
    override.config_loader = composer.loader  # for glob(*)
    found: list[Any] = list(override.sweep_iterator()) if override.is_sweep_override() else [sweep]
    if not found:
        raise InputError(f"{line} has no values")
    values = tuple(map(Override._convert_value, found))
    return Axis(key=key, values=values, is_group=composer.is_group(key), prefix="+" * override.is_add())


def _from_yaml(space: Json) -> Iterator[Override]:
    for key, value in flatten(space, depth=2):
        expression = f"choice({','.join(map(render, value))})" if isinstance(value, list) else value
        yield parse(f"{key}={expression if isinstance(expression, str) else render(expression)}")


def _settled(sweep: Sweep, space: Space) -> Sweep:
    intervals = [axis.key for axis in space.axes if axis.interval]
    usual = "local" if space.is_default and space.axes else "tpe" if intervals else "grid"
    method = usual if sweep.method == "auto" else sweep.method
    if method == "grid":
        if intervals:
            raise InputError(
                f"sweep.method=grid needs lists or ranges, and {intervals[0]} is an interval: use random or tpe"
            )
        if sweep.trials != "auto":
            raise InputError("a grid runs every point, so sweep.trials needs sweep.method=random or tpe")
        _check_size(space.size * sweep.repeats)
    trials = (
        (space.size if method == "grid" else 24 if space.is_default else 36) if sweep.trials == "auto" else sweep.trials
    )
    halving = method != "grid" if sweep.halving == "auto" and not space.is_default else sweep.halving
    if halving == "auto" and "rungs" not in sweep.model_fields_set:  # it stays `auto`: trials with folds are pruned
        sweep = sweep.model_copy(update={"rungs": _RUNGS_OF_THE_DEFAULT_SPACE})
    return sweep.model_copy(update={"space": {}, "method": method, "trials": trials, "halving": halving})


@paths_explained()
def build_space(request: Request, *, sweeping: bool) -> tuple[Config, Space]:
    """The config at the space's first point, with its sweep settled, and the space."""
    composer, overrides = Composer(request.config_dir, request.config_name), request.parsed()
    fixed = [override for override in overrides if not override.is_sweep_override()]
    axes = [_axis(override, composer) for override in overrides if override.is_sweep_override()]
    if axes and not sweeping:
        raise InputError(f"{axes[0].key} has several values: use bp sweep, or add -m")

    def groups() -> list[Axis]:
        return [axis for axis in axes if axis.is_group]

    def compose(choices: Sequence[Any]) -> Json:
        chosen = [parse(f"{axis.prefix}{axis.key}={choice}") for axis, choice in zip(groups(), choices, strict=True)]
        return composer.compose([*chosen, *fixed])

    first = compose([axis.values[0] for axis in groups()])
    config = validate(Config, resolve(with_values(first, {a.key: a.corners[0] for a in axes if not a.is_group})))
    is_default = sweeping and not axes and not config.sweep.space
    portfolio: tuple[Point, ...] = ()
    if sweeping:
        given = {override.key_or_group for override in overrides}
        written, portfolio = default_space(config, given) if is_default else (config.sweep.space, ())
        in_yaml = _from_yaml(written)
        axes = [axis for axis in (_axis(override, composer) for override in in_yaml) if axis.key not in given] + axes

    bases = {}
    for choices in itertools.product(*(axis.values for axis in groups())):
        tree = compose(choices) if choices else first
        given_values = {key: value for key, value in tree.items() if key not in _OUTSIDE_A_RUN}
        bases[json.dumps(choices)] = filled_in(given_values, RunConfig().model_dump(mode="json"))
    earlier_runs = {str(tree["model"]["init_from"]) for tree in bases.values()}
    if len(earlier_runs) > 1 or any(axis.key == "model.init_from" for axis in axes):
        raise InputError("model.init_from cannot be swept: give it one value")
    space = Space(axes=tuple(axes), bases=bases, folder=str(Path.cwd()), is_default=is_default, portfolio=portfolio)
    return config.model_copy(update={"sweep": _settled(config.sweep if sweeping else Sweep(), space)}), space
