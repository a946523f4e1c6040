"""An `xp` whose arrays are vector registers, so that the reference's formulas compile as they stand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from bp.engines.compiled.source.machine import DTYPE, I32, I64, LANES, REAL, Pointer, call, compiled, primitive
from bp.engines.tracing import Symbol, Tracer

T = TypeVar("T")
_SINGLE = DTYPE == "float32"
_FRACTION_BITS, _BIAS = (23, 127) if _SINGLE else (52, 1023)
VECTOR = ir.VectorType(ir.FloatType() if _SINGLE else ir.DoubleType(), LANES)
_SUFFIX = f"v{LANES}f{32 if _SINGLE else 64}"
_BITS, _WORDS = ir.VectorType(I32 if _SINGLE else I64, LANES), ir.VectorType(I32, LANES)

_ON_REALS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg"}
_ON_WORDS = {"add": "add", "multiply": "mul", "bitwise_xor": "xor", "right_shift": "lshr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "rint": "rint", "copysign": "copysign", "fma": "fma"}
_COMPARISONS = {"less": "<", "greater": ">", "greater_equal": ">="}


def _every(kind: Any, value: float) -> Any:
    return kind([value] * LANES)


def splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, _WORDS(None))


def load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=REAL().itemsize)


def store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, VECTOR.as_pointer()), align=REAL().itemsize)


def fma(builder: Any, *operands: Any) -> Any:
    return call(builder, f"llvm.fma.{_SUFFIX}", VECTOR, *operands)


def emit_loop(
    builder: Any, start: Any, goes_on: Callable[[Any], Any], following: Callable[[Any], Any]
) -> Iterator[Any]:
    """The body of a loop over this is compiled once. It is run for `start` and each value that follows."""
    place = cgutils.alloca_once_value(builder, start)
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(goes_on(value := builder.load(place)), body, end)
    builder.position_at_end(body)
    builder.store(following(value), place)
    yield value
    builder.branch(test)
    builder.position_at_end(end)


class Lanes(Tracer):
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Any:
        return _every(VECTOR if dtype.kind == "f" else _WORDS, dtype.type(value).item())

    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "i":
            # A whole number lands in the low bits of this sum. LLVM's own conversion is undefined for a NaN.
            shifted = self.builder.bitcast((value + 1.5 * 2**_FRACTION_BITS).code, _BITS)
            whole = self.builder.sub(shifted, self.builder.bitcast(_every(VECTOR, 1.5 * 2**_FRACTION_BITS), _BITS))
            return whole if _SINGLE else self.builder.trunc(whole, _WORDS)
        if value.dtype == bool:
            return self.builder.select(value.code, _every(VECTOR, 1.0), _every(VECTOR, 0.0))
        return self.builder.sitofp(value.code, VECTOR)

    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> Any:
        builder, codes, real = self.builder, [each.code for each in operands], operands[-1].dtype.kind == "f"
        if name == "where":
            return builder.select(*codes)
        if name in _COMPARISONS:
            return (builder.fcmp_ordered if real else builder.icmp_unsigned)(_COMPARISONS[name], *codes)
        if name in _INTRINSICS:
            return call(builder, f"llvm.{_INTRINSICS[name]}.{_SUFFIX}", VECTOR, *codes)
        return getattr(builder, (_ON_REALS if real else _ON_WORDS)[name])(*codes)

    def power_of_two(self, exponent: Symbol, dtype: np.dtype[Any]) -> Any:
        builder = self.builder
        biased = builder.add(exponent.code if _SINGLE else builder.sext(exponent.code, _BITS), _every(_BITS, _BIAS))
        return builder.bitcast(builder.shl(biased, _every(_BITS, _FRACTION_BITS)), VECTOR)

    def frexp(self, x: Symbol) -> tuple[Symbol, Symbol]:
        builder, bits = self.builder, self.builder.bitcast(x.code, _BITS)
        exponent = builder.sub(builder.lshr(bits, _every(_BITS, _FRACTION_BITS)), _every(_BITS, _BIAS - 1))
        fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, _every(_BITS, _FRACTION_BITS))), VECTOR)
        return Symbol(self, x.dtype, fraction), Symbol(
            self, np.int32, exponent if _SINGLE else builder.trunc(exponent, _WORDS)
        )

    def word(self, integer: Any) -> Symbol:
        return Symbol(self, np.uint32, splat(self.builder, self.builder.trunc(integer, I32)))

    def lane_numbers(self) -> Symbol:
        return Symbol(self, np.uint32, _WORDS(list(range(LANES))))

    def cases(self, code: Any, options: Iterable[T]) -> Iterator[T]:
        """The body of a loop over this is compiled once for each option, and `code` picks one at run time."""
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(code, end)
        for number, option in enumerate(options):
            switch.add_case(I64(number), block := builder.append_basic_block())
            builder.position_at_end(block)
            yield option
            builder.branch(end)
        builder.position_at_end(end)


class Cell:
    """One vector in memory."""

    def __init__(self, xp: Lanes, pointer: Any) -> None:
        self._xp, self._pointer = xp, pointer

    def get(self) -> Symbol:
        return Symbol(self._xp, REAL, load(self._xp.builder, self._pointer))

    def set(self, value: Symbol) -> None:
        store(self._xp.builder, self._pointer, value.code)


def on_one_vector(formula: Callable[..., None]) -> Any:
    """For compiled code to call. Pointers arrive as cells, and reals as symbols that fill every lane."""

    def emit(builder: Any, *arguments: Any) -> None:
        xp = Lanes(builder)

        def wrap(value: Any) -> Any:
            if isinstance(value.type, ir.ArrayType):
                return [wrap(builder.extract_value(value, index)) for index in range(value.type.count)]
            if isinstance(value.type, ir.PointerType):
                return Cell(xp, value)
            return value if isinstance(value.type, ir.IntType) else Symbol(xp, REAL, splat(builder, value))

        formula(xp, *map(wrap, arguments))

    emit.__name__ = formula.__name__
    return primitive()(emit)


@primitive()
def _copy_some(builder: Any, target: Any, source: Any, count: Any) -> None:
    wanted = builder.icmp_signed("<", _WORDS(list(range(LANES))), splat(builder, builder.trunc(count, I32)))
    source = builder.bitcast(source, VECTOR.as_pointer())
    store(
        builder, target, call(builder, f"llvm.masked.load.{_SUFFIX}.p0", VECTOR, source, I32(1), wanted, VECTOR(None))
    )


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
