"""Equation (5) and the update, a tile at a time: its shards are summed and its weights moved while it is in cache."""

from typing import Any

from bp import optimizers
from bp.engines.compiled.layout import GROUP, SUM
from bp.engines.compiled.source.lanes import Cell, Lanes, move, on_one_vector
from bp.engines.compiled.source.machine import (
    LANES,
    PANEL,
    REAL,
    Layer,
    Pointer,
    Run,
    compiled,
    prefetch,
    prefetch_block,
)
from bp.engines.compiled.source.tiles import TILE_SIZE, tile, tile_rows
from bp.engines.tracing import Symbol

_BLOCK = 256  # rows of deltas that are used together, so that a large batch is not read from memory for each tile
_IN_CACHE = 30_000  # parameters
STEP_SIZE = len(optimizers.Step._fields)


@on_one_vector
def _step(xp: Lanes, code: Any, step: list[Symbol], is_weight: Symbol, gradient: Cell, w: Cell, *moments: Cell) -> None:
    for rule in xp.cases(code, optimizers.RULES.values()):
        old = [cell.get() for cell in moments[: rule.moments]]
        new_w, new = optimizers.update(xp, rule, w.get(), gradient.get(), is_weight, old, optimizers.Step(*step))
        for cell, value in zip((w, *moments), (new_w, *new), strict=False):
            cell.set(value)


@on_one_vector
def _shrink(xp: Lanes, w: Cell, amount: Symbol) -> None:
    w.set(optimizers.shrink(xp, w.get(), amount))


@compiled
def _copy_block(target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, width: int) -> None:
    for i in range(rows):
        for j in range(width // LANES):
            prefetch(source + ((i + 16) * source_row + j * LANES))
            move(target + (i * target_row + j * LANES), source + (i * source_row + j * LANES))


@compiled
def _descend(run: Run, layer: Layer, s: Pointer, w: Pointer, gradient: Pointer, biases: int, count: int) -> None:
    """Moves a tile of `count` parameters, of which the first `biases` are biases."""
    rule, gap, shrinkage = run.rule, run.moment_stride, s[10]
    step = (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], shrinkage)
    for at in range(0, biases, LANES):
        _step(rule, step, REAL(0), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))
    for at in range(biases, count, LANES):
        if gap > _IN_CACHE:
            for moment in range(3):  # the next tile's, which arrive while its gradient is worked out
                prefetch(w + (at + TILE_SIZE + moment * gap))
        _step(rule, step, REAL(1), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))
    if layer.is_first and shrinkage > 0:
        for at in range(biases, count, LANES):
            _shrink(w + at, shrinkage)


@compiled
def _update_rows(
    run: Run, layer: Layer, mode: int, stack: Pointer, batch: int, step: Pointer, column: int, top: int, bottom: int
) -> None:
    """Some rows of one panel. Each tile has its own stack of sums, so that all can use a block of deltas in turn."""
    width, packed, stride = min(PANEL, layer.columns - column), stack + GROUP * run.stack_size, layer.input_stride
    tall, weights, sent = tile_rows(width), layer.weights + column * layer.panel_rows, layer.sent_at + column
    height = 0
    for shard in range(run.first_shard, run.stop_shard):
        additions, ends_span = run.tree[2 * (shard - run.first_shard)], run.tree[2 * (shard - run.first_shard) + 1]
        first, stop = batch * shard // run.shards, batch * (shard + 1) // run.shards
        for start in range(first, max(stop, first + 1), _BLOCK):  # an empty shard still gives its zeros
            depth, ends_shard, sums = min(_BLOCK, stop - start), start + _BLOCK >= stop, stack
            now = additions if ends_shard else 0
            for row in range(top, bottom, tall):
                rows, a = min(tall, bottom - row), layer.inputs + (start * stride + row)
                if ends_shard and ends_span and mode == SUM:
                    prefetch_block(run.outbox + (sent + row * layer.columns), layer.columns, rows, width)
                c, ahead = (
                    sums + (height - now) * TILE_SIZE,
                    a + (depth * stride if start + depth < batch else GROUP * tall - start * stride),
                )
                tile(
                    rows,
                    width,
                    a,
                    1,
                    stride,
                    packed + start * width,
                    width,
                    depth,
                    c,
                    width,
                    start - first,
                    now,
                    ahead,
                    stride,
                )
                if ends_shard and ends_span and mode == SUM:
                    _copy_block(run.outbox + (sent + row * layer.columns), layer.columns, sums, width, rows, width)
                elif ends_shard and ends_span:
                    _descend(run, layer, step, weights + row * width, sums, width if row == 0 else 0, rows * width)
                sums = sums + run.stack_size
        height += 1 - additions
        if ends_span:
            height, sent = 0, sent + run.sent_size


@compiled
def apply_total(run: Run, layer: Layer, thread: int, step: Pointer) -> None:
    """This thread's share of the update from the workers' summed gradient, which is read in its own order."""
    links, columns = 1 + layer.fan_in, layer.columns
    for row in range(links * thread // run.threads, links * (thread + 1) // run.threads):
        for column in range(0, columns, PANEL):
            width, total = min(PANEL, columns - column), run.total + (layer.sent_at + row * columns + column)
            prefetch_block(total + 4 * TILE_SIZE, 0, 1, width)
            w = layer.weights + (column * layer.panel_rows + row * width)
            _descend(run, layer, step, w, total, width if row == 0 else 0, width)


@compiled
def update_layer(run: Run, layer: Layer, mode: int, thread: int, batch: int, step: Pointer) -> None:
    """This thread's share of the layer's weights. `batch` is the rows in the minibatch."""
    stack, links = run.scratch + thread * run.scratch_size, 1 + layer.fan_in
    first, stop = batch * run.first_shard // run.shards, batch * run.stop_shard // run.shards
    all_rows = links * ((layer.columns + PANEL - 1) // PANEL)  # of all the panels, end to end
    begin, end = all_rows * thread // run.threads, all_rows * (thread + 1) // run.threads
    for number in range(begin // links, (end + links - 1) // links):
        column, top, bottom = number * PANEL, max(0, begin - number * links), min(links, end - number * links)
        width = min(PANEL, layer.columns - column)
        packed, deltas = (
            stack + (GROUP * run.stack_size + first * width),
            layer.deltas + (first * layer.stride + column),
        )
        _copy_block(packed, width, deltas, layer.stride, stop - first, width)
        for row in range(top, bottom, GROUP * tile_rows(width)):
            _update_rows(run, layer, mode, stack, batch, step, column, row, min(bottom, row + GROUP * tile_rows(width)))
