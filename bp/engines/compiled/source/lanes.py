"""Formulas on one vector of this processor, for compiled code to call."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from bp.engines.compiled.source.machine import DTYPE, LANES, Pointer, compiled, primitive
from bp.engines.compiled.vectors import I32, Cell, Lanes, Vectors, call

_VECTORS = Vectors(DTYPE, LANES)
VECTOR, splat, load, store, fma = _VECTORS.reals, _VECTORS.splat, _VECTORS.load, _VECTORS.store, _VECTORS.fma


def on_one_vector(formula: Callable[..., None]) -> Any:
    """Pointers arrive as cells, and reals as symbols that fill every lane."""

    def emit(builder: Any, *arguments: Any) -> None:
        xp = Lanes(builder, _VECTORS)

        def wrap(value: Any) -> Any:
            if isinstance(value.type, ir.ArrayType):
                return [wrap(builder.extract_value(value, index)) for index in range(value.type.count)]
            if isinstance(value.type, ir.PointerType):
                return Cell(xp, value)
            return value if isinstance(value.type, ir.IntType) else xp.real(value)

        formula(xp, *map(wrap, arguments))

    emit.__name__ = formula.__name__
    return primitive()(emit)


@primitive()
def _copy_some(builder: Any, target: Any, source: Any, count: Any) -> None:
    wanted = builder.icmp_signed("<", _VECTORS.words(list(range(LANES))), splat(builder, builder.trunc(count, I32)))
    source, masked_load = builder.bitcast(source, VECTOR.as_pointer()), f"llvm.masked.load.{_VECTORS.suffix}.p0"
    store(builder, target, call(builder, masked_load, VECTOR, source, I32(1), wanted, VECTOR(None)))


@on_one_vector
def move(xp: Lanes, target: Cell, source: Cell) -> None:
    target.set(source.get())


@compiled
def copy_padded(target: Pointer, source: Pointer, count: int) -> None:
    """Reads `count` numbers, and writes whole vectors."""
    for j in range(count // LANES):
        move(target + j * LANES, source + j * LANES)
    rest = count % LANES
    if rest:
        _copy_some(target + (count - rest), source + (count - rest), rest)
