"""From what was typed after `bp train` or `bp sweep` to a space."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep

from bp_pipelines.config import default_space, references, whole_job
from bp_pipelines.config.composition import Composed, Composer, check_key, filled_in, resolve, with_values
from bp_pipelines.config.overrides import literal, parse, render
from bp_pipelines.config.schema import (
    KEYS,
    MAX_TRIALS,
    Config,
    RunConfig,
    Sweep,
    flatten,
    unknown_key,
    validate,
)
from bp_pipelines.config.space import Axis, Extras, Point, Space
from bp_pipelines.config.whole_job import OUTSIDE_A_RUN
from bp_pipelines.errors import InputError, paths_explained
from bp_pipelines.storage import Json

RUN_MODE = "hydra.mode=RUN"
_NO_HEADER = "an experiment's file must begin with this line, or its keys have no effect: # @package _global_"


def _parsed(text: str) -> Override:
    """A sweep that is typed as one of Hydra's sweeper's params is a sweep like any other."""
    override, bare = parse(text), text.lstrip("+").removeprefix("hydra.sweeper.params.")
    return parse(bare) if override.is_sweep_override() and override.key_or_group.startswith("hydra.") else override


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    data: str | None = None
    target: str | Sequence[str] | None = None
    config_dir: str | None = None
    config_name: str = "config"

    @property
    def targets(self) -> list[str]:
        if self.target is None:
            return []
        return [str(self.target)] if isinstance(self.target, str | int) else list(map(str, self.target))

    def parsed(self) -> list[Override]:
        listed = ",".join(map(literal, self.targets))
        texts = ["data=file", f"data.path={literal(self.data)}"] if self.data else []
        texts += [f"data.target={listed if len(self.targets) == 1 else f'[{listed}]'}"] if self.targets else []
        overrides = [_parsed(text) for text in (*texts, *self.overrides)]
        if sum(override.key_or_group == "data.target" for override in overrides) > 1:  # the first would be an input
            raise InputError("data.target is set twice: for several targets, repeat --target, or write [a,b]")
        keys = {override.key_or_group for override in overrides}
        if "data.path" in keys and not keys & {"data", "experiment"} and not self.config_dir:
            overrides.insert(0, parse("data=file"))
        # Of two values for one key the last holds, but experiments add up.
        names = [
            (each.key_or_group, each.input_line if each.key_or_group == "experiment" else "") for each in overrides
        ]
        return list(dict(zip(names, overrides, strict=True)).values())

    def _options(self) -> list[str]:
        options = [("--data", self.data), *(("--target", name) for name in self.targets)]
        options += [("--config-dir", self.config_dir)]
        options += [("--config-name", None if self.config_name == "config" else self.config_name)]
        return [word for pair in options if pair[1] for word in map(str, pair)]

    def sweep_command(self) -> list[str]:
        """Where it runs and is tracked is left out, since that changes no result and may hold a password."""
        sections = [_parsed(text).key_or_group.partition(".")[0] for text in self.overrides]
        kept = [
            text for text, name in zip(self.overrides, sections, strict=True) if name not in ("cluster", "tracking")
        ]
        return ["bp", "sweep", *self._options(), *kept]

    def train_command(self) -> list[str]:
        """What every trial's own command starts with."""
        fixed = [
            text
            for text, override in zip(self.overrides, map(_parsed, self.overrides), strict=True)
            if not override.is_sweep_override()
            and (override.key_or_group.partition(".")[0] not in (*OUTSIDE_A_RUN, "hydra") or text == RUN_MODE)
        ]
        return ["bp", "train", *self._options(), *fixed]


def _check_size(points: int) -> None:
    if points > MAX_TRIALS:
        raise InputError(f"the grid has {points:,} points, over the limit of {MAX_TRIALS:,}: search intervals instead")


def _axis(override: Override, composer: Composer) -> Axis:
    key, sweep, line = override.key_or_group, override.value(), override.input_line
    if key.partition(".")[0] in (*OUTSIDE_A_RUN, "hydra") or (key.count(".") > 1 and key.rpartition(".")[0] in KEYS):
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
    return Axis(key=key, values=values, is_group=composer.is_group(key), prefix="+" if override.is_add() else "")


def _from_yaml(space: Json) -> Iterator[Override]:
    for key, value in flatten(space, depth=4):
        expression = f"choice({','.join(map(render, value))})" if isinstance(value, list) else value
        yield parse(f"{key}={expression if isinstance(expression, str) else render(expression)}")


def _with_seeds_as_repeats(sweep: Sweep, space: Space) -> tuple[Sweep, Space]:
    """A seed is no setting to choose: the one that scores best is only the luckiest."""
    axis = next((axis for axis in space.axes if axis.key == "seed"), None)
    if axis is None:
        return sweep, space
    if axis.interval:
        raise InputError("seed cannot be searched, since each seed repeats every setting: list them, as in seed=0,1,2")
    _check_size(len(axis.values) * sweep.repeats)
    firsts = [validate(RunConfig, {"seed": value}).seed for value in axis.values]
    seeds = tuple(dict.fromkeys(first + repeat for first in firsts for repeat in range(sweep.repeats)))
    others = tuple(each for each in space.axes if each is not axis)
    return sweep.model_copy(update={"repeats": len(seeds)}), space.model_copy(update={"axes": others, "seeds": seeds})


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
    sweep = sweep.model_copy(update={"space": {}, "method": method, "trials": trials, "halving": halving})
    if halving == "auto" and "rungs" not in sweep.model_fields_set:  # it stays `auto`: trials with folds are pruned
        return sweep.model_copy(update={"rungs": default_space.rungs(sweep)})
    return sweep


def _written_space(composed: Composed, axes: list[Axis]) -> Json:
    """What the YAML sweeps, in bp's place for that or in Hydra's."""

    def space_in(tree: Json) -> Json:
        needed = references.only(tree, references.reached(tree, ["sweep.space"]))
        section = resolve(needed, composed.helpers).get("sweep") or {}
        return dict(flatten(validate(Sweep, {"space": section.get("space", {})}).space, depth=4))

    tree = with_values(composed.tree, _corner(axes))
    own, hydras = space_in(tree), space_in(with_values(tree, {"sweep.space": composed.sweeper_params}))
    if twice := own.keys() & {key.lstrip("+") for key in hydras}:
        raise InputError(f"{min(twice)} is in both sweep.space and hydra.sweeper.params: keep one")
    return own | hydras


def _corner(axes: list[Axis]) -> Json:
    return {axis.key: axis.corners[0] for axis in axes if not axis.is_group}


class _Compositions:
    """The trees for a request: one for each combination of its swept groups."""

    def __init__(self, composer: Composer, overrides: list[Override]) -> None:
        self._composer, self._overrides = composer, overrides

    def of(self, axes: list[Axis], most: int | None = None) -> dict[str, Composed]:
        groups, trees = [axis for axis in axes if axis.is_group], {}
        swept = {axis.key: list(axis.values) for axis in axes if not axis.is_group}
        for choices in itertools.islice(itertools.product(*(axis.values for axis in groups)), most):
            chosen = {
                a.key: parse(f"{a.prefix}{a.key}={render(value)}") for a, value in zip(groups, choices, strict=True)
            }
            typed = [
                chosen.pop(each.key_or_group, None) if each.is_sweep_override() else each for each in self._overrides
            ]
            last = chosen.pop("experiment", None)  # it is laid over the experiment that sweeps it
            trees[json.dumps(choices)] = self._composer.compose(
                [*filter(None, [*chosen.values(), *typed, last])], swept
            )
        return trees


def _first_config(composed: Composed, axes: list[Axis], composer: Composer) -> Config:
    tree = with_values(composed.tree, corner := _corner(axes))
    in_use = references.reached(tree, KEYS) - set(KEYS)
    for key in (key for key in corner if not any(references.overlap(key, each) for each in in_use)):
        check_key(key, composer.groups())
    return validate(Config, resolve(tree, composed.helpers | references.helpers(tree)))


def _base(composed: Composed, axes: list[Axis]) -> Json:
    """All that a run needs of the tree. A helper key that only the store's address uses may hold its password."""
    tree = composed.tree | {"swept": [list(axis.values) for axis in axes]}
    needed = references.reached(tree, [*RunConfig.model_fields, "swept"]) - {"swept"}
    kept = references.without(references.only(tree, needed), OUTSIDE_A_RUN)
    return filled_in(kept, RunConfig().model_dump(mode="json"))


@paths_explained()
def build_space(request: Request, *, sweeping: bool) -> tuple[Config, Space]:
    """The config at the space's first point, with its sweep settled, and the space."""
    composer, overrides = Composer(request.config_dir, request.config_name), request.parsed()
    axes = [_axis(override, composer) for override in overrides if override.is_sweep_override()]
    if axes and not sweeping:
        raise InputError(f"{axes[0].key} has several values: use bp sweep, or add -m")
    if len({axis.key for axis in axes}) < len(axes):
        raise InputError("experiment is swept twice: list all its choices in one override")
    compositions = _Compositions(composer, overrides)
    trees = compositions.of(axes, most=1)
    (first,) = trees.values()
    if "experiment" in first.tree and "experiment" not in first.helpers:
        raise InputError(_NO_HEADER)
    if first.is_multirun and not sweeping:
        raise InputError("hydra.mode=MULTIRUN asks for a sweep: use bp sweep, or add hydra.mode=RUN")
    # A key that is typed leaves the space, but an experiment that is typed only adds to those that are swept.
    given = {each.key_or_group for each in overrides if each.key_or_group != "experiment" or each.is_sweep_override()}

    def axes_of(space: Json) -> list[Axis]:
        return [axis for each in _from_yaml(space) if (axis := _axis(each, composer)).key not in given]

    written = _written_space(first, axes) if sweeping else {}
    is_default, portfolio = sweeping and not axes and not written, tuple[Point, ...]()
    axes = axes_of(written) + axes
    config = _first_config(first, axes, composer)
    if is_default:
        written, portfolio = default_space.usual(config, given)
        axes = axes_of(written)
    if any(axis.is_group for axis in axes):
        trees = compositions.of(axes)
    whole_job.check_alike(list(trees.values()), axes)
    helpers = {key for each in trees.values() for key in each.helpers}
    helpers |= references.helpers(with_values(first.tree, {axis.key: None for axis in axes if not axis.is_group}))
    for axis in axes:
        if not axis.is_group and not any(references.overlap(axis.key, helper) for helper in helpers):
            check_key(axis.key, composer.groups())
    if unused := {key for each in trees.values() for key in references.own_keys(each.tree)} - helpers:
        raise unknown_key(min(unused))
    extras = default_space.extras(config, given) if is_default else {}
    space = Space(
        axes=tuple(axes),
        bases={name: _base(each, axes) for name, each in trees.items()},
        folder=str(Path.cwd()),
        helpers=tuple(sorted(helpers)),
        is_default=is_default,
        portfolio=portfolio,
        extras={kind: Extras(axes=tuple(axes_of(more)), recipes=recipes) for kind, (more, recipes) in extras.items()},
        asks_for_a_sweep=any(each.is_multirun for each in trees.values()),
    )
    sweep, space = _with_seeds_as_repeats(config.sweep if sweeping else Sweep(), space)
    tracking = whole_job.labelled(config.tracking, [*trees.values()], axes)
    sweep = _settled(sweep, space)
    space = space.model_copy(update={"common": default_space.common_values(config, given, sweep)})
    return config.model_copy(update={"sweep": sweep, "tracking": tracking}), space
