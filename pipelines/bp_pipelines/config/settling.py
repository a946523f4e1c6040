"""Replacing each `auto` in a config with its value, from a job's stored defaults and a few facts about its data."""

import math
from dataclasses import dataclass
from typing import Any

from bp.columns import BY_COLUMN
from bp.formulas import FormulaError
from bp.losses import FOR_NUMBERS, LOSSES
from bp.network import for_each_layer, is_like_relu
from bp.objectives import choose_loss
from bp.optimizers import unused_settings
from bp.regressions import USUAL_POWER, USUAL_QUANTILES
from bp.shards import default_shards
from bp_pipelines.config.defaults import Defaults, Regularisation
from bp_pipelines.config.formulas import Formulas, with_effect
from bp_pipelines.config.schema import Architecture, Data, RunConfig, Train
from bp_pipelines.errors import InputError

# A setting without effect is given these values, so that equal runs have equal configs.
_WITHOUT_HIDDEN_LAYERS = {"dropout": 0.0, "activation": "relu", "norm": None, "residual": False, "linear_path": False}
_WIDTH_IF_NONE_IS_GIVEN = 128


@dataclass(frozen=True)
class Size:
    rows: int  # that one network learns from
    columns: int
    classes: int  # 0 for numbers
    is_table: bool
    has_words: bool
    unevenness: float = 1.0  # class weights make the rows worth this many times fewer


def _or(value: Any, automatic: Any) -> Any:
    return automatic if value == "auto" else value


def asked_loss(config: RunConfig) -> str:
    """A key that only one kind of loss has asks for that loss."""
    model = config.model
    implied = {
        "quantile": model.quantiles,
        "tweedie": model.power,
        "poisson": config.data.exposure or model.output == "exp",
    }
    return next((name for name, key in implied.items() if key), "auto") if model.loss == "auto" else model.loss


def settle_target(config: RunConfig) -> Data:
    """An output that squashes its values cannot reach a standardised target."""
    output, loss, task = config.model.output, asked_loss(config), config.data.task
    takes_any_number = loss == "auto" or loss in config.formulas or (loss, "identity") in LOSSES
    is_unbounded = output in ("auto", "identity") and takes_any_number
    task = _or(task, "regression") if loss in FOR_NUMBERS else task
    return config.data.model_copy(update={"scale_target": _or(config.data.scale_target, is_unbounded), "task": task})


def _hidden(model: Architecture) -> tuple[int, ...]:
    if model.depth is None and model.width is None:
        return model.hidden
    width = model.width or (model.hidden[0] if model.hidden else _WIDTH_IF_NONE_IS_GIVEN)
    return (width,) * (len(model.hidden) if model.depth is None else model.depth)


def _by_layer(model: Architecture, key: str, depth: int) -> Any:
    """A list that has the same for every layer becomes that one value."""
    given = getattr(model, key)
    try:
        values = for_each_layer(given, depth, f"model.{key}")
    except ValueError as error:
        raise InputError(str(error)) from None
    return values[0] if len(set(values)) == 1 else given


def _model(
    model: Architecture, formulas: Formulas, regularisation: Regularisation, classes: int, by_column: bool
) -> dict[str, Any]:
    hidden = _hidden(model)
    activation, dropout = (_by_layer(model, key, len(hidden)) for key in ("activation", "dropout"))
    try:
        loss, output = choose_loss(formulas.get(model.loss, model.loss), model.output, classes)
        activations = [formulas.get(name, name) for name in for_each_layer(activation, len(hidden), "activation")]
        init = (
            (BY_COLUMN if by_column else regularisation.relu_init)
            if is_like_relu(activations)
            else regularisation.other_init
        )
    except FormulaError as error:
        raise InputError(str(error)) from None
    except ValueError as error:
        raise InputError(f"model.loss and model.output do not fit the data: {error}") from None
    settled = {"hidden": hidden, "depth": None, "width": None, "output": output, "loss": loss, "activation": activation}
    settled |= {"power": model.power or USUAL_POWER if loss == "tweedie" else None}
    settled |= {"quantiles": model.quantiles or USUAL_QUANTILES if loss == "quantile" else None}
    settled |= {"dropout": _or(dropout, regularisation.dropout), "init": _or(model.init, init)}
    settled |= {key: _or(getattr(model, key), by_column and bool(hidden)) for key in ("linear_path", "column_scale")}
    return settled if hidden else settled | _WITHOUT_HIDDEN_LAYERS


def _weight_decay(regularisation: Regularisation, batch_size: int, rows: int) -> float:
    if regularisation.decay_per_epoch is None:
        return regularisation.most_decay
    return float(f"{min(regularisation.most_decay, regularisation.decay_per_epoch * batch_size / rows):.2g}")


def _l1(regularisation: Regularisation, batch_size: int, size: Size) -> float:
    """It keeps out effects that are chance. Fewer columns offer fewer of those, and more rows show weaker real ones."""
    for_width = min(regularisation.most_l1_for_width, regularisation.l1_for_width * size.columns / size.rows)
    for_columns = max(regularisation.l1, for_width) * min(1, size.columns / regularisation.columns_for_full_l1)
    even = min(for_columns, math.sqrt(batch_size / size.rows))
    uneven = min(for_columns * size.unevenness, math.sqrt(batch_size * size.unevenness / size.rows))
    return float(f"{max(even, min(uneven, regularisation.most_l1_with_class_weights)):.2g}")


def _length(
    train: Train, defaults: Defaults, size: Size, updates_per_epoch: int, is_validated_table: bool
) -> dict[str, Any]:
    """Given epochs are all trained. Otherwise a table gets enough for its updates, if validation can tell its peak."""
    epochs, patience = train.epochs, None
    if epochs == "auto":
        most = (defaults.table_updates_for_classes if size.classes else None) or defaults.table_updates
        usual = min(most, (defaults.most_epochs or 0) * updates_per_epoch) if is_validated_table else 1
        epochs = max(defaults.epochs, -(-_or(train.updates, usual) // updates_per_epoch))
        patience = math.ceil(defaults.patience * epochs) if defaults.patience and is_validated_table else None
    patience = (
        math.ceil(train.patience * epochs) if isinstance(train.patience, float) else _or(train.patience, patience)
    )
    return {"epochs": epochs, "updates": epochs * updates_per_epoch, "patience": patience}


def _regularisation(data: Data, defaults: Defaults, size: Size) -> Regularisation:
    if not data.bins and not (data.scale == "quantile" and size.rows < defaults.very_few_rows):
        return defaults.mild
    if not size.classes:
        return defaults.strong_for_numbers or defaults.strong
    if size.has_words and (most_lr := defaults.most_lr_for_classes_by_words):
        return defaults.strong.model_copy(update={"lr": min(most_lr, defaults.strong.lr)})
    return defaults.strong


def settle(
    config: RunConfig, formulas: Formulas, defaults: Defaults, size: Size, is_validated_table: bool
) -> RunConfig:
    """`config.data` must be settled already."""
    optimizer, train, rows = config.optimizer, config.train, size.rows
    regularisation = _regularisation(config.data, defaults, size)
    batch_size = _or(train.batch_size, max(batch for fewest, batch in defaults.batch_sizes if rows >= fewest))
    sections = {
        "model": _model(
            config.model.model_copy(update={"loss": asked_loss(config)}),
            formulas,
            regularisation,
            size.classes,
            size.is_table and defaults.goes_by_column,
        ),
        "optimizer": {
            **{name: _or(getattr(optimizer, name), getattr(regularisation, name)) for name in ("lr", "beta2")},
            "l1": _or(optimizer.l1, _l1(regularisation, batch_size, size)),
            "weight_decay": _or(optimizer.weight_decay, _weight_decay(regularisation, batch_size, rows)),
            **unused_settings(optimizer.name),
        },
        "train": {
            "batch_size": batch_size,
            "shards": _or(train.shards, default_shards(batch_size, defaults.shards)),
            **_length(train, defaults, size, -(-rows // batch_size), is_validated_table),
        },
    }
    settled = {name: getattr(config, name).model_copy(update=values) for name, values in sections.items()}
    config = config.model_copy(update=settled)
    return config.model_copy(update={"formulas": with_effect(config, formulas)})
