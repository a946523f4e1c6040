"""The loop over an epoch's updates, as each thread runs it."""

from bp.engines.compiled.layout import APPLY, EVALUATE, GROUP, SUM
from bp.engines.compiled.source.descent import STEP_SIZE
from bp.engines.compiled.source.lanes import copy_padded
from bp.engines.compiled.source.lookup import look_up, send_rows, update_lookups
from bp.engines.compiled.source.machine import (
    Pointer,
    Setup,
    compiled,
    copy,
    layer_at,
    meet,
    prefetch_block,
    run_at,
)
from bp.engines.compiled.source.outputs import losses_and_deltas
from bp.engines.compiled.source.passes import HEAD, backward, forward, prefetch_samples
from bp.engines.compiled.source.updates import apply_total, update_layer


@compiled
def _gather(run: Setup, row: int, x: Pointer, y: Pointer, source: int, weight: float) -> None:
    first, last = layer_at(run.layers, 0), layer_at(run.layers, run.layer_count - 1)
    copy_padded(first.inputs + (row * first.input_stride + 1), x + source * run.cells, run.cells)
    copy_padded(run.targets + row * last.stride, y + source * last.fan_out, last.fan_out)
    run.row_losses[row] = weight


@compiled
def _score(run: Setup, thread: int, update: int, dropout: int, first: int, stop: int, upcoming: int) -> None:
    hidden = run.layer_count - 1
    if run.lookups:
        look_up(run, layer_at(run.layers, 0), thread, first, stop)
    for number in range(run.layer_count):
        keys = run.keys + 2 * (update * hidden + number)
        forward(
            run,
            layer_at(run.layers, number),
            number < hidden,
            keys,
            dropout,
            run.masks + thread * run.masks_size,
            first,
            stop,
            upcoming if number == 0 else run.rows,
        )
    losses_and_deltas(run, layer_at(run.layers, hidden), first, stop)


@compiled
def _deltas(run: Setup, thread: int, update: int, batch: int) -> None:
    """Of this thread's part of this worker's rows."""
    start = batch * run.first_shard // run.shards
    count = batch * run.stop_shard // run.shards - start
    first, stop = start + count * thread // run.threads, start + count * (thread + 1) // run.threads
    order, inputs = run.order + update * run.batch, run.cells
    for row in range(first, stop):
        if inputs > HEAD and row + 2 < stop:
            prefetch_block(run.x + order[row + 2] * inputs, 0, 1, inputs)
        if run.lookups and row + 12 < stop:  # the update has pushed what was fetched earlier out of the cache
            prefetch_samples(run, update * run.batch + row + 12, update * run.batch + row + 13)
        _gather(run, row, run.x, run.y, order[row], float(run.row_weights[order[row]]))
    _score(run, thread, update, run.drop_below, first, stop, (update + 1) * run.batch)
    packed = run.scratch + (thread * run.scratch_size + GROUP * run.stack_size)
    masks = run.masks + thread * run.masks_size
    for number in range(run.layer_count - 1, 0, -1):
        backward(layer_at(run.layers, number), layer_at(run.layers, number - 1), packed, masks, first, stop)


@compiled
def _add_up_losses(run: Setup, update: int, batch: int) -> None:
    for shard in range(run.first_shard, run.stop_shard):
        total = 0.0
        for row in range(batch * shard // run.shards, batch * (shard + 1) // run.shards):
            total += run.row_losses[row]
        run.shard_losses[update * run.shards + shard] = total


@compiled
def _evaluate(run: Setup, thread: int) -> None:
    last, room = layer_at(run.layers, run.layer_count - 1), run.capacity // run.threads
    first = thread * room
    for start in range(first, run.valid_rows, room * run.threads):
        count = min(room, run.valid_rows - start)
        for i in range(count):
            _gather(run, first + i, run.valid_x, run.valid_y, start + i, 1.0)
        _score(run, thread, 0, 0, first, first + count, run.rows)
        for i in range(count):
            copy(run.valid_z + (start + i) * last.fan_out, last.outputs + (first + i) * last.stride, last.fan_out)
            run.valid_losses[start + i] = run.row_losses[first + i]


@compiled
def _update_lookups(run: Setup, mode: int, thread: int, batch: int, step: Pointer) -> None:
    if not run.lookups:
        return
    layer = layer_at(run.layers, 0)
    if mode == SUM:
        send_rows(run, layer, thread, batch)
    elif mode == APPLY:
        rows, size = run.total + run.rows_sent_at, run.sent_row_size
        update_lookups(run, layer, thread, batch, step, rows, size, rows + layer.columns, size)
    else:
        cells = layer.inputs + (1 + layer.fan_in)
        update_lookups(run, layer, thread, batch, step, layer.deltas, layer.stride, cells, layer.input_stride)


@compiled
def work(address: int, mode: int, thread: int, first_update: int, stop_update: int) -> None:
    run = run_at(address, 0)
    if mode == EVALUATE:
        _evaluate(run, thread)
    for update in range(first_update, stop_update):
        batch, step = min(run.batch, run.rows - update * run.batch), run.steps + update * STEP_SIZE
        if mode == APPLY:
            for number in range(run.layer_count):
                apply_total(run, layer_at(run.layers, number), thread, step)
            _update_lookups(run, mode, thread, batch, step)
            continue
        _deltas(run, thread, update, batch)
        meet(run, 2 * (update - first_update) + 1)
        if thread == 0:
            _add_up_losses(run, update, batch)
        for number in range(run.layer_count - 1, -1, -1):
            update_layer(run, layer_at(run.layers, number), mode, thread, batch, step)
        _update_lookups(run, mode, thread, batch, step)
        meet(run, 2 * (update - first_update) + 2)
