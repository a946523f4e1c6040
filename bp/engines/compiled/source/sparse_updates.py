"""Equation (5) and the update for a layer whose deltas are often 0. The gradient is worked out transposed."""

from bp.engines.compiled.layout import CHUNK, GROUP, SUM
from bp.engines.compiled.source.descent import copy_block, descend, prefetch_state
from bp.engines.compiled.source.machine import (
    LANES,
    PANEL,
    Layer,
    Masks,
    Pointer,
    Setup,
    compiled,
    prefetch_block,
)
from bp.engines.compiled.source.sparse import STRIP, STRIPS_SIZE, mask_columns, strip
from bp.engines.compiled.source.tiles import transpose


@compiled
def _deliver(run: Setup, layer: Layer, mode: int, step: Pointer, sums: Pointer, sent: int, top: int, unit: int) -> None:
    """`sums` has a strip for each unit of a chunk. Each panel's are turned, and then sent or applied."""
    turned = sums + STRIPS_SIZE  # nothing is above the bottom of the stack by now
    for column in range(unit, min(unit + CHUNK, layer.columns), PANEL):
        width = min(PANEL, layer.columns - column)
        for row in range(0, STRIP, LANES):
            for j in range(0, width, LANES):
                transpose(sums + ((column - unit + j) * STRIP + row), STRIP, turned + (row * width + j), width)
        if mode == SUM:
            copy_block(run.outbox + (sent + top * layer.columns + column), layer.columns, turned, width, STRIP, width)
        else:
            descend(
                run, layer, step, layer.weights + (column * layer.panel_rows + top * width), turned, 0, STRIP * width
            )


@compiled
def _update_strips(
    run: Setup, layer: Layer, mode: int, stack: Pointer, masks: Masks, batch: int, step: Pointer, top: int, unit: int
) -> None:
    """The weights from a strip of inputs to a chunk of units, skipping each unit's rows whose δ is 0."""
    units, stride, input_stride = min(CHUNK, layer.columns - unit), layer.stride, layer.input_stride
    height, sent, masks = 0, layer.sent_at, masks + unit
    for shard in range(run.first_shard, run.stop_shard):
        additions, ends_span = run.tree[2 * (shard - run.first_shard)], run.tree[2 * (shard - run.first_shard) + 1]
        first, stop = batch * shard // run.shards, batch * (shard + 1) // run.shards
        for start in range(first, max(stop, first + 1), CHUNK):
            now = additions if start + CHUNK >= stop else 0
            deltas, inputs = layer.deltas + (start * stride + unit), layer.inputs + (start * input_stride + top)
            sums = stack + (height - now) * STRIPS_SIZE
            for j in range(units):
                if stride > 4 * CHUNK:
                    prefetch_block(deltas + (CHUNK + j) * stride, 0, 1, CHUNK)
                if unit == 0 and input_stride > 4 * CHUNK:
                    prefetch_block(inputs + (CHUNK + j) * input_stride, 0, 1, STRIP)
                if start == 0 and mode != SUM:
                    panel = layer.weights + ((unit + j // PANEL * PANEL) * layer.panel_rows + top * PANEL)
                    prefetch_state(run, panel + j % PANEL * STRIP, STRIP)
                strip(masks[j], deltas + j, stride, inputs, input_stride, PANEL, sums + j * STRIP, start - first, now)
            masks = masks + layer.columns
        height += 1 - additions
        if ends_span:
            _deliver(run, layer, mode, step, stack, sent, top, unit)
            height, sent = 0, sent + run.sent_size


@compiled
def update_sparse(run: Setup, layer: Layer, mode: int, thread: int, batch: int, step: Pointer) -> int:
    """This thread's share of the weights on as many whole strips of inputs as there are. Returns those inputs."""
    if not layer.sparse_deltas or layer.fan_in < STRIP:
        return 0
    masks = each = run.masks + thread * run.masks_size
    for shard in range(run.first_shard, run.stop_shard):
        first, stop = batch * shard // run.shards, batch * (shard + 1) // run.shards
        for start in range(first, max(stop, first + 1), CHUNK):
            for unit in range(0, layer.columns, LANES):
                mask_columns(layer.deltas + (start * layer.stride + unit), layer.stride, stop - start, each + unit)
            each = each + layer.columns
    stack = run.scratch + (thread * run.scratch_size + GROUP * run.stack_size)
    strips, chunks = layer.fan_in // STRIP, (layer.columns + CHUNK - 1) // CHUNK
    for block in range(strips * chunks * thread // run.threads, strips * chunks * (thread + 1) // run.threads):
        _update_strips(run, layer, mode, stack, masks, batch, step, 1 + block // chunks * STRIP, block % chunks * CHUNK)
    return int(strips * STRIP)
