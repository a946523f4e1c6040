"""What a job takes over from the run in `model.init_from`."""

from collections.abc import Collection

from bp_pipelines.config.composition import with_values
from bp_pipelines.config.overrides import as_text, escaped
from bp_pipelines.config.schema import RunConfig, flatten
from bp_pipelines.config.space import Space
from bp_pipelines.errors import InputError
from bp_pipelines.storage import Json

# The earlier weights and encoder mean nothing with other values of these.
_FIXED = (
    *(f"data.{name}" for name in ("scale", "scale_target", "bins", "lookup")),
    *(f"model.{name}" for name in ("hidden", "depth", "width", "activation", "output", "loss")),
)
_UNLESS_SET = (
    *(f"data.{name}" for name in ("target", "weight", "positive", "seed", "folds")),
    *("model.dropout", "model.threshold", "train.dtype"),
    *(f"optimizer.{name}" for name in ("lr", "l1", "weight_decay", "beta2")),
)
_WITHOUT_FOLDS = {"data.valid_fraction", "data.valid_path", "data.split_by_time"}


def _inheriting(tree: Json, given: Collection[str], theirs: Json) -> Json:
    own, usual = dict(flatten(tree, depth=2)), RunConfig().params()
    is_set = {key for key, value in own.items() if key in given or value != usual.get(key)}
    for key in (key for key in _FIXED if key in is_set and own[key] != theirs[key]):
        raise InputError(f"model.init_from keeps its run's {_kept(key, theirs)}, so leave {key} out")
    is_set |= {"data.folds"} if is_set & _WITHOUT_FOLDS else set()
    is_set |= {"data.target", "data.weight"} if own["data.name"] != "file" else set()
    return with_values(tree, {key: escaped(theirs[key]) for key in (*_FIXED, *_UNLESS_SET) if key not in is_set})


def _kept(key: str, theirs: Json) -> str:
    key = "model.hidden" if key in ("model.depth", "model.width") else key
    return f"{key}={as_text(theirs[key])}"


def inherit(space: Space, given: Collection[str], earlier: RunConfig) -> Space:
    """`given` are the keys that have overrides, and `earlier` is the run's settled config."""
    theirs = earlier.params()
    for key in (axis.key for axis in space.axes if axis.key in _FIXED):
        raise InputError(f"model.init_from keeps its run's {_kept(key, theirs)}, so {key} cannot be swept")
    bases = {name: _inheriting(tree, given, theirs) for name, tree in space.bases.items()}
    return space.model_copy(update={"bases": bases})
