"""A learnt scale for each of a table's columns, by which all its inputs are multiplied.

A weight's gradient holds that scale as a factor, so the scale's own is Σ W ∘ ∂J/∂W over the column's weights, divided
by the scale. For each unit, the products of a looked-up column or a bag are summed in order. Those sums and the
products of plain inputs go to PAD running sums, which are then added from first to last.
"""

from bp import columns
from bp.engines.compiled.source.descent import RATE, SHRINKAGE, STEP_SIZE, descend
from bp.engines.compiled.source.lanes import on_one_vector
from bp.engines.compiled.source.machine import LANES, PANEL, REAL, Layer, Pointer, Setup, compiled, copy
from bp.engines.compiled.source.squares import add, clear
from bp.engines.compiled.vectors import Cell, Lanes
from bp.engines.packing import PAD
from bp.engines.tracing import Symbol

_SCALE_RATE = columns.SCALE_RATE


@on_one_vector
def _scale(xp: Lanes, gradient: Cell, factor: Symbol) -> None:
    gradient.set(gradient.get() * factor)


@on_one_vector
def _add_product(xp: Lanes, total: Cell, w: Cell, gradient: Cell) -> None:
    total.set(total.get() + w.get() * gradient.get())


@on_one_vector
def _multiply(xp: Lanes, value: Cell, factor: Cell) -> None:
    value.set(value.get() * factor.get())


@compiled
def scale_inputs(run: Setup, layer: Layer, thread: int, first: int, stop: int) -> None:
    """Gives this thread the factor of each cell and each bag, and multiplies these rows' plain inputs by theirs."""
    factors, whole = run.factors + thread * run.factors_size, layer.fan_in // LANES * LANES
    for at in range(run.cells + run.bags):
        factors[at] = run.scales[run.owners[at]]
    for row in range(first, stop):
        inputs = layer.inputs + (row * layer.input_stride + 1)
        for at in range(0, whole, LANES):
            _multiply(inputs + at, factors + at)
        for at in range(whole, layer.fan_in):
            inputs[at] *= factors[at]


@compiled
def scale_gradient(products: Pointer, gradient: Pointer, w: Pointer, rows: int, width: int, factor: float) -> None:
    """For weights whose gradient was worked out without their factor. It adds to each unit's sum of products."""
    for row in range(rows):
        for j in range(0, width, LANES):
            _scale(gradient + (row * width + j), REAL(factor))
            _add_product(products + j, w + (row * width + j), gradient + (row * width + j))


@compiled
def gradient_of_scales(run: Setup, layer: Layer, thread: int, squares: Pointer) -> None:
    """For this thread's share of the columns. The plain inputs' weights must not have moved yet."""
    sums, columns = run.scale_sums + thread * PAD, layer.columns
    for column in range(run.scale_count * thread // run.threads, run.scale_count * (thread + 1) // run.threads):
        clear(sums, PAD)
        for member in range(run.member_starts[column], run.member_starts[column + 1]):
            cell = run.members[member]
            if cell >= layer.fan_in:
                for j in range(0, columns, LANES):
                    add(sums + j % PAD, run.products + ((cell - layer.fan_in) * columns + j))
                continue
            for left in range(0, columns, PANEL):
                width, gradient = min(PANEL, columns - left), run.total + ((1 + cell) * columns + left)
                w = layer.weights + (left * layer.panel_rows + (1 + cell) * width)
                for j in range(0, width, LANES):
                    _add_product(sums + (left + j) % PAD, w + j, gradient + j)
        total, scale = REAL(0), run.scales[column]
        for j in range(PAD):
            total += sums[j]
        run.scale_gradients[column] = slope = total / scale if scale != 0 else REAL(0)
        squares[run.squares_size - (run.scale_count + PAD - 1) // PAD * PAD + column] = slope * slope


@compiled
def update_scales(run: Setup, layer: Layer, step: Pointer) -> None:
    own = run.scale_sums  # whose first thread's share is free by now
    copy(own, step, STEP_SIZE)
    own[RATE], own[SHRINKAGE] = step[RATE] * REAL(_SCALE_RATE), 0
    descend(run, layer, own, run.scales, run.scale_gradients, 0, (run.scale_count + PAD - 1) // PAD * PAD)
