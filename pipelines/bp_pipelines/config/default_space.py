"""What `bp sweep` searches when it is given no space, and the recipes that it tries first."""

from collections.abc import Sequence

from bp_pipelines.config.schema import Config, Data, RunConfig, holds_arrays
from bp_pipelines.config.space import Point
from bp_pipelines.storage import Json

_FOR_TABLES = {
    "data.bins": "0,4,8,24,32,48,128",
    "model.depth": "0,1,2,3",
    "model.width": "64,128,256",
    "model.activation": "relu,silu",
    "model.init": "he,fan_in",
    "model.dropout": "interval(0, 0.5)",
    "optimizer.lr": "tag(log, interval(0.001, 0.02))",
    "optimizer.weight_decay": "tag(log, interval(0.01, 2))",
    "optimizer.l1": "tag(log, interval(0.003, 0.5))",
    "train.updates": "2000,4000,6000,8000",
}
# Each row has a value for each key above. They were picked greedily from about seventy recipes, by how far they lowered
# the out-of-fold loss of ensembles on fourteen public tables. The cheapest and the most useful come first.
_TABLE_RECIPES = [
    (24, 0, 128, "relu", "fan_in", 0.0, 0.005, 0.2, 0.02, 2000),  # linear
    (8, 3, 256, "relu", "he", 0.25, 0.002, 0.3, 0.05, 4000),  # smooth curves that interact
    (48, 3, 128, "relu", "he", 0.3, 0.005, 0.1, 0.2, 6000),  # a few sharp rules
    (48, 3, 128, "relu", "he", 0.0, 0.003, 0.1, 0.02, 6000),  # little noise
    (0, 2, 128, "relu", "fan_in", 0.15, 0.005, 0.05, 0.01, 4000),  # no bins
    (24, 2, 128, "relu", "fan_in", 0.15, 0.005, 0.2, 0.3, 4000),  # many useless columns
    (4, 2, 64, "relu", "fan_in", 0.05, 0.003, 0.45, 0.02, 2000),  # few rows
    (32, 3, 128, "relu", "he", 0.2, 0.003, 0.3, 0.1, 6000),
    (24, 2, 128, "relu", "fan_in", 0.15, 0.005, 0.2, 0.03, 4000),
    (0, 2, 256, "relu", "he", 0.2, 0.005, 0.5, 0.01, 4000),
    (128, 3, 256, "relu", "he", 0.3, 0.002, 0.1, 0.1, 6000),  # many rows
]

# Rows that are split by time may lie beyond the training range, where normal scores and ramps are flat. These recipes
# take the place of the last two, and can follow a trend.
_TREND_RECIPES = [
    (0, 0, 128, "relu", "fan_in", 0.0, 0.02, 0.01, 0.003, 8000, "standard"),
    (0, 1, 128, "relu", "fan_in", 0.0, 0.005, 0.01, 0.01, 6000, "standard"),
]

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


_SET_BY_A_START = {"data.bins", "data.scale", "model.depth", "model.width", "model.activation", "model.init"}


def _space_and_recipes(data: Data, by_time: bool) -> tuple[Json, Sequence[tuple[object, ...]]]:
    if holds_arrays(data):
        return _FOR_ARRAYS, _ARRAY_RECIPES
    if not by_time:
        return _FOR_TABLES, _TABLE_RECIPES
    usual = [(*recipe, "quantile") for recipe in _TABLE_RECIPES[: -len(_TREND_RECIPES)]]
    return _FOR_TABLES | {"data.scale": "quantile,standard"}, [*_TREND_RECIPES, *usual]


def default_space(config: Config, given: set[str], by_time: bool) -> tuple[Json, tuple[Point, ...]]:
    """The space and its portfolio, without the keys that the user has set."""
    space, recipes = _space_and_recipes(config.data, by_time)
    usual = RunConfig().params()
    fixed = given | {key for key, value in config.params().items() if usual.get(key) != value}  # as by an experiment
    fixed |= {"data.bins"} if config.data.scale == "none" else set()
    fixed |= {"model.depth", "model.width"} if "model.hidden" in fixed else set()
    is_by_layer = isinstance(config.model.activation, tuple) or isinstance(config.model.dropout, tuple)
    fixed |= {"model.depth"} if is_by_layer else set()
    fixed |= _SET_BY_A_START if config.model.init_from or config.model.init_weights else set()
    fixed |= {"train.updates"} if "train.epochs" in fixed else set()
    portfolio = tuple(
        {key: value for key, value in zip(space, each, strict=True) if key not in fixed} for each in recipes
    )
    return {key: values for key, values in space.items() if key not in fixed}, portfolio
