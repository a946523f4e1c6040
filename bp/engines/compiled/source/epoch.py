"""The loop over an epoch's updates, as each thread runs it."""

from typing import Any

from bp.engines.compiled.layout import APPLY, EVALUATE, GROUP, SUM, TRAIN
from bp.engines.compiled.source.descent import STEP_SIZE, copy_block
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
from bp.engines.compiled.source.scales import gradient_of_scales, scale_inputs, update_scales
from bp.engines.compiled.source.squares import clipped_scale, square_matrices, watch_slopes
from bp.engines.compiled.source.updates import apply_total, update_layer
from bp.engines.compiled.source.words import add_words, update_words
from bp.engines.packing import PAD


@compiled
def _gather(run: Setup, row: int, x: Pointer, y: Pointer, source: int, weight: float) -> None:
    first, last = layer_at(run.layers, 0), layer_at(run.layers, run.layer_count - 1)
    copy_padded(first.inputs + (row * first.input_stride + 1), x + source * run.cells, run.cells)
    copy_padded(last.targets + row * last.stride, y + source * last.fan_out, last.fan_out)
    run.row_losses[row] = weight


@compiled
def _score(run: Setup, thread: int, update: int, trains: bool, first: int, stop: int, upcoming: int) -> None:
    hidden = run.layer_count - 1
    lowest, last = layer_at(run.layers, 0), layer_at(run.layers, hidden)
    if run.scale_count:
        scale_inputs(run, lowest, thread, first, stop)
    if run.lookups:
        look_up(run, lowest, thread, first, stop)
    if run.bags:
        add_words(run, lowest, thread, first, stop)
    linear_rows, linear = stop - first if run.has_linear_path else 0, first * lowest.stride + lowest.unit_columns
    for number in range(run.layer_count):
        layer, keys = layer_at(run.layers, number), run.keys + 2 * (update * hidden + number)
        finish, masks = layer.finish_to_train if trains else layer.finish_to_score, run.masks + thread * run.masks_size
        forward(run, layer, finish, keys, masks, first, stop, upcoming if number == 0 else run.rows)
        if number == 0:
            copy_block(
                last.outputs + first * last.stride,
                last.stride,
                lowest.outputs + linear,
                lowest.stride,
                linear_rows,
                last.columns,
            )
    losses_and_deltas(run, last, first, stop)
    copy_block(
        lowest.deltas + linear, lowest.stride, last.deltas + first * last.stride, last.stride, linear_rows, last.columns
    )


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
        run.sources[row] = order[row]
    _score(run, thread, update, True, first, stop, (update + 1) * run.batch)
    packed = run.scratch + (thread * run.scratch_size + GROUP * run.stack_size)
    masks = run.masks + thread * run.masks_size
    for number in range(run.layer_count - 1, 0, -1):
        backward(layer_at(run.layers, number), layer_at(run.layers, number - 1), run.keys, packed, masks, first, stop)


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
            run.sources[first + i] = run.rows + start + i
        _score(run, thread, 0, False, first, first + count, run.rows)
        for i in range(count):
            copy(run.valid_z + (start + i) * last.fan_out, last.outputs + (first + i) * last.stride, last.fan_out)
            run.valid_losses[start + i] = run.row_losses[first + i]


@compiled
def _update_table(
    run: Setup, mode: int, thread: int, update: int, step: Pointer, squares: Pointer, only_measures: bool
) -> None:
    """The lookups and the words, from the whole batch's rows. Those are this worker's own, or have been exchanged."""
    layer, batch = layer_at(run.layers, 0), min(run.batch, run.rows - update * run.batch)
    deltas, stride = layer.deltas, layer.stride
    cells, cells_stride = layer.inputs + (1 + layer.fan_in), layer.input_stride
    if mode == APPLY:
        deltas, stride = run.total + run.rows_sent_at, run.sent_row_size
        cells, cells_stride = deltas + layer.columns, stride
    if run.lookups:
        update_lookups(run, layer, thread, batch, step, deltas, stride, cells, cells_stride, squares, only_measures)
    if run.bags:
        of_words = squares + run.lookups * layer.columns
        update_words(run, layer, thread, update, batch, step, deltas, stride, of_words, only_measures)


@compiled
def _take_stock(run: Setup, update: int, batch: int) -> None:
    _add_up_losses(run, update, batch)
    if run.first_watched <= update <= run.last_watched:
        first, stop = batch * run.first_shard // run.shards, batch * run.stop_shard // run.shards
        for number in range(run.layer_count - 1):
            watch_slopes(layer_at(run.layers, number), first, stop)


@compiled
def _clipped(run: Setup, thread: int, step: Pointer, squares: Pointer) -> Any:
    """This thread's own copy of the step."""
    own = run.scratch + thread * run.scratch_size
    copy(own, step, STEP_SIZE)
    own[0] = clipped_scale(run, squares, own + PAD, step[0])
    return own


@compiled
def work(address: int, mode: int, thread: int, first_update: int, stop_update: int) -> None:
    """Weights are moved as their gradient is worked out, unless it must first be exchanged or measured whole."""
    run, meetings = run_at(address, 0), 0
    first = layer_at(run.layers, 0)
    if mode == EVALUATE:
        _evaluate(run, thread)
    for update in range(first_update, stop_update):
        batch, step = min(run.batch, run.rows - update * run.batch), run.steps + update * STEP_SIZE
        measures = run.clip > 0 or update == run.last_watched
        # The scales' gradient needs that of the first layer's weights, and those weights before they move.
        written = run.matrix_count if mode != TRAIN or measures else min(1, run.scale_count)
        squares = run.watched_squares if update == run.last_watched else run.squares
        if mode != APPLY:
            _deltas(run, thread, update, batch)
            meetings = meet(run, meetings)
            if thread == 0:
                _take_stock(run, update, batch)
            for number in range(run.matrix_count - 1, -1, -1):
                update_layer(run, layer_at(run.layers, number), SUM if number < written else TRAIN, thread, batch, step)
        if mode == SUM:
            if run.lookups or run.bags:
                send_rows(run, first, thread, batch)
            continue
        if measures:
            meetings = meet(run, meetings)
        _update_table(
            run,
            mode,
            thread,
            update,
            step,
            squares + (square_matrices(run, thread, squares) if measures else 0),
            measures,
        )
        if run.scale_count:
            meetings = meet(run, meetings)
            gradient_of_scales(run, first, thread, squares)
        if written:
            meetings = meet(run, meetings)
        if run.clip > 0:
            step = _clipped(run, thread, step, squares)
        if measures:
            _update_table(run, mode, thread, update, step, squares, False)
        for number in range(written):
            apply_total(run, layer_at(run.layers, number), thread, step)
        if run.scale_count and thread == 0:
            update_scales(run, first, step)
        meetings = meet(run, meetings)
