"""A search space: the keys that vary, and the config at each point. A single run is a space with no axes."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import Field

from bp_pipelines.config.checks import check_combinations
from bp_pipelines.config.composition import resolve, with_values
from bp_pipelines.config.overrides import render
from bp_pipelines.config.schema import PATH_KEYS, RunConfig, Section, flatten, validate
from bp_pipelines.config.values import with_home
from bp_pipelines.storage import Json

Point = dict[str, Any]
_MOST_CORNERS = 4000
_WITH_PATHS = {key.partition(".")[0] for key in PATH_KEYS}


class Axis(Section):
    key: str
    values: tuple[Any, ...] = ()
    interval: tuple[int, int] | tuple[float, float] | None = None  # both ends are in it
    log: bool = False
    is_group: bool = False
    prefix: str = ""  # the + of a group that the defaults list lacks

    @property
    def is_whole(self) -> bool:
        return self.interval is not None and isinstance(self.interval[0], int)

    @property
    def corners(self) -> tuple[Any, ...]:
        """The values that must be valid for all to be."""
        is_long_range = len(self.values) > 50 and all(isinstance(value, int | float) for value in self.values)
        return self.interval or ((min(self.values), max(self.values)) if is_long_range else self.values)

    def expression(self) -> str:
        if not self.interval:
            return ",".join(map(render, self.values))
        interval = f"int(interval{self.interval})" if self.is_whole else f"interval{self.interval}"
        return f"tag(log, {interval})" if self.log else interval


class Extras(Section):
    """What the default space gains for one kind of table."""

    axes: tuple[Axis, ...] = ()  # a recipe that lacks one takes its first value
    recipes: tuple[Point, ...] = ()


class Space(Section):
    """Self-contained: it gives every trial's config without conf/ or Hydra, from any folder."""

    axes: tuple[Axis, ...] = ()
    bases: dict[str, Json]  # a composed tree for each combination of swept groups
    folder: str  # that relative paths start from
    helpers: tuple[str, ...] = ()  # the user's own keys in those trees, which other keys refer to
    is_default: bool = False  # then the config as it stands, the point {}, is tried first
    portfolio: tuple[Point, ...] = ()  # and then these
    common: Point = Field(default_factory=dict)  # what a search adds to every point but {}
    asks_for_a_sweep: bool = False  # by hydra.mode, which a command for one trial must undo
    seeds: tuple[int, ...] = ()  # if `seed` is swept. It is no axis, since each of its values repeats every setting
    extras: dict[str, Extras] = Field(default_factory=dict)  # for each kind, until the table has been read

    def fitted_to(self, kinds: Iterable[str]) -> "Space":
        """The recipes for these kinds of table come first, and as many of the last are left out."""
        extras = [self.extras[kind] for kind in kinds]
        axes = [axis for each in extras for axis in each.axes]
        recipes = [*(recipe for each in extras for recipe in each.recipes), *self.portfolio][: len(self.portfolio)]
        portfolio = tuple({axis.key: axis.values[0] for axis in axes} | recipe for recipe in recipes)
        return self.model_copy(update={"axes": (*self.axes, *axes), "portfolio": portfolio, "extras": {}})

    @property
    def first_points(self) -> list[Point]:
        return [{}, *self.portfolio] if self.is_default else []

    @property
    def init_from(self) -> str | None:
        """The run that every trial goes on from."""
        return (next(iter(self.bases.values())).get("model") or {}).get("init_from")

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    @property
    def first_seed(self) -> Point:
        return {"seed": self.seeds[0]} if self.seeds else {}

    @property
    def has_references(self) -> bool:
        """Whether some key may follow another."""
        return "${" in repr((self.bases, self.axes))

    def expressions(self) -> dict[str, str]:
        """Each swept key's values, in Hydra's grammar."""
        seeds = {"seed": ",".join(map(str, self.seeds))} if self.seeds else {}
        return {axis.key: axis.expression() for axis in self.axes} | seeds

    def repeats(self, first_seed: int, count: int) -> list[Point]:
        """What each of a setting's trials adds to its point."""
        seeds = self.seeds or (range(first_seed, first_seed + count) if count > 1 else ())
        return [{"seed": seed} for seed in seeds] or [{}]

    def grid(self) -> Iterator[Point]:
        return self._product([axis.values for axis in self.axes])

    def corners(self) -> Iterator[Point]:
        """Every combination of the axes' corners; or, if those are too many, every combination of two axes'."""
        corners = [axis.corners for axis in self.axes]
        if math.prod(map(len, corners)) <= _MOST_CORNERS or len(corners) == 1:
            yield from self._product(corners)
            return
        for pair in itertools.combinations(range(len(corners)), 2):
            yield from self._product([values if place in pair else values[:1] for place, values in enumerate(corners)])

    def _product(self, values: list[tuple[Any, ...]]) -> Iterator[Point]:
        keys = [axis.key for axis in self.axes]
        return (dict(zip(keys, chosen, strict=True)) for chosen in itertools.product(*values))

    def config(self, point: Point) -> RunConfig:
        groups = [axis.key for axis in self.axes if axis.is_group]
        base = self.bases[json.dumps([point[key] for key in groups])]
        values = {key: value for key, value in point.items() if key not in groups}
        tree = resolve(with_values(base, values), self.helpers)
        sections = {name: tree.get(name) for name in _WITH_PATHS}
        paths = {key: value for key, value in flatten(sections, depth=2) if key in PATH_KEYS and isinstance(value, str)}
        tree = with_values(tree, {key: str(self.folder / with_home(path)) for key, path in paths.items()})
        config = validate(RunConfig, tree)
        check_combinations(config)
        return config
