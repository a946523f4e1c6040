"""A search space: the keys that vary, and the config at each point. A single run is a space with no axes."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override, RangeSweep

from bp_pipelines.config.composition import Composer, check_key, resolve, with_values
from bp_pipelines.config.overrides import literal, parse, render
from bp_pipelines.config.schema import Config, RunConfig, Section, check_combinations, flatten, validate
from bp_pipelines.errors import InputError
from bp_pipelines.storage import Json

MAX_POINTS = 100_000
Point = dict[str, Any]


class Axis(Section):
    key: str
    values: tuple[Any, ...] = ()
    is_group: bool = False


class Space(Section):
    """Self-contained: it gives every trial's config without conf/ or Hydra."""

    axes: tuple[Axis, ...]
    bases: dict[str, Json]  # a composed tree for each combination of swept groups

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    def grid(self) -> Iterator[Point]:
        keys = [axis.key for axis in self.axes]
        return (dict(zip(keys, values, strict=True)) for values in itertools.product(*(a.values for a in self.axes)))

    def config(self, point: Point) -> RunConfig:
        base = self.bases[json.dumps([point[axis.key] for axis in self.axes if axis.is_group])]
        values = {axis.key: point[axis.key] for axis in self.axes if not axis.is_group}
        config = validate(RunConfig, resolve(with_values(base, values)))
        check_combinations(config)
        return config


@dataclass(frozen=True)
class Request:
    """What was typed after `bp train` or `bp sweep`."""

    overrides: Sequence[str] = ()
    data: str | None = None
    target: str | None = None
    config_dir: str | None = None
    config_name: str = "config"

    def parsed(self) -> list[Override]:
        texts = ["data=file", f"data.path={literal(self.data)}"] if self.data else []
        texts += [] if self.target is None else [f"data.target={literal(self.target)}"]
        overrides = [parse(text) for text in (*texts, *self.overrides)]
        keys = {override.key_or_group for override in overrides}
        names_a_file = "data.path" in keys and not keys & {"data", "experiment"} and not self.config_dir
        return [parse("data=file"), *overrides] if names_a_file else overrides


def _axis(override: Override, composer: Composer) -> Axis:
    key, sweep = override.key_or_group, override.value()
    if not composer.is_group(key):
        check_key(key, composer.groups())
    if key.partition(".")[0] in ("cluster", "tracking", "sweep") or (key.count(".") > 1):
        raise InputError(f"{key} cannot be swept: give it one value")
    if override.is_interval_sweep():
        raise InputError(f"{override.input_line} is an interval, and a grid needs a list or a range")
    if isinstance(sweep, RangeSweep):
        if not sweep.step:
            raise InputError(f"{override.input_line} has a step of 0")
        _check_size(math.ceil(((sweep.stop or 0) - (sweep.start or 0)) / sweep.step))
        sweep.shuffle = False
    values: list[Any] = list(override.sweep_iterator()) if override.is_sweep_override() else [sweep]
    if not values:
        raise InputError(f"{override.input_line} has no values")
    return Axis(key=key, values=tuple(map(Override._convert_value, values)), is_group=composer.is_group(key))


def _check_size(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"the grid has {points:,} points, over the limit of {MAX_POINTS:,}")


def _from_yaml(space: Json) -> Iterator[Override]:
    for key, value in flatten(space, depth=2):
        expression = f"choice({','.join(map(render, value))})" if isinstance(value, list) else value
        yield parse(f"{key}={expression if isinstance(expression, str) else render(expression)}")


def build_space(request: Request, *, sweeping: bool) -> tuple[Config, Space]:
    """The config at the space's first point, and the space."""
    composer = Composer(request.config_dir, request.config_name)
    overrides = list({override.key_or_group: override for override in request.parsed()}.values())
    fixed = [override for override in overrides if not override.is_sweep_override()]
    axes = [_axis(override, composer) for override in overrides if override.is_sweep_override()]
    if axes and not sweeping:
        raise InputError(f"{axes[0].key} has several values: use bp sweep, or add -m")

    def compose(choices: Sequence[Any]) -> Json:
        groups = [parse(f"{axis.key}={choice}") for axis, choice in zip(group_axes(), choices, strict=True)]
        return composer.compose([*groups, *fixed])

    def group_axes() -> list[Axis]:
        return [axis for axis in axes if axis.is_group]

    first = compose([axis.values[0] for axis in group_axes()])
    at_start = {axis.key: axis.values[0] for axis in axes if not axis.is_group}
    config = validate(Config, resolve(with_values(first, at_start)))
    if sweeping:
        given = {override.key_or_group for override in overrides}
        in_yaml = [_axis(override, composer) for override in _from_yaml(config.sweep.space)]
        axes = [axis for axis in in_yaml if axis.key not in given] + axes

    bases = {}
    for choices in itertools.product(*(axis.values for axis in group_axes())):
        tree = compose(choices) if choices else first
        bases[json.dumps(choices)] = {k: v for k, v in tree.items() if k not in ("cluster", "tracking", "sweep")}
    space = Space(axes=tuple(axes), bases=bases)
    _check_size(space.size)
    return config, space
