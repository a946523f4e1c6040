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
    *(f"data.{name}" for name in ("scale", "scale_target", "bins", "trend", "lookup", "max_categories", "exposure")),
    *(
        f"model.{name}"
        for name in ("hidden", "depth", "width", "activation", "norm", "residual", "output", "loss", "init")
    ),
    *("model.linear_path", "model.column_scale", "model.power", "model.quantiles"),
)
_SPLIT = ("seed", "folds", "valid_fraction", "test_fraction", "split_by_time", "split_by_group", "refit")
_UNLESS_SET = (
    *(f"data.{name}" for name in ("target", "weight", "positive", *_SPLIT)),
    *("model.dropout", "model.label_smoothing", "model.threshold", "train.dtype"),
    *(f"optimizer.{name}" for name in ("lr", "l1", "weight_decay", "beta2")),
)
# Once the key on the left is set, the earlier run's values of those on the right no longer fit it.
_SETTLED_ANEW = {
    "data.folds": ("data.valid_fraction",),
    "data.valid_fraction": ("data.folds", "data.refit"),
    "data.valid_path": ("data.folds",),
    "data.test_fraction": ("data.refit",),
    "data.split_by_time": ("data.folds", "data.valid_fraction", "data.refit"),
    "data.split_by_group": ("data.folds", "data.valid_fraction", "data.refit"),
}


def _fixed(theirs: Json) -> list[str]:
    """Also the formulas that its activations and its loss name."""
    activation = theirs["model.activation"]
    names = [*(activation if isinstance(activation, list) else [activation]), theirs["model.loss"]]
    return [*_FIXED, *(key for name in names if (key := f"formulas.{name}") in theirs)]


def _inheriting(tree: Json, given: Collection[str], swept: Collection[str], theirs: Json) -> Json:
    own, usual = dict(flatten(tree, depth=2)), RunConfig().params()
    is_set = {key for key, value in own.items() if key in given or value != usual.get(key)}
    if refused := [key for key in _fixed(theirs) if key in is_set and own[key] != theirs[key]]:
        raise InputError(f"model.init_from keeps its run's {_kept(refused[0], theirs)}, so leave {refused[0]} out")
    changed = {key for key in is_set if own[key] != theirs.get(key)} | set(swept)
    left_alone = is_set | {key for each in changed for key in _SETTLED_ANEW.get(each, ())}
    if own["data.split_by_group"] or own["data.split_by_time"] not in ("auto", None):
        left_alone |= {"data.split_by_time", "data.split_by_group"}
    if own["data.name"] != "file":
        left_alone |= {"data.target", "data.weight"}
    inherited = (*_FIXED, *_UNLESS_SET, *(key for key in theirs if key.startswith("formulas.")))
    return with_values(tree, {key: escaped(theirs[key]) for key in inherited if key not in left_alone})


def _kept(key: str, theirs: Json) -> str:
    key = "model.hidden" if key in ("model.depth", "model.width") else key
    return f"{key}={as_text(theirs[key])}"


def inherit(space: Space, given: Collection[str], earlier: RunConfig) -> Space:
    """`given` are the keys that have overrides, and `earlier` is the run's settled config."""
    theirs = earlier.params()
    swept = [axis.key for axis in space.axes]
    if fixed := [key for key in swept if key in _fixed(theirs)]:
        raise InputError(f"model.init_from keeps its run's {_kept(fixed[0], theirs)}, so {fixed[0]} cannot be swept")
    bases = {name: _inheriting(tree, given, swept, theirs) for name, tree in space.bases.items()}
    return space.model_copy(update={"bases": bases})
