"""A gradient's squares, in the order that bp/engines/packing.py gives, and the slopes that show idle units."""

import numpy as np

from bp.engines.compiled.source.lanes import on_one_vector
from bp.engines.compiled.source.machine import LANES, REAL, Layer, Pointer, Setup, compiled, layer_at
from bp.engines.compiled.vectors import Cell, Lanes
from bp.engines.packing import PIECE_ROWS, RUNNING_SUMS


@on_one_vector
def _clear(xp: Lanes, total: Cell) -> None:
    total.set(xp.full_like(total.get(), 0.0))


@on_one_vector
def add(xp: Lanes, total: Cell, term: Cell) -> None:
    total.set(total.get() + term.get())


@on_one_vector
def _add_square(xp: Lanes, total: Cell, term: Cell) -> None:
    total.set(total.get() + term.get() * term.get())


@on_one_vector
def _raise_to(xp: Lanes, largest: Cell, slope: Cell) -> None:
    size = xp.abs(slope.get())
    largest.set(xp.where(size > largest.get(), size, largest.get()))


@compiled
def clear(totals: Pointer, width: int) -> None:
    for j in range(0, width, LANES):
        _clear(totals + j)


@compiled
def add_squares(totals: Pointer, gradient: Pointer, rows: int, width: int) -> None:
    for row in range(rows):
        for j in range(0, width, LANES):
            _add_square(totals + j, gradient + (row * width + j))


@compiled
def square_matrices(run: Setup, thread: int, squares: Pointer) -> int:
    """This thread's share of the pieces of the summed gradient. Returns how many sums all of them have."""
    done, turn = 0, 0
    for number in range(run.matrix_count):
        layer = layer_at(run.layers, number)
        for top in range(0, 1 + layer.fan_in, PIECE_ROWS):
            if turn % run.threads == thread:
                piece, rows = run.total + (layer.sent_at + top * layer.columns), min(PIECE_ROWS, 1 + layer.fan_in - top)
                clear(squares + done, layer.columns)
                add_squares(squares + done, piece, rows, layer.columns)
            done, turn = done + layer.columns, turn + 1
    return done


@compiled
def clipped_scale(run: Setup, squares: Pointer, sums: Pointer, scale: float) -> float:
    """What the summed gradient is multiplied by, in place of `scale`. `sums` is room for the running sums."""
    clear(sums, RUNNING_SUMS)
    for j in range(0, run.squares_size, LANES):
        add(sums + j % RUNNING_SUMS, squares + j)
    total = REAL(0)
    for j in range(RUNNING_SUMS):
        total += sums[j]
    most = REAL(run.clip) / np.sqrt(total)
    return float(most) if most < scale else scale


@compiled
def watch_slopes(layer: Layer, first: int, stop: int) -> None:
    for row in range(first, stop):
        for j in range(0, layer.unit_columns, LANES):
            _raise_to(layer.largest_slopes + j, layer.slopes + (row * layer.stride + j))
