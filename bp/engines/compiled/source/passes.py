"""Forward and backward over a run of a batch's rows. Rows are independent here, so threads may split them freely."""

from bp.engines.compiled.source.lanes import on_one_vector
from bp.engines.compiled.source.machine import (
    LANES,
    LINE,
    PANEL,
    Layer,
    Masks,
    Pointer,
    Setup,
    Words,
    compiled,
    layer_at,
    prefetch,
    prefetch_block,
    run_stage,
)
from bp.engines.compiled.source.sparse import STRIP, mask_rows, sparse_product, strip
from bp.engines.compiled.source.tiles import tile, tile_rows, transpose
from bp.engines.compiled.vectors import Cell, Lanes

HEAD = 128  # numbers of each sample that are fetched a whole batch ahead
_LONG = 100  # links from which a layer is too large for its results to be in cache, and a tile slow enough to hide that
_DEPTH = 1100  # rows of a panel that are used together, which must fit the second-level cache


@on_one_vector
def _multiply(xp: Lanes, value: Cell, factor: Cell) -> None:
    value.set(value.get() * factor.get())


@compiled
def prefetch_samples(run: Setup, first: int, stop: int) -> None:
    inputs, outputs = run.cells, layer_at(run.layers, run.layer_count - 1).fan_out
    for place in range(first, stop):
        source = run.order[place]
        prefetch_block(run.x + source * inputs, 0, 1, min(inputs, HEAD) + LINE)
        prefetch_block(run.y + source * outputs, 0, 1, min(outputs, HEAD) + LINE)
        prefetch(run.row_weights + source)


@compiled
def _forward_sparse(layer: Layer, masks: Masks, first: int, stop: int) -> int:
    """Leaves z in as many whole strips as the layer has, and returns their width."""
    if not layer.sparse_inputs or layer.columns < STRIP:
        return 0
    stride, a_row, gap = layer.stride, layer.input_stride, layer.panel_rows * PANEL
    mask_rows(layer.inputs + 1, a_row, layer.fan_in, first, stop, masks)
    for column in range(0, layer.columns - STRIP + 1, STRIP):
        panels, z = layer.weights + column * layer.panel_rows, layer.outputs + (first * stride + column)
        for row in range(stop - first):
            strip(1, layer.inputs, 0, panels, 0, gap, z + row * stride, layer.resumes, 0)  # the bias
        a = layer.inputs + (first * a_row + 1)
        sparse_product(a, a_row, layer.fan_in, masks, panels + PANEL, gap, z, stride, stop - first, 1)
    return int(layer.columns // STRIP * STRIP)


@compiled
def forward(
    run: Setup, layer: Layer, finish: int, keys: Words, masks: Masks, first: int, stop: int, upcoming: int
) -> None:
    """Equation (1). Between tiles, it fetches the batch at `upcoming` in the order.

    `finish` is the stage from z to the outputs. The last layer has none. Without a norm, each tile is finished while it
    is in cache.
    """
    by_tiles = finish != 0 and not layer.has_norm
    links, resumes = 1 + layer.fan_in, layer.resumes
    done = _forward_sparse(layer, masks, first, stop)
    if done and by_tiles:
        run_stage(finish, layer, first, stop, 0, done, keys)
    for column in range(done, layer.columns, PANEL):
        width = min(PANEL, layer.columns - column)
        panel, step = layer.weights + column * layer.panel_rows, tile_rows(width)
        for k in range(0, links, _DEPTH):
            depth = min(_DEPTH, links - k)
            ahead, ahead_step = panel + (k + depth) * width, width * step // max(step, stop - first) + 1
            for row in range(first, stop, step):
                rows = min(step, stop - row)
                a, c = layer.inputs + (row * layer.input_stride + k), layer.outputs + (row * layer.stride + column)
                if depth > _LONG:
                    prefetch_block(c, layer.stride, rows, width)
                    prefetch_block(layer.slopes + (row * layer.stride + column), layer.stride, rows, width)
                tile(
                    rows,
                    width,
                    a,
                    layer.input_stride,
                    1,
                    panel + k * width,
                    width,
                    depth,
                    c,
                    layer.stride,
                    k + resumes,
                    0,
                    ahead,
                    ahead_step,
                )
                ahead = ahead + depth * ahead_step
                if column + k == 0:
                    prefetch_samples(run, upcoming + row, min(upcoming + row + rows, run.rows))
                if by_tiles and k + depth == links:
                    run_stage(finish, layer, row, row + rows, column, min(column + width, layer.unit_columns), keys)
    if layer.has_norm:
        run_stage(finish, layer, first, stop, 0, layer.unit_columns, keys)


@compiled
def _pack_transposed(layer: Layer, first_input: int, width: int, packed: Pointer) -> None:
    for column in range(0, layer.columns, PANEL):
        panel_width = min(PANEL, layer.columns - column)
        panel = layer.weights + (column * layer.panel_rows + (1 + first_input) * panel_width)
        for i in range(0, width, LANES):
            for j in range(0, panel_width, LANES):
                transpose(panel + (i * panel_width + j), panel_width, packed + ((column + j) * width + i), width)


@compiled
def _backward_sparse(layer: Layer, below: Layer, packed: Pointer, masks: Masks, first: int, stop: int) -> int:
    """Finishes as many whole strips as the layer below has, and returns their width."""
    if not layer.sparse_deltas or below.unit_columns < STRIP:
        return 0
    stride, gap, a = below.stride, layer.columns * PANEL, layer.deltas + first * layer.stride
    mask_rows(layer.deltas, layer.stride, layer.fan_out, first, stop, masks)
    for column in range(0, below.unit_columns - STRIP + 1, STRIP):
        deltas, slopes = below.deltas + (first * stride + column), below.slopes + (first * stride + column)
        for panel in range(STRIP // PANEL):
            _pack_transposed(layer, column + panel * PANEL, PANEL, packed + panel * gap)
        sparse_product(a, layer.stride, layer.fan_out, masks, packed, gap, deltas, stride, stop - first, 0)
        for row in range(0 if below.pass_back else stop - first):
            for j in range(row * stride, row * stride + STRIP, LANES):
                _multiply(deltas + j, slopes + j)
    return int(below.unit_columns // STRIP * STRIP)


@compiled
def backward(layer: Layer, below: Layer, keys: Words, packed: Pointer, masks: Masks, first: int, stop: int) -> None:
    """Equation (4): from this layer's deltas to those of the one below."""
    stride = below.stride
    for column in range(_backward_sparse(layer, below, packed, masks, first, stop), below.unit_columns, PANEL):
        width = min(PANEL, below.unit_columns - column)
        step, deltas, slopes = tile_rows(width), below.deltas + column, below.slopes + column
        _pack_transposed(layer, column, width, packed)
        for k in range(0, layer.fan_out, _DEPTH):
            depth = min(_DEPTH, layer.fan_out - k)
            for row in range(first, stop, step):
                rows = min(step, stop - row)
                a, c = layer.deltas + (row * layer.stride + k), deltas + row * stride
                if depth > _LONG:
                    prefetch_block(c, stride, rows, width)
                    prefetch_block(slopes + row * stride, stride, rows, width)
                tile(rows, width, a, layer.stride, 1, packed + k * width, width, depth, c, stride, k, 0, a, 0)
                if k + depth == layer.fan_out and not below.pass_back:
                    for r in range(row, row + rows):
                        for j in range(width // LANES):
                            _multiply(deltas + (r * stride + j * LANES), slopes + (r * stride + j * LANES))
    if below.pass_back:
        run_stage(below.pass_back, below, first, stop, 0, below.unit_columns, keys)
