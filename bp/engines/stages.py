"""What the cpu and gpu engines do to a layer's units between its products. Both trace their code from these.

A stage reads a unit's numbers from buffers of its layer, by their names, and returns those that it writes.

A row's mean is taken in PAD running sums, unit j going to sum j % PAD. The second half of those is then added to the
first, and so on down to one. That order is the same for any width of vector and any number of threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bp import norms
from bp.arrays import HostArray
from bp.backprop import activate
from bp.engines.packing import padded
from bp.engines.tracing import Symbol, Tracer
from bp.extended import Extended
from bp.formulas import Formula, activation_of
from bp.losses import LossFormula
from bp.objectives import Objective

ELEMENTWISE, AFTER_SOFTMAX, SOFTMAX_CROSS_ENTROPY = range(3)  # the kinds of loss


class Writer(ABC):
    """Writes one stage's code, as passes over a row's units."""

    xp: Tracer

    @abstractmethod
    def of_row(self, buffer: str, stride: str = "stride") -> Symbol: ...

    @abstractmethod
    def of_unit(self, vector: str, number: int = 0) -> Symbol:
        """From a vector that is the same for every row, or from one of several that lie end to end."""

    @abstractmethod
    def dropout_mask(self) -> Symbol: ...

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def end_with_mean(self, term: Symbol) -> Symbol: ...

    @abstractmethod
    def end_with(self, results: dict[str, Symbol]) -> None: ...


Stage = Callable[[Writer, norms.Mean], dict[str, Symbol]]


class _MeanNeeded(Exception):
    """Its argument is the term whose mean that is."""


def _next_mean(known: Iterator[Symbol], term: Symbol) -> Symbol:
    if (mean := next(known, None)) is None:
        raise _MeanNeeded(term)
    return mean


def write(stage: Stage, writer: Writer) -> None:
    """Each pass runs the stage from its start, as far as the first mean that is not yet known."""
    means: list[Symbol] = []
    while True:
        writer.begin_pass()
        try:
            return writer.end_with(stage(writer, partial(_next_mean, iter(means))))
        except _MeanNeeded as needed:
            means.append(writer.end_with_mean(needed.args[0]))


@dataclass(frozen=True)
class Finish:
    """From z to the layer's output. Both are in `outputs`."""

    activation: str | Formula
    norm: str | None
    is_residual: bool
    drops: bool
    trains: bool  # then it also writes what the way back needs

    @staticmethod
    def of(layer: Extended, drops: bool, trains: bool) -> "Finish":
        assert layer.activation
        return Finish(layer.activation, layer.norm, layer.is_residual, drops, trains)

    def __call__(self, unit: Writer, mean: norms.Mean) -> dict[str, Symbol]:
        z, kept = unit.of_row("outputs"), {}
        if self.norm:
            kept["normalised"], kept["factors"] = norms.normalise(unit.xp, self.norm, mean, z, unit.of_unit("gain"))
            z = unit.of_unit("gain") * kept["normalised"]
        shift = unit.of_unit("shift") if self.norm == "layer" else -0.0  # which, like a mask of 1, compiles to nothing
        mask = unit.dropout_mask() if self.drops else 1.0
        a, kept["slopes"] = activate(unit.xp, activation_of(self.activation), z, shift, mask)
        return {"outputs": a + unit.of_row("bypass", "input_stride") if self.is_residual else a} | (
            kept if self.trains else {}
        )


@dataclass(frozen=True)
class PassBack:
    """From what the layer above sends through its weights to the layer's δ. Both are in `deltas`."""

    norm: str | None
    is_residual: bool
    is_below_a_residual: bool

    @staticmethod
    def of(layer: Extended, above: Extended) -> "PassBack | None":
        """None if it would only multiply by the slopes, which the engines do within their products."""
        is_needed = layer.norm or layer.is_residual or above.is_residual
        return PassBack(layer.norm, layer.is_residual, above.is_residual) if is_needed else None

    def __call__(self, unit: Writer, mean: norms.Mean) -> dict[str, Symbol]:
        error = unit.of_row("deltas")
        if self.is_below_a_residual:
            error = error + unit.of_row("errors_above", "stride_above")
        delta, written = error * unit.of_row("slopes"), {"errors": error} if self.is_residual else {}
        if self.norm:
            normalised = unit.of_row("normalised")
            written |= {"gain_deltas": delta * normalised} | ({"shift_deltas": delta} if self.norm == "layer" else {})
            delta = norms.pass_back(self.norm, mean, delta, normalised, unit.of_row("factors"))
        return written | {"deltas": delta}


@dataclass(frozen=True)
class Score:
    """From the last layer's z to each unit's loss, which goes in `slopes`, and its δ.

    After softmax, it takes the probabilities from `deltas`, and leaves the loss's slopes by them in `errors`.
    """

    loss: object  # whatever tells its formula from every other
    kind: int
    parameters: int
    formula: LossFormula = field(compare=False, repr=False)

    @staticmethod
    def of(objective: Objective) -> "Score":
        loss = objective.loss
        after_softmax = AFTER_SOFTMAX if loss.is_elementwise else SOFTMAX_CROSS_ENTROPY
        identity = objective.formula_loss or (objective.loss_name, objective.output)
        kind = after_softmax if objective.output == "softmax" else ELEMENTWISE
        return Score(identity, kind, len(objective.loss_parameters), loss.formula)

    def __call__(self, unit: Writer, mean: norms.Mean) -> dict[str, Symbol]:
        given, slope = ("outputs", "deltas") if self.kind == ELEMENTWISE else ("deltas", "errors")
        parameters = [unit.of_unit("loss_parameters", number) for number in range(self.parameters)]
        results = self.formula(unit.xp, unit.of_row(given), unit.of_row("targets"), *parameters)
        return dict(zip(("slopes", slope), results, strict=True))


# The fields that both engines' layers have for the stages. `bypass` is the input, and `errors_above` the next `errors`.
FIELDS = (
    *("gain", "shift", "normalised", "factors", "gain_deltas", "shift_deltas"),
    *("bypass", "errors", "errors_above", "targets", "loss_parameters"),
)


def own_buffers(layer: Extended) -> list[str]:
    """Beside its outputs. Each has a row for each row of the batch."""
    names = ["slopes", "deltas", *(f"{vector}_deltas" for vector in layer.vectors)]
    names += ["normalised", "factors"] if layer.norm else []
    names += ["errors"] if layer.is_residual else []
    return names if layer.activation else [*names, "targets", "errors"]


def padded_parameters(objective: Objective) -> HostArray:
    parameters = np.zeros((len(objective.loss_parameters), padded(objective.units)))
    parameters[:, : objective.units] = objective.loss_parameters
    return parameters
