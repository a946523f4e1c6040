"""The first layer's ramps and levels (see bp/tables.py), by lookup.

With S the running sums of a number's weight rows, its ramps times those rows come to S[bin] + fraction * (S[bin + 1] -
S[bin]), less a constant for their centres. The gradient is the mirror image: a running sum of δ from the top bin down.

Every sum goes through the columns, or through a bin's rows, in order. Shards play no part: workers send each other
their rows' δ, which is usually smaller than this gradient, and each works all of it out.
"""

from bp.engines.compiled.layout import TABLE_ROWS
from bp.engines.compiled.source import bands
from bp.engines.compiled.source.bands import BAND
from bp.engines.compiled.source.descent import descend
from bp.engines.compiled.source.lanes import copy_padded
from bp.engines.compiled.source.machine import REAL, Layer, Pointer, Setup, compiled
from bp.engines.compiled.source.scales import scale_gradient
from bp.engines.compiled.source.squares import add_squares, clear
from bp.engines.packing import PAD


@compiled
def _within(cell: float, count: int) -> int:
    return max(0, min(int(cell), count - 1))


@compiled
def _scratch(run: Setup, layer: Layer, thread: int) -> tuple[Pointer, Pointer, Pointer]:
    """Room for a row of sums, for a fraction for each cell, and for a table that is one band wide."""
    row = run.lookup_scratch + thread * run.lookup_scratch_size
    fractions = row + layer.columns
    return row, fractions, fractions + (run.capacity * run.lookups + PAD - 1) // PAD * PAD


@compiled
def _factors(run: Setup, layer: Layer, thread: int) -> Pointer:
    """Of the columns that are looked up."""
    return run.factors + (thread * run.factors_size + layer.fan_in)


@compiled
def _add_numbers(run: Setup, layer: Layer, thread: int, first: int, stop: int, begin: int, end: int) -> None:
    """The columns from `begin` to `end`. Their running sums lie end to end in one table."""
    (constant, fractions, sums), factors = _scratch(run, layer, thread), _factors(run, layer, thread)
    places, starts, stride, count = run.places + thread * run.places_size, run.starts, layer.stride, end - begin
    for column in range(begin, end):
        cells, ramps = layer.inputs + (1 + layer.fan_in + column), starts[column + 1] - starts[column]
        table_row, cells_stride = starts[column] - starts[begin] + column - begin, layer.input_stride
        for row in range(first, stop):
            position, at = cells[row * cells_stride], (row - first) * count + column - begin
            place = _within(position, ramps)
            places[at], fractions[at] = table_row + place, position - REAL(place)
    for unit in range(0, layer.columns, BAND):
        width, w = min(BAND, layer.columns - unit), run.lookup_weights + unit * starts[run.lookups]
        for column in range(begin, end):
            start, table = starts[column], sums + (starts[column] - starts[begin] + column - begin) * width
            bands.running_sums(
                width,
                w + start * width,
                run.centres + start,
                starts[column + 1] - start,
                table,
                constant + unit,
                factors[column],
            )
        # The weights that come next are fetched meanwhile.
        ahead = (
            w + (starts[run.lookups] * width + starts[begin] * width)
            if unit + BAND < layer.columns
            else run.lookup_weights + starts[end] * width
        )
        z = layer.outputs + (first * stride + unit)
        for i in range(stop - first):
            at = i * count
            bands.interpolate(width, z + i * stride, begin, sums, places + at, fractions + at, count, ahead + i * width)


@compiled
def look_up(run: Setup, layer: Layer, thread: int, first: int, stop: int) -> None:
    """Leaves these rows' share of z in the layer's outputs. The product with the plain inputs goes on from there."""
    constant, places = _scratch(run, layer, thread)[0], run.places + thread * run.places_size
    starts, numbers, begin = run.starts, run.numbers, 0
    for unit in range(0, layer.columns, BAND):
        bands.clear(min(BAND, layer.columns - unit), constant + unit)
    for end in range(1, numbers + 1):
        if end == numbers or starts[end + 1] - starts[begin] + end + 1 - begin > TABLE_ROWS:
            _add_numbers(run, layer, thread, first, stop, begin, end)
            begin = end
    categories, factors = run.lookups - numbers, _factors(run, layer, thread) + numbers
    for row in range(first, stop):
        codes = layer.inputs + (row * layer.input_stride + 1 + layer.fan_in + numbers)
        z = layer.outputs + row * layer.stride
        for i in range(categories):
            start, stop_level = starts[numbers + i], starts[numbers + i + 1]
            level = start + _within(codes[i], stop_level - start + 1)
            places[i] = level if level < stop_level else -1
        for unit in range(0, layer.columns, BAND):
            w = run.lookup_weights + unit * starts[run.lookups]
            bands.add_levels(
                min(BAND, layer.columns - unit), z + unit, numbers, constant + unit, w, places, factors, categories
            )


@compiled
def update_lookups(
    run: Setup,
    layer: Layer,
    thread: int,
    batch: int,
    step: Pointer,
    deltas: Pointer,
    stride: int,
    cells: Pointer,
    cells_stride: int,
    squares: Pointer,
    only_measures: bool,
) -> None:
    """Equation (5) and the update, for this thread's share of the columns. The rows are the whole batch's.

    If it only measures, the weights stay as they are, and the gradient's squares go to `squares`.
    """
    total, fractions, gradient = _scratch(run, layer, thread)
    following, starts, turn = run.places + thread * run.places_size, run.starts, 0
    firsts = following + batch  # each bin's rows are a linked list
    for unit in range(0, layer.columns, BAND):
        bands.clear(min(BAND, layer.columns - unit), total + unit)
        bands.add_rows(min(BAND, layer.columns - unit), total + unit, deltas + unit, stride, batch)
    for column in range(run.lookups):
        start, count, is_number = starts[column], starts[column + 1] - starts[column], column < run.numbers
        for place in range(count + 1):
            firsts[place] = -1
        for row in range(batch - 1, -1, -1):
            cell = cells[row * cells_stride + column]
            place = _within(cell, count if is_number else count + 1)
            following[row], firsts[place], fractions[row] = firsts[place], row, cell - REAL(place)
        for unit in range(0, layer.columns, BAND):
            turn += 1
            if turn % run.threads != thread:
                continue
            width = min(BAND, layer.columns - unit)
            w = run.lookup_weights + (unit * starts[run.lookups] + start * width)
            if is_number:
                lists, ramps = (firsts, following), (fractions, run.centres + start, total + unit)
                bands.ramp_gradients(width, gradient, count, deltas + unit, stride, lists, ramps, w, run.moment_stride)
            else:
                bands.level_gradients(
                    width, gradient, count, deltas + unit, stride, firsts, following, w, run.moment_stride
                )
            at = column * layer.columns + unit
            if run.scale_count:
                clear(run.products + at, width)
                scale_gradient(run.products + at, gradient, w, count, width, _factors(run, layer, thread)[column])
            if only_measures:
                clear(squares + at, width)
                add_squares(squares + at, gradient, count, width)
            else:
                descend(run, layer, step, w, gradient, 0, count * width)


@compiled
def send_rows(run: Setup, layer: Layer, thread: int, batch: int) -> None:
    """This worker's rows, δ and cells, go in its first span's sums. All other rows are 0, so adding is exact."""
    first, stop = batch * run.first_shard // run.shards, batch * run.stop_shard // run.shards
    for span in range(run.spans):
        for row in range(batch * thread // run.threads, batch * (thread + 1) // run.threads):
            sent = run.outbox + (span * run.sent_size + run.rows_sent_at + row * run.sent_row_size)
            for at in range(0, run.sent_row_size, BAND):
                bands.clear(min(BAND, run.sent_row_size - at), sent + at)
            if span == 0 and first <= row < stop:
                copy_padded(sent, layer.deltas + row * layer.stride, layer.columns)
                cells = layer.inputs + (row * layer.input_stride + 1 + layer.fan_in)
                copy_padded(sent + layer.columns, cells, run.lookups)
