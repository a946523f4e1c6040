"""The inner loops of a lookup. Each keeps its sums for a band of units in registers."""

from collections.abc import Callable, Iterator
from typing import Any

from numba.core import cgutils

from bp.engines.compiled.layout import BAND_VECTORS
from bp.engines.compiled.source.lanes import VECTOR, fma, load, splat, store
from bp.engines.compiled.source.machine import LANES, LINE, emit_prefetch, primitive
from bp.engines.compiled.vectors import I64, cases, emit_loop

BAND = BAND_VECTORS * LANES


class _Band:
    """Emits each operation once for every vector across the band. A value is a list of those vectors."""

    def __init__(self, builder: Any, vectors: int) -> None:
        self.builder, self.width, self._offsets = builder, I64(vectors * LANES), range(0, vectors * LANES, LANES)

    def at(self, pointer: Any, index: Any, stride: Any = None) -> Any:
        """Row `index`, of rows that are one band wide unless a stride is given."""
        return self.builder.gep(pointer, [self.builder.mul(index, self.width if stride is None else stride)])

    def item(self, pointer: Any, index: Any) -> Any:
        return self.builder.load(self.builder.gep(pointer, [index]))

    def zeros(self) -> list[Any]:
        return [VECTOR(None)] * len(self._offsets)

    def each(self, scalar: Any) -> list[Any]:
        return [splat(self.builder, scalar)] * len(self._offsets)

    def load(self, pointer: Any) -> list[Any]:
        return [load(self.builder, self.builder.gep(pointer, [I64(offset)])) for offset in self._offsets]

    def store(self, pointer: Any, value: list[Any]) -> None:
        for offset, vector in zip(self._offsets, value, strict=True):
            store(self.builder, self.builder.gep(pointer, [I64(offset)]), vector)

    def prefetch(self, pointer: Any) -> None:
        for offset in self._offsets[:: max(1, LINE // LANES)]:
            emit_prefetch(self.builder, self.builder.gep(pointer, [I64(offset)]))

    def times(self, value: list[Any], scalar: Any) -> list[Any]:
        return list(map(self.builder.fmul, value, self.each(scalar)))

    def difference(self, left: list[Any], right: list[Any]) -> list[Any]:
        return list(map(self.builder.fsub, left, right))


class _Sum:
    """A running sum for each unit of a band."""

    def __init__(self, band: _Band, start: list[Any] | None = None) -> None:
        self._builder = band.builder
        self._places = [cgutils.alloca_once_value(band.builder, each) for each in start or band.zeros()]

    def value(self) -> list[Any]:
        return list(map(self._builder.load, self._places))

    def add(self, term: list[Any]) -> None:
        for place, vector in zip(self._places, term, strict=True):
            self._builder.store(self._builder.fadd(self._builder.load(place), vector), place)

    def add_product(self, left: list[Any], right: list[Any]) -> None:
        for place, *factors in zip(self._places, left, right, strict=True):
            self._builder.store(fma(self._builder, *factors, self._builder.load(place)), place)


def _on_a_band(emit: Callable[..., None]) -> Any:
    """For compiled code to call, with the band's width first."""

    def for_each_width(builder: Any, width: Any, *arguments: Any) -> None:
        code = builder.sub(builder.udiv(width, I64(LANES)), I64(1))
        for vectors in cases(builder, code, range(1, BAND_VECTORS + 1)):
            emit(_Band(builder, vectors), *arguments)

    for_each_width.__name__ = emit.__name__
    return primitive()(for_each_width)


def _rows_in_list(band: _Band, first: Any, following: Any) -> Iterator[Any]:
    return emit_loop(
        band.builder,
        first,
        lambda row: band.builder.icmp_signed(">=", row, I64(0)),
        lambda row: band.item(following, row),
    )


@_on_a_band
def clear(band: _Band, target: Any) -> None:
    band.store(target, band.zeros())


@_on_a_band
def add_rows(band: _Band, target: Any, rows: Any, stride: Any, count: Any) -> None:
    total = _Sum(band, band.load(target))
    with cgutils.for_range(band.builder, count) as row:
        total.add(band.load(band.at(rows, row.index, stride)))
    band.store(target, total.value())


@_on_a_band
def running_sums(band: _Band, w: Any, centres: Any, count: Any, sums: Any, constant: Any, factor: Any) -> None:
    """Fills `count` + 1 rows of `sums`, and takes each row of weights times its centre from `constant`.

    Both are multiplied by the factor.
    """
    builder, running, centred = band.builder, _Sum(band), _Sum(band, band.load(constant))
    with cgutils.for_range(band.builder, count) as ramp:
        band.store(band.at(sums, ramp.index), band.times(running.value(), factor))
        running.add(row := band.load(band.at(w, ramp.index)))
        centred.add_product(band.each(builder.fmul(builder.fneg(band.item(centres, ramp.index)), factor)), row)
    band.store(band.at(sums, count), band.times(running.value(), factor))
    band.store(constant, centred.value())


@_on_a_band
def interpolate(
    band: _Band, z: Any, resume: Any, sums: Any, places: Any, fractions: Any, count: Any, ahead: Any
) -> None:
    """Adds `count` numbers' shares to a row of z. Each is a fraction of the way from one row of `sums` to the next."""
    builder, total = band.builder, _Sum(band)
    band.prefetch(ahead)
    with builder.if_then(builder.icmp_signed("!=", resume, I64(0))):
        total.add(band.load(z))
    with cgutils.for_range(builder, count) as number:
        below = band.at(sums, band.item(places, number.index))
        low, high = band.load(below), band.load(band.at(below, I64(1)))
        total.add(low)
        total.add_product(band.each(band.item(fractions, number.index)), band.difference(high, low))
    band.store(z, total.value())


@_on_a_band
def add_levels(band: _Band, z: Any, resume: Any, constant: Any, w: Any, places: Any, factors: Any, count: Any) -> None:
    """Adds `constant` to a row of z, and then the rows of `w` at those places that are not negative.

    Each of those is multiplied by its factor.
    """
    builder, total = band.builder, _Sum(band, band.load(constant))
    with builder.if_then(builder.icmp_signed("!=", resume, I64(0))):
        total.add(band.load(z))
    with cgutils.for_range(builder, count) as category:
        place = band.item(places, category.index)
        with builder.if_then(builder.icmp_signed(">=", place, I64(0))):
            total.add_product(band.each(band.item(factors, category.index)), band.load(band.at(w, place)))
    band.store(z, total.value())


@_on_a_band
def add_weighted(
    band: _Band, target: Any, resume: Any, rows: Any, stride: Any, places: Any, weights: Any, count: Any
) -> None:
    """Sums the rows at `count` places, each times its weight. With `resume`, it goes on from what the target holds."""
    builder, total = band.builder, _Sum(band)
    with builder.if_then(builder.icmp_signed("!=", resume, I64(0))):
        total.add(band.load(target))
    with cgutils.for_range(builder, count) as term:
        row = band.at(rows, band.item(places, term.index), stride)
        total.add_product(band.each(band.item(weights, term.index)), band.load(row))
    band.store(target, total.value())


def _prefetch_state(band: _Band, w: Any, gap: Any) -> None:
    for moment in range(3):
        band.prefetch(band.at(w, I64(moment), gap))


@_on_a_band
def ramp_gradients(
    band: _Band, gradient: Any, count: Any, deltas: Any, stride: Any, lists: Any, ramps: Any, w: Any, gap: Any
) -> None:
    """From the top bin down. A ramp gets all the δ of the bins above it, and a fraction of each δ in its own."""
    builder = band.builder
    (firsts, following), (fractions, centres, total) = (cgutils.unpack_tuple(builder, each) for each in (lists, ramps))
    above = _Sum(band)
    with cgutils.for_range(builder, count) as done:
        ramp = builder.sub(builder.sub(count, done.index), I64(1))
        _prefetch_state(band, band.at(w, done.index), gap)
        own = _Sum(band, above.value())
        for row in _rows_in_list(band, band.item(firsts, ramp), following):
            above.add(delta := band.load(band.at(deltas, row, stride)))
            own.add_product(band.each(band.item(fractions, row)), delta)
        own.add_product(band.each(builder.fneg(band.item(centres, ramp))), band.load(total))
        band.store(band.at(gradient, ramp), own.value())


@_on_a_band
def level_gradients(
    band: _Band, gradient: Any, count: Any, deltas: Any, stride: Any, firsts: Any, following: Any, w: Any, gap: Any
) -> None:
    with cgutils.for_range(band.builder, count) as level:
        _prefetch_state(band, band.at(w, level.index), gap)
        own = _Sum(band)
        for row in _rows_in_list(band, band.item(firsts, level.index), following):
            own.add(band.load(band.at(deltas, row, stride)))
        band.store(band.at(gradient, level.index), own.value())
