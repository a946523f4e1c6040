"""Why a network did not learn, in words, with the keys that help."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bp import exact
from bp.arrays import HostArray
from bp.formulas import ACTIVATION
from bp.losses import DEVIANCES
from bp.objectives import Objective
from bp.problem import mean_rates
from bp.readings import Readings
from bp_pipelines.config.formulas import Formulas
from bp_pipelines.config.schema import RunConfig

# The shares of the way from a constant's loss to a perfect model's that show learning. Training rows are easier.
LEARNT_IN_TRAINING, LEARNT_IN_VALIDATION = 0.03, 0.01
_WELL_LEARNT = 0.8  # then a slow start no longer matters
_LEVELS = np.linspace(0.02, 0.98, 25)
_LATEST = 3  # readings, whose median is taken
_VANISHED = 1e-3  # the first layer's gradient over the last's
_EXPLODED = 1e3
_MOST, _NEARLY_ALL = 0.5, 0.75  # of the units. Penalties leave many idle in a network that has learnt


@dataclass(frozen=True)
class Yardstick:
    """The losses on some rows of the best constant, and of a model that knows every target."""

    constant: float
    perfect: float

    @staticmethod
    def of(
        objective: Objective, wanted: HostArray, weights: HostArray | None, exposure: HostArray | None
    ) -> "Yardstick":
        def loss(outputs: HostArray) -> float:
            return exact.mean(objective.losses_of_outputs(np.broadcast_to(outputs, wanted.shape), wanted), weights)

        constants = [mean_rates(wanted, weights, exposure) * (1 if exposure is None else exposure[:, None])]
        # Under some losses the mean is not the best constant.
        if objective.quantiles:
            constants.append(objective.constant(wanted, weights))
        elif not objective.target.labels and objective.loss_name not in (objective.usual_loss, *DEVIANCES):
            constants += list(np.quantile(wanted, _LEVELS, axis=0))
        elif objective.formula and len(objective.target.labels) == 2:
            constants += list(_LEVELS)
        with np.errstate(all="ignore"):
            perfect, losses = loss(wanted), filter(math.isfinite, map(loss, constants))
            return Yardstick(min(losses, default=math.inf), perfect if math.isfinite(perfect) else 0.0)

    def is_beaten_by(self, loss: float, share: float) -> bool:
        return not loss > self.constant - share * (self.constant - self.perfect)


@dataclass(frozen=True)
class Learning:
    least_loss: float  # on the training rows
    yardstick: Yardstick  # of those
    is_shown_in_validation: bool

    @property
    def has_begun(self) -> bool:
        return self.is_shown_in_validation or self.yardstick.is_beaten_by(self.least_loss, LEARNT_IN_TRAINING)


def mean_readings(folds: Sequence[Readings]) -> Readings:
    """Each epoch's are the means of the folds that were read at it."""
    if len(folds) == 1:
        return folds[0]
    found: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for readings in folds:
        for name, values in readings.items():
            for epoch, value in zip(readings["epoch"], values, strict=True):
                found[name][epoch].append(value)
    means = {
        name: [float(f"{statistics.fmean(each[epoch]):.4g}") for epoch in sorted(each)] for name, each in found.items()
    }
    return means | {"epoch": sorted(found["epoch"])} if found else {}


def _of_layers(readings: Readings, kind: str) -> list[list[float]]:
    return [values for name, values in readings.items() if name.startswith(f"{kind}/")]


def _latest(readings: Readings, kind: str) -> list[float]:
    return [statistics.median_low(values[-_LATEST:]) for values in _of_layers(readings, kind)]


def _advice(config: RunConfig, *remedies: str) -> str:
    """A remedy that the config has taken is left out."""
    model, optimizer = config.model, config.optimizer
    is_taken = {
        "model.norm=layer": model.norm or not model.hidden,
        "model.residual=true": model.residual,
        "model.activation=relu": model.activation in ("relu", "silu", "gelu"),
        "model.activation=silu": model.activation in ("silu", "gelu"),
        "model.init=he": model.init in ("he", "by_column"),
        "optimizer.clip=1": optimizer.clip,
        "optimizer.warmup=0.1": optimizer.warmup,
        "a lower optimizer.l1": not optimizer.l1,
        "a lower optimizer.weight_decay": not optimizer.weight_decay,
        "a lower model.dropout": not model.dropout,
        "data.scale=standard": config.data.scale != "none",
    }
    *others, last = (each for each in remedies if not is_taken.get(each))
    return f"Try {', '.join(others)} or {last}." if others else f"Try {last}."


def _exploding(config: RunConfig, readings: Readings, has_learnt: bool, has_diverged: bool) -> str | None:
    norms = [math.hypot(*each) for each in zip(*_of_layers(readings, "gradient_norm"), strict=True)] or [0.0]
    if has_diverged:
        how = "until its numbers overflowed"
    elif norms[-1] > _EXPLODED * norms[0] > 0:
        how = f"from a norm of {norms[0]:.2g} to {norms[-1]:.2g}"
    elif not has_learnt and max(norms) > _EXPLODED:
        how = f"to a norm of {max(norms):.2g}"
    else:
        return None
    remedies = "a lower optimizer.lr", "optimizer.clip=1", "optimizer.warmup=0.1", "model.norm=layer"
    return f"Its gradients exploded, {how}. {_advice(config, *remedies, 'data.scale=standard')}"


def _dead(config: RunConfig, formulas: Formulas, readings: Readings, has_learnt: bool) -> str | None:
    if not (idle := _latest(readings, "idle_units")):
        return None
    overall, worst = np.average(idle, weights=config.model.hidden), idle.index(max(idle))
    if overall <= (_NEARLY_ALL if has_learnt else _MOST) and idle[worst] < 1:
        return None
    if flat := [each.name for each in formulas.values() if each.kind == ACTIVATION and each.is_stepwise]:
        return f"Its units are dead: the formula {flat[0]} has a slope of 0 everywhere, so no gradient passes it."
    remedies = "a lower optimizer.lr", "optimizer.warmup=0.1", "model.norm=layer", "model.activation=silu"
    advice = _advice(config, *remedies, "a lower optimizer.l1", "data.scale=standard")
    said = f"Most of its units are dead: in layer {worst + 1}, {idle[worst]:.0%} have a slope of about 0 for every row."
    return f"{said} {'Try model.init=auto.' if config.model.init == 'zeros' else advice}"


def _vanishing(config: RunConfig, norms: list[float], when: str) -> str | None:
    """A gradient of exactly 0 is the work of dead units."""
    if len(norms) < 2 or not 0 < norms[0] < _VANISHED * norms[-1]:
        return None
    remedies = "model.activation=relu", "model.norm=layer", "model.residual=true", "model.init=he"
    said = f"Its gradients vanish: {when}, the first layer's was {norms[0] / norms[-1]:.1g} times the last layer's."
    return f"{said} {_advice(config, *remedies, 'fewer layers in model.hidden')}"


def diagnose(
    config: RunConfig, formulas: Formulas, readings: Readings, learning: Learning | None, has_diverged: bool
) -> dict[str, str]:
    """A sentence for each kind of trouble."""
    unlearnt = learning if learning and not learning.has_begun else None
    has_done_well = learning and learning.yardstick.is_beaten_by(learning.least_loss, _WELL_LEARNT)
    first_norms = [values[0] for values in _of_layers(readings, "gradient_norm")]
    found = [
        ("exploding", _exploding(config, readings, not unlearnt, has_diverged)),
        ("vanishing", None if has_done_well else _vanishing(config, first_norms, "in the first epoch")),
        ("dead", _dead(config, formulas, readings, not unlearnt)),
        ("vanishing", _vanishing(config, _latest(readings, "gradient_norm"), "at the end") if unlearnt else None),
    ]
    # Each of those may bring about the next, so only the first is told.
    cause = next(({kind: said} for kind, said in found if said), {})
    if not unlearnt:
        return cause
    least, constant = unlearnt.least_loss, unlearnt.yardstick.constant
    said = f"It did not learn: its training loss never fell below {least:.4g}, and a constant's is {constant:.4g}."
    if not cause:
        weaker = "a lower optimizer.l1", "a lower optimizer.weight_decay", "a lower model.dropout"
        said += f" {_advice(config, 'another optimizer.lr', 'more train.epochs', *weaker)}"
        said += " If none helps, the columns may say little about the target."
    return {"not_learnt": said} | cause
