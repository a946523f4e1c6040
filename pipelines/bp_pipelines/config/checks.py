"""What a config's keys must satisfy together."""

from bp.losses import DEVIANCES, FOR_NUMBERS
from bp.objectives import choose_loss
from bp_pipelines.config import formulas
from bp_pipelines.config.schema import RunConfig, holds_arrays
from bp_pipelines.config.settling import asked_loss
from bp_pipelines.errors import InputError


def check_combinations(config: RunConfig) -> None:
    data = config.data
    if data.name == "file" and not data.path:
        raise InputError("data=file needs a file: add --data FILE")
    if data.name in ("digits", "xor") and data.path:
        raise InputError(f"data={data.name} takes no data.path: use --data {data.path}")
    if data.name != "file" and data.target:
        raise InputError(f"data={data.name} has its own target: add --data FILE, or leave the target out")
    if config.model.init_weights and config.model.init_from:
        raise InputError("model.init_weights and model.init_from cannot both be set: choose one")
    if data.time_column and data.split_by_group:
        raise InputError("data.split_by_time and data.split_by_group cannot both be set: choose one")
    if data.folds not in ("auto", 1) and (data.valid_path or data.valid_fraction not in ("auto", 0)):
        key = "valid_path" if data.valid_path else "valid_fraction"
        raise InputError(f"data.folds={data.folds} validates on its folds, so data.{key} needs data.folds=1")
    held_out = 0 if data.valid_path or data.valid_fraction == "auto" else data.valid_fraction
    if (held_out := held_out + (0 if data.test_path else data.test_fraction)) >= 1:
        raise InputError(f"data.valid_fraction and data.test_fraction add up to {held_out:g}: keep them below 1")
    loss = asked_loss(config)
    if data.exposure and holds_arrays(data):
        raise InputError("data.exposure needs a table, and this data is arrays")
    if data.exposure and loss not in DEVIANCES:
        raise InputError(f"data.exposure needs one of the losses {', '.join(DEVIANCES)}, and model.loss is {loss}")
    if loss in DEVIANCES and data.scale_target not in ("auto", False):
        raise InputError(f"model.loss={loss} already learns the logarithm of the mean, so leave data.scale_target out")
    if loss in formulas.parse(config):  # which outputs suit it depends on the data
        return
    try:
        choose_loss(loss, config.model.output, classes=0 if loss in FOR_NUMBERS else 2)
    except ValueError as error:
        raise InputError(f"model.loss and model.output do not fit: {error}") from None
