"""The first layer's words (see bp/tables.py). Only the weights of those in a batch are read or moved.

A row's sum goes through its words in order, and a word's gradient through its rows in order. As with the lookups,
shards play no part: each worker has all the rows' words, and is sent their δ.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from bp.engines.compiled.source import bands
from bp.engines.compiled.source.bands import BAND
from bp.engines.compiled.source.descent import SHRINKAGE, STEP_SIZE, descend
from bp.engines.compiled.source.machine import Layer, Masks, Pointer, Setup, compiled, copy, prefetch_block, primitive
from bp.engines.compiled.source.scales import scale_gradient
from bp.engines.compiled.source.squares import add_squares, clear
from bp.engines.packing import PAD

_AHEAD = 3  # words, whose weights and moments are fetched meanwhile


@primitive(types.int64)
def _lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, cgutils.true_bit)


@compiled
def _scratch(run: Setup, thread: int) -> tuple[Masks, Pointer]:
    """Room for a place and a value for each word of each row of a batch."""
    return run.word_places + thread * run.word_places_size, run.word_scratch + thread * run.word_scratch_size


@compiled
def add_words(run: Setup, layer: Layer, thread: int, first: int, stop: int) -> None:
    """To what the lookups have left in these rows' outputs, if there are any."""
    (places, values), factors = _scratch(run, thread), run.factors + (thread * run.factors_size + run.cells)
    for row in range(first, stop):
        begin = run.word_starts[run.sources[row]]
        count = run.word_starts[run.sources[row] + 1] - begin
        for at in range(count):
            places[at] = word = run.words[begin + at]
            values[at] = run.word_values[begin + at] * factors[run.bag_of_word[word]]
            prefetch_block(run.word_weights + word * layer.columns, 0, 1, layer.columns)
        for unit in range(0, layer.columns, BAND):
            width, z = min(BAND, layer.columns - unit), layer.outputs + (row * layer.stride + unit)
            bands.add_weighted(width, z, run.lookups, run.word_weights + unit, layer.columns, places, values, count)


@compiled
def _sort_by_word(run: Setup, thread: int, update: int, batch: int) -> int:
    """Lists the batch's different words in order, and each one's rows and values. Returns how many there are.

    A word's `end` is where its rows end in those lists. All of them, and all the marks, are 0 between updates.
    """
    (rows, values), order = _scratch(run, thread), run.order + update * run.batch
    found, ends = rows + run.most_words, rows + 2 * run.most_words
    marks, count, taken = ends + run.vocabulary, 0, 0
    for row in range(batch):
        for at in range(run.word_starts[order[row]], run.word_starts[order[row] + 1]):
            word = run.words[at]
            ends[word] += 1
            marks[word >> 6] |= 1 << (word & 63)
    for block in range((run.vocabulary + 63) >> 6):
        bits, marks[block] = marks[block], 0
        while bits:
            found[count] = word = (block << 6) + _lowest_bit(bits)
            ends[word], taken = taken, taken + ends[word]
            bits, count = bits & (bits - 1), count + 1
    for row in range(batch):
        for at in range(run.word_starts[order[row]], run.word_starts[order[row] + 1]):
            place = ends[run.words[at]]
            rows[place], values[place], ends[run.words[at]] = row, run.word_values[at], place + 1
    return count


@compiled
def update_words(
    run: Setup,
    layer: Layer,
    thread: int,
    update: int,
    batch: int,
    step: Pointer,
    deltas: Pointer,
    stride: int,
    squares: Pointer,
    only_measures: bool,
) -> None:
    """Equation (5) and the update, for this thread's share of the units. See `update_lookups`."""
    columns, count = layer.columns, _sort_by_word(run, thread, update, batch)
    left, right = columns // PAD * thread // run.threads * PAD, columns // PAD * (thread + 1) // run.threads * PAD
    (rows, values), factors = _scratch(run, thread), run.factors + (thread * run.factors_size + run.cells)
    found, ends, gradient = rows + run.most_words, rows + 2 * run.most_words, values + run.most_words
    products, own_step, begin = run.products + run.lookups * columns, gradient + columns, 0
    copy(own_step, step, STEP_SIZE)
    for bag in range(run.bags):
        clear(products + (bag * columns + left), right - left if run.scale_count else 0)
        clear(squares + (bag * columns + left), right - left if only_measures else 0)
    for place in range(count):
        word, ahead = found[place], found[min(place + _AHEAD, count - 1)]
        w, bag, end = run.word_weights + (word * columns + left), run.bag_of_word[word], ends[word]
        prefetch_block(run.word_weights + (ahead * columns + left), run.moment_stride, 3, right - left)
        for unit in range(left, right, BAND):
            sums = gradient + (unit - left)
            bands.add_weighted(
                min(BAND, right - unit), sums, 0, deltas + unit, stride, rows + begin, values + begin, end - begin
            )
        if run.scale_count:
            scale_gradient(products + (bag * columns + left), gradient, w, 1, right - left, factors[bag])
        if only_measures:
            add_squares(squares + (bag * columns + left), gradient, 1, right - left)
        else:
            own_step[SHRINKAGE] = step[SHRINKAGE] * run.waits[word]
            descend(run, layer, own_step, w, gradient, 0, right - left)
        begin, ends[word] = end, 0
