"""Equation (5) and the update, a tile at a time: its shards are summed and its weights moved while it is in cache."""

from bp.engines.compiled.layout import GROUP, SUM
from bp.engines.compiled.source.descent import copy_block, descend, prefetch_state
from bp.engines.compiled.source.machine import (
    PANEL,
    Layer,
    Pointer,
    Setup,
    compiled,
    prefetch_block,
)
from bp.engines.compiled.source.sparse_updates import update_sparse
from bp.engines.compiled.source.squares import clear
from bp.engines.compiled.source.tiles import TILE_SIZE, tile, tile_rows

_BLOCK = 256  # rows of deltas that are used together, so that a large batch is not read from memory for each tile


@compiled
def _update_rows(
    run: Setup, layer: Layer, mode: int, stack: Pointer, batch: int, step: Pointer, column: int, top: int, bottom: int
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
                elif ends_shard and ends_span:
                    prefetch_state(run, weights + row * width, rows * width)
                c = sums + (height - now) * TILE_SIZE
                ahead = a + (depth * stride if start + depth < batch else GROUP * tall - start * stride)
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
                if ends_shard and ends_span and row == 0 and column + width > layer.unit_columns:
                    kept = max(0, layer.unit_columns - column)
                    clear(sums + kept, width - kept)  # a linear path has no bias
                if ends_shard and ends_span and mode == SUM:
                    copy_block(run.outbox + (sent + row * layer.columns), layer.columns, sums, width, rows, width)
                elif ends_shard and ends_span:
                    descend(run, layer, step, weights + row * width, sums, width if row == 0 else 0, rows * width)
                sums = sums + run.stack_size
        height += 1 - additions
        if ends_span:
            height, sent = 0, sent + run.sent_size


@compiled
def apply_total(run: Setup, layer: Layer, thread: int, step: Pointer) -> None:
    """This thread's share of the update from the workers' summed gradient, which is read in its own order."""
    links, columns = 1 + layer.fan_in, layer.columns
    for row in range(links * thread // run.threads, links * (thread + 1) // run.threads):
        for column in range(0, columns, PANEL):
            width, total = min(PANEL, columns - column), run.total + (layer.sent_at + row * columns + column)
            prefetch_block(total + 4 * TILE_SIZE, 0, 1, width)
            w = layer.weights + (column * layer.panel_rows + row * width)
            prefetch_state(run, w + TILE_SIZE, width)
            descend(run, layer, step, w, total, width if row == 0 else 0, width)


@compiled
def update_layer(run: Setup, layer: Layer, mode: int, thread: int, batch: int, step: Pointer) -> None:
    """This thread's share of the layer's weights. `batch` is the rows in the minibatch."""
    done = update_sparse(run, layer, mode, thread, batch, step)
    stack, links = run.scratch + thread * run.scratch_size, 1 + layer.fan_in - done
    first, stop = batch * run.first_shard // run.shards, batch * run.stop_shard // run.shards
    all_rows = links * ((layer.columns + PANEL - 1) // PANEL)  # of all the panels, end to end
    begin, end = all_rows * thread // run.threads, all_rows * (thread + 1) // run.threads
    for number in range(begin // links, (end + links - 1) // links):
        column, top, bottom = number * PANEL, max(0, begin - number * links), min(links, end - number * links)
        width = min(PANEL, layer.columns - column)
        packed = stack + (GROUP * run.stack_size + first * width)
        deltas = layer.deltas + (first * layer.stride + column)
        copy_block(packed, width, deltas, layer.stride, stop - first, width)
        if done and top == 0 < bottom:  # the bias comes before the strips, and the other rows after them
            _update_rows(run, layer, mode, stack, batch, step, column, 0, 1)
            top = 1
        together = GROUP * tile_rows(width)
        for row in range(top + done, bottom + done, together):
            _update_rows(run, layer, mode, stack, batch, step, column, row, min(bottom + done, row + together))
