"""Equation (5) and the update, a tile at a time: its shards are summed and its weights moved while it is in cache."""

from typing import Any

from bp import optimizers
from bp.engines.compiled.layout import APPLY, SUM
from bp.engines.compiled.source.lanes import Cell, Lanes, move, on_one_vector
from bp.engines.compiled.source.machine import LANES, LINE, PANEL, REAL, Layer, Pointer, Run, compiled, prefetch
from bp.engines.compiled.source.tiles import TILE_SIZE, tile, tile_rows
from bp.engines.tracing import Symbol

_IN_CACHE = 30_000  # parameters
STEP_SIZE = len(optimizers.Step._fields)


@on_one_vector
def _step(xp: Lanes, code: Any, step: list[Symbol], is_weight: Symbol, gradient: Cell, w: Cell, *moments: Cell) -> None:
    for rule in xp.cases(code, optimizers.RULES.values()):
        old = [cell.get() for cell in moments[: rule.moments]]
        new_w, new = optimizers.update(xp, rule, w.get(), gradient.get(), is_weight, old, optimizers.Step(*step))
        for cell, value in zip((w, *moments), (new_w, *new), strict=False):
            cell.set(value)


@compiled
def _copy_block(target: Pointer, target_row: int, source: Pointer, source_row: int, rows: int, width: int) -> None:
    for i in range(rows):
        for j in range(width // LANES):
            prefetch(source + ((i + 16) * source_row + j * LANES))
            move(target + (i * target_row + j * LANES), source + (i * source_row + j * LANES))


@compiled
def _descend(run: Run, s: Pointer, w: Pointer, gradient: Pointer, biases: int, count: int) -> None:
    """Moves a tile of `count` parameters, of which the first `biases` are biases."""
    rule, gap, step = run.rule, run.moment_stride, (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9])
    for at in range(0, biases, LANES):
        _step(rule, step, REAL(0), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))
    for at in range(biases, count, LANES):
        if gap > _IN_CACHE:
            for moment in range(3):  # the next tile's, which arrive while its gradient is worked out
                prefetch(w + (at + count + moment * gap))
        _step(rule, step, REAL(1), gradient + at, w + at, w + (at + gap), w + (at + 2 * gap))


@compiled
def update_layer(run: Run, layer: Layer, mode: int, thread: int, batch: int, step: Pointer) -> None:
    """This thread's share of the layer's tiles. `batch` is the rows in the minibatch."""
    stack = run.scratch + thread * run.scratch_size
    packed, links, shards = stack + run.stack_size, 1 + layer.fan_in, run.shards
    first, stop = batch * run.first_shard // shards, batch * run.stop_shard // shards
    all_rows = links * ((layer.columns + PANEL - 1) // PANEL)  # of all the panels, end to end
    begin, end = all_rows * thread // run.threads, all_rows * (thread + 1) // run.threads
    for number in range(begin // links, (end + links - 1) // links):
        column = number * PANEL
        width = min(PANEL, layer.columns - column)
        if mode != APPLY:
            _copy_block(
                packed + first * width,
                width,
                layer.deltas + (first * layer.stride + column),
                layer.stride,
                stop - first,
                width,
            )
        last_row, tall = min(links, end - number * links), tile_rows(width)
        for row in range(max(0, begin - number * links), last_row, tall):
            rows = min(tall, last_row - row)
            w, sent = (
                layer.weights + (column * layer.panel_rows + row * width),
                layer.sent_at + row * layer.columns + column,
            )
            if mode == APPLY:
                _copy_block(stack, width, run.total + sent, layer.columns, rows, width)
            height, start = 0, first
            for shard in range(run.first_shard, run.stop_shard if mode != APPLY else 0):
                node, depth = run.tree + 2 * (shard - run.first_shard), batch * (shard + 1) // shards - start
                height -= node[0]
                a, c = layer.inputs + (start * layer.input_stride + row), stack + height * TILE_SIZE
                tile(
                    rows,
                    width,
                    a,
                    1,
                    layer.input_stride,
                    packed + start * width,
                    width,
                    depth,
                    c,
                    width,
                    0,
                    node[0],
                    a + LINE,
                    layer.input_stride,
                )
                height, start = height + 1, start + depth
                if mode == SUM and node[1]:
                    _copy_block(run.outbox + sent, layer.columns, stack, width, rows, width)
                    height, sent = 0, sent + run.sent_size
            if mode != SUM:
                _descend(run, step, w, stack, width if row == 0 else 0, rows * width)
