"""From the last layer's z to each row's loss and δL. Sums across a row's units are taken one by one, in order."""

from typing import Any

from bp.engines.compiled.source.lanes import on_one_vector
from bp.engines.compiled.source.machine import LANES, REAL, Layer, Pointer, Setup, compiled, run_stage
from bp.engines.compiled.vectors import Cell, Lanes
from bp.engines.stages import ELEMENTWISE, SOFTMAX_CROSS_ENTROPY
from bp.engines.tracing import Symbol

# The next four are softmax and its losses in bp/losses.py, cut at each sum across a row.


@on_one_vector
def _powers(xp: Lanes, z: Cell, top: Symbol, powers: Cell) -> None:
    powers.set(xp.exp(-xp.abs(z.get() - top)))  # abs changes only the padding, which it keeps in range


@on_one_vector
def _cross_entropy(xp: Lanes, z: Cell, top: Symbol, total: Symbol, y: Cell, loss: Cell, powers: Cell) -> None:
    loss.set(y.get() * (xp.log(total) - (z.get() - top)))
    powers.set(powers.get() / total - y.get())


@on_one_vector
def _probabilities(xp: Lanes, total: Symbol, powers: Cell) -> None:
    powers.set(powers.get() / total)


@on_one_vector
def _through_softmax(xp: Lanes, overlap: Symbol, error: Cell, probabilities: Cell) -> None:
    probabilities.set(probabilities.get() * (error.get() - overlap))


@on_one_vector
def _weigh(xp: Lanes, delta: Cell, live: Cell, weight: Symbol) -> None:
    delta.set(xp.where(live.get() > 0.0, delta.get() * weight, 0.0))


@compiled
def _sum(values: Pointer, count: int) -> Any:
    total = values[0]
    for j in range(1, count):
        total += values[j]
    return total


@compiled
def losses_and_deltas(run: Setup, last: Layer, first: int, stop: int) -> None:
    """`row_losses` comes in holding each row's weight. The last layer has no slopes, so units' losses go there.

    Each stage goes over all the rows before the next, so that the processor can overlap their chains.
    """
    kind, units, columns, stride = run.loss_kind, last.fan_out, last.columns, last.stride
    z, losses, deltas = last.outputs, last.slopes, last.deltas
    y, live, row_losses = last.targets, run.live, run.row_losses
    starts, vectors = range(first * stride, stop * stride, stride), columns // LANES
    if kind == ELEMENTWISE:
        run_stage(run.loss, last, first, stop, 0, columns, run.keys)
    else:
        for at in starts:
            top = z[at]
            for j in range(at + 1, at + units):
                top = z[j] if z[j] > top else top
            losses[at + columns] = top  # a row's stride leaves room
            for v in range(vectors):
                _powers(z + (at + v * LANES), top, deltas + (at + v * LANES))
        for at in starts:
            losses[at + columns + 1] = _sum(deltas + at, units)
        for at in starts:
            top, total = losses[at + columns], losses[at + columns + 1]
            for v in range(vectors):
                j = at + v * LANES
                if kind == SOFTMAX_CROSS_ENTROPY:
                    _cross_entropy(z + j, top, total, y + j, losses + j, deltas + j)
                else:
                    _probabilities(total, deltas + j)
        if kind != SOFTMAX_CROSS_ENTROPY:
            run_stage(run.loss, last, first, stop, 0, columns, run.keys)
            for at in starts:
                overlap = REAL(0)
                for j in range(at, at + units):
                    overlap += last.errors[j] * deltas[j]
                for j in range(at, at + columns, LANES):
                    _through_softmax(overlap, last.errors + j, deltas + j)
    for row in range(first, stop):
        weight = REAL(row_losses[row])
        row_losses[row] = _sum(losses + row * stride, units) * weight
        for v in range(vectors):
            _weigh(deltas + (row * stride + v * LANES), live + v * LANES, weight)
