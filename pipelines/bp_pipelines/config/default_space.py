"""What `bp sweep` searches when it is given no space, and the recipes that it tries first."""

from collections.abc import Sequence

from bp_pipelines.config.schema import Config, Data, RunConfig, Sweep, holds_arrays
from bp_pipelines.config.space import Point
from bp_pipelines.storage import Json

Recipes = Sequence[tuple[object, ...]]  # each has a value for each key of its space
Searched = tuple[Json, tuple[Point, ...]]  # keys with their values in Hydra's grammar, and the points to try first

_FOR_TABLES = {
    "data.bins": "0,4,8,24,32,48,128",
    "model.depth": "0,1,2,3",
    "model.width": "64,128,256",
    "model.activation": "relu,silu",
    "model.init": "he,by_column,fan_in",
    "model.dropout": "interval(0, 0.5)",
    "optimizer.lr": "tag(log, interval(0.001, 0.02))",
    "optimizer.weight_decay": "tag(log, interval(0.01, 2))",
    "optimizer.l1": "tag(log, interval(0.003, 0.5))",
    "train.updates": "2000,4000,6000,8000",
    "model.linear_path": "true,false",
    "model.column_scale": "true,false",
    "model.norm": "null,rms",
    "model.residual": "false,true",
}
# Values for the last four keys.
_BARE, _USUAL, _RESIDUAL = (False, False, None, False), (True, True, None, False), (True, True, "rms", True)

# They were picked greedily, by how far they lowered the loss of ensembles on rows that no fold saw, on public tables.
# The most useful come first.
_TABLE_RECIPES = [
    (24, 0, 128, "relu", "by_column", 0.0, 0.005, 0.2, 0.02, 2000, *_BARE),  # linear
    (8, 3, 256, "relu", "he", 0.25, 0.002, 0.3, 0.05, 4000, *_BARE),  # smooth curves that interact
    (48, 3, 128, "relu", "he", 0.3, 0.005, 0.1, 0.2, 6000, *_BARE),  # a few sharp rules
    (48, 3, 128, "relu", "he", 0.0, 0.003, 0.1, 0.02, 6000, *_BARE),  # little noise
    (0, 3, 128, "silu", "by_column", 0.15, 0.003, 0.1, 0.01, 4000, *_RESIDUAL),  # no bins
    (128, 2, 128, "relu", "he", 0.3, 0.005, 0.2, 0.1, 8000, *_BARE),  # fine steps
    (32, 2, 128, "relu", "by_column", 0.2, 0.005, 0.2, 0.25, 4000, *_USUAL),  # many useless columns
    (32, 3, 128, "relu", "by_column", 0.2, 0.003, 0.2, 0.07, 4000, *_RESIDUAL),
    (32, 2, 128, "relu", "by_column", 0.3, 0.005, 0.6, 0.05, 4000, *_USUAL),
    (24, 3, 128, "silu", "by_column", 0.1, 0.003, 0.3, 0.05, 4000, *_RESIDUAL),
    (4, 2, 64, "relu", "fan_in", 0.05, 0.003, 0.45, 0.02, 2000, *_USUAL),  # few rows
]
_RECIPES_BY_KIND: dict[str, Recipes] = {
    # Every number may go on beyond its training range. The last value is for data.scale.
    "in time order": [
        (0, 0, 128, "relu", "fan_in", 0.0, 0.02, 0.01, 0.003, 8000, *_BARE, "standard"),
        (0, 1, 128, "relu", "fan_in", 0.0, 0.005, 0.01, 0.01, 6000, *_USUAL, "standard"),
    ],
    "with words": [
        (24, 0, 128, "relu", "by_column", 0.0, 0.01, 0.03, 0.003, 2000, *_BARE),
        (0, 1, 128, "relu", "he", 0.3, 0.002, 0.3, 0.05, 4000, *_BARE),
        (32, 2, 128, "relu", "by_column", 0.3, 0.005, 0.2, 0.1, 4000, *_USUAL),
    ],
    "wide": [
        (0, 0, 128, "relu", "by_column", 0.0, 0.003, 0.3, 0.1, 2000, *_BARE),
        (4, 2, 128, "relu", "he", 0.5, 0.002, 2.0, 0.2, 4000, *_BARE),
        (4, 3, 128, "relu", "he", 0.3, 0.002, 0.2, 0.2, 4000, False, False, "rms", True),
    ],
    "long": [
        (128, 3, 256, "relu", "he", 0.15, 0.002, 0.05, 0.03, 8000, *_USUAL),
        (0, 3, 256, "relu", "he", 0.1, 0.002, 0.05, 0.01, 8000, *_USUAL),
        (128, 2, 128, "relu", "by_column", 0.3, 0.005, 0.05, 0.05, 8000, *_USUAL),
        (128, 2, 128, "relu", "he", 0.1, 0.003, 0.05, 0.08, 8000, *_BARE),
    ],
}
_KEYS_BY_KIND = {"in time order": {"data.scale": "quantile,standard"}}
_LONG_FROM, _ROWS_FOR_A_COLUMN = 25_000, 10

_FOR_ARRAYS = {
    "model.depth": "0,1,2,3",
    "model.width": "64,128,256",
    "model.dropout": "interval(0, 0.5)",
    "optimizer.lr": "tag(log, interval(0.001, 0.01))",
    "optimizer.weight_decay": "tag(log, interval(0.01, 2))",
}
_ARRAY_RECIPES = [
    (0, 128, 0.0, 0.01, 0.01),
    (1, 256, 0.2, 0.005, 0.03),
    (2, 256, 0.3, 0.002, 0.1),
    (3, 256, 0.1, 0.001, 0.3),
    (3, 64, 0.0, 0.005, 0.1),
]

SMALL_SEARCH = 200  # settings. A larger one is for a cluster, whose workers would wait for each race
_RUNGS, _RUNGS_OF_A_RACE = (0.4,), (0.2,)
_IN_A_RACE = {"train.patience": 0.3}  # an ensemble gains nothing from the few networks that improve after longer

_SET_BY_A_START = {"data.bins", "data.scale", "model.depth", "model.width", "model.activation", "model.init"}
_SET_BY_A_START |= {"model.linear_path", "model.column_scale", "model.norm", "model.residual"}


def _fixed_keys(config: Config, given: set[str]) -> set[str]:
    """Those that the user has set, and those that follow from them."""
    default = RunConfig().params()
    fixed = given | {key for key, value in config.params().items() if default.get(key) != value}  # as by an experiment
    fixed |= {"data.bins"} if config.data.scale == "none" else set()
    fixed |= {"model.depth", "model.width"} if "model.hidden" in fixed else set()
    is_by_layer = isinstance(config.model.activation, tuple) or isinstance(config.model.dropout, tuple)
    fixed |= {"model.depth"} if is_by_layer else set()
    fixed |= _SET_BY_A_START if config.model.init_from or config.model.init_weights else set()
    fixed |= {"train.updates"} if "train.epochs" in fixed else set()
    return fixed


def _without(fixed: set[str], space: Json, keys: Json, recipes: Recipes) -> Searched:
    points = tuple({key: value for key, value in zip(keys, each, strict=True) if key not in fixed} for each in recipes)
    return {key: values for key, values in space.items() if key not in fixed}, points


def usual(config: Config, given: set[str]) -> Searched:
    space, recipes = (_FOR_ARRAYS, _ARRAY_RECIPES) if holds_arrays(config.data) else (_FOR_TABLES, _TABLE_RECIPES)
    return _without(_fixed_keys(config, given), space, space, recipes)


def extras(config: Config, given: set[str]) -> dict[str, Searched]:
    """For each kind of table, the keys and the recipes that it adds."""
    fixed, found = _fixed_keys(config, given), {}
    for kind, recipes in {} if holds_arrays(config.data) else _RECIPES_BY_KIND.items():
        more = _KEYS_BY_KIND.get(kind, {})
        found[kind] = _without(fixed, more, _FOR_TABLES | more, recipes)
    return found


def _may_race(sweep: Sweep) -> bool:
    is_small = sweep.minutes is not None or int(sweep.trials) <= SMALL_SEARCH
    return sweep.halving == "auto" and sweep.method == "local" and sweep.ensemble is not False and is_small


def rungs(sweep: Sweep) -> tuple[float, ...]:
    """For a settled sweep that was given none."""
    return _RUNGS_OF_A_RACE if _may_race(sweep) else _RUNGS


def races(sweep: Sweep) -> bool:
    return _may_race(sweep) and sweep.rungs == _RUNGS_OF_A_RACE


def common_values(config: Config, given: set[str], sweep: Sweep) -> Point:
    """What each setting but the first has, beside its values of the swept keys."""
    is_free = _fixed_keys(config, given).isdisjoint({"train.epochs", *_IN_A_RACE})
    return _IN_A_RACE if races(sweep) and is_free and not holds_arrays(config.data) else {}


def kinds_of(settled: Data, rows: int, columns: int, has_words: bool) -> list[str]:
    """A table may be of several."""
    is_so = {
        "in time order": settled.time_column,
        "with words": has_words,
        "wide": rows < _ROWS_FOR_A_COLUMN * columns,
        "long": rows >= _LONG_FROM,
    }
    return [kind for kind, holds in is_so.items() if holds]
