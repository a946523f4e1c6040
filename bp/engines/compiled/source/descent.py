"""What is done with a block of a gradient: the optimizer's step, or a copy for the other workers."""

from typing import Any

from bp import optimizers
from bp.engines.compiled.source.lanes import move, on_one_vector
from bp.engines.compiled.source.machine import (
    LANES,
    REAL,
    Layer,
    Pointer,
    Setup,
    compiled,
    prefetch,
    prefetch_block,
)
from bp.engines.compiled.vectors import Cell, Lanes, cases
from bp.engines.tracing import Symbol

_IN_CACHE = 30_000  # parameters
STEP_SIZE = len(optimizers.Step._fields)
RATE, SHRINKAGE = map(optimizers.Step._fields.index, ("rate", "shrinkage"))


@on_one_vector
def _step(xp: Lanes, code: Any, step: list[Symbol], is_weight: Symbol, gradient: Cell, w: Cell, *moments: Cell) -> None:
    for rule in cases(xp.builder, code, optimizers.RULES.values()):
        old = [cell.get() for cell in moments[: rule.moments]]
        new_w, new = optimizers.update(xp, rule, w.get(), gradient.get(), is_weight, old, optimizers.Step(*step))
        for cell, value in zip((w, *moments), (new_w, *new), strict=False):
            cell.set(value)


@on_one_vector
def _shrink(xp: Lanes, w: Cell, amount: Symbol) -> None:
    w.set(optimizers.shrink(xp, w.get(), amount))


@compiled
def copy_block(target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, width: int) -> None:
    for i in range(rows):
        for j in range(width // LANES):
            prefetch(source + ((i + 16) * source_row + j * LANES))
            move(target + (i * target_row + j * LANES), source + (i * source_row + j * LANES))


@compiled
def prefetch_state(run: Setup, w: Pointer, count: int) -> None:
    """Weights and their moments, so that they arrive while their gradient is worked out."""
    if run.moment_stride > _IN_CACHE:
        prefetch_block(w, run.moment_stride, 3, count)


@compiled
def descend(run: Setup, layer: Layer, s: Pointer, w: Pointer, gradient: Pointer, biases: int, count: int) -> None:
    """Moves a tile of `count` parameters, of which the first `biases` are biases."""
    rule, gap, shrinkage = run.rule, run.moment_stride, s[SHRINKAGE]
    step = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], shrinkage)
    for at in range(0, biases, LANES):
        _step(rule, step, REAL(0), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))
    for at in range(biases, count, LANES):
        _step(rule, step, REAL(1), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))
    if layer.is_first and shrinkage > 0:
        for at in range(biases, count, LANES):
            _shrink(w + at, shrinkage)
