"""An `xp` whose arrays are vector registers, so that the reference's formulas compile as they stand."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir

from bp.engines.tracing import Symbol, Tracer

T = TypeVar("T")
I32, I64 = ir.IntType(32), ir.IntType(64)

_ON_REALS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg"}
_ON_WORDS = {"add": "add", "multiply": "mul", "bitwise_xor": "xor", "right_shift": "lshr"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "rint": "rint", "copysign": "copysign", "fma": "fma"}
_COMPARISONS = {"less": "<", "greater": ">", "greater_equal": ">=", "equal": "=="}


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    module, kind = builder.module, ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)


def variable(builder: Any, start: Any) -> Any:
    """A place for a value that changes. LLVM keeps it in a register."""
    with builder.goto_entry_block():
        place = builder.alloca(start.type)
    builder.store(start, place)
    return place


def emit_loop(
    builder: Any, start: Any, goes_on: Callable[[Any], Any], following: Callable[[Any], Any]
) -> Iterator[Any]:
    """The body of a loop over this is compiled once. It is run for `start` and each value that follows."""
    place = variable(builder, start)
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(goes_on(value := builder.load(place)), body, end)
    builder.position_at_end(body)
    builder.store(following(value), place)
    yield value
    builder.branch(test)
    builder.position_at_end(end)


def count(builder: Any, start: Any, stop: Any, step: int) -> Iterator[Any]:
    return emit_loop(
        builder, start, lambda at: builder.icmp_signed("<", at, stop), lambda at: builder.add(at, I64(step))
    )


def cases(builder: Any, code: Any, options: Iterable[T]) -> Iterator[T]:
    """The body of a loop over this is compiled once for each option, and `code` picks one at run time."""
    end = builder.append_basic_block()
    switch = builder.switch(code, end)
    for number, option in enumerate(options):
        switch.add_case(I64(number), block := builder.append_basic_block())
        builder.position_at_end(block)
        yield option
        builder.branch(end)
    builder.position_at_end(end)


class Vectors:
    """Of so many numbers of one dtype."""

    def __init__(self, dtype: str, lanes: int) -> None:
        self.dtype, self.lanes, self.is_single = np.dtype(dtype), lanes, dtype == "float32"
        self.real = ir.FloatType() if self.is_single else ir.DoubleType()
        self.reals, self.words = ir.VectorType(self.real, lanes), ir.VectorType(I32, lanes)
        self.bits = ir.VectorType(I32 if self.is_single else I64, lanes)
        self.suffix = f"v{lanes}f{8 * self.dtype.itemsize}"  # of the names of LLVM's intrinsics

    def splat(self, builder: Any, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.lanes)(None)
        return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, self.words(None))

    def load(self, builder: Any, pointer: Any) -> Any:
        return builder.load(builder.bitcast(pointer, self.reals.as_pointer()), align=self.dtype.itemsize)

    def store(self, builder: Any, pointer: Any, vector: Any) -> None:
        builder.store(vector, builder.bitcast(pointer, self.reals.as_pointer()), align=self.dtype.itemsize)

    def fma(self, builder: Any, *operands: Any) -> Any:
        return call(builder, f"llvm.fma.{self.suffix}", self.reals, *operands)


class Lanes(Tracer):
    def __init__(self, builder: Any, vectors: Vectors) -> None:
        self.builder, self.vectors = builder, vectors
        self._fraction_bits, self._bias = (23, 127) if vectors.is_single else (52, 1023)
        self._constants: dict[object, Any] = {}

    def _every(self, kind: Any, value: float) -> Any:
        return kind([value] * self.vectors.lanes)

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Any:
        number, key = dtype.type(value).item(), (repr(value), dtype)
        if key not in self._constants:  # llvmlite takes long to make one and to spell it out
            self._constants[key] = self._every(self.vectors.reals if dtype.kind == "f" else self.vectors.words, number)
        return self._constants[key]

    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> Any:
        builder, vectors = self.builder, self.vectors
        if dtype.kind == "i":
            # A whole number lands in the low bits of this sum. LLVM's own conversion is undefined for a NaN.
            large = 1.5 * 2**self._fraction_bits
            shifted = builder.bitcast((value + large).code, vectors.bits)
            whole = builder.sub(shifted, builder.bitcast(self._every(vectors.reals, large), vectors.bits))
            return whole if vectors.is_single else builder.trunc(whole, vectors.words)
        if value.dtype == bool:
            return builder.select(value.code, self._every(vectors.reals, 1.0), self._every(vectors.reals, 0.0))
        return builder.sitofp(value.code, vectors.reals)

    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> Any:
        builder, codes, real = self.builder, [each.code for each in operands], operands[-1].dtype.kind == "f"
        if name == "where":
            return builder.select(*codes)
        if name in _COMPARISONS:
            return (builder.fcmp_ordered if real else builder.icmp_unsigned)(_COMPARISONS[name], *codes)
        if name in _INTRINSICS:
            return call(builder, f"llvm.{_INTRINSICS[name]}.{self.vectors.suffix}", self.vectors.reals, *codes)
        return getattr(builder, (_ON_REALS if real else _ON_WORDS)[name])(*codes)

    def power_of_two(self, exponent: Symbol, dtype: np.dtype[Any]) -> Any:
        builder, vectors = self.builder, self.vectors
        wide = exponent.code if vectors.is_single else builder.sext(exponent.code, vectors.bits)
        biased = builder.add(wide, self._every(vectors.bits, self._bias))
        return builder.bitcast(builder.shl(biased, self._every(vectors.bits, self._fraction_bits)), vectors.reals)

    def frexp(self, x: Symbol) -> tuple[Symbol, Symbol]:
        builder, vectors = self.builder, self.vectors
        bits, places = builder.bitcast(x.code, vectors.bits), self._every(vectors.bits, self._fraction_bits)
        exponent = builder.sub(builder.lshr(bits, places), self._every(vectors.bits, self._bias - 1))
        fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, places)), vectors.reals)
        narrow = exponent if vectors.is_single else builder.trunc(exponent, vectors.words)
        return Symbol(self, x.dtype, fraction), Symbol(self, np.int32, narrow)

    def real(self, scalar: Any) -> Symbol:
        return Symbol(self, self.vectors.dtype, self.vectors.splat(self.builder, scalar))

    def word(self, integer: Any) -> Symbol:
        return Symbol(self, np.uint32, self.vectors.splat(self.builder, self.builder.trunc(integer, I32)))

    def lane_numbers(self) -> Symbol:
        return Symbol(self, np.uint32, self.vectors.words(list(range(self.vectors.lanes))))


class Cell:
    """One vector in memory."""

    def __init__(self, xp: Lanes, pointer: Any) -> None:
        self._xp, self._pointer = xp, pointer

    def get(self) -> Symbol:
        return Symbol(self._xp, self._xp.vectors.dtype, self._xp.vectors.load(self._xp.builder, self._pointer))

    def set(self, value: Symbol) -> None:
        self._xp.vectors.store(self._xp.builder, self._pointer, value.code)
