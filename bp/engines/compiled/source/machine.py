"""What Numba lacks for this work: C structures, pointer arithmetic, prefetching and a barrier for threads."""

import operator
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bp.engines.compiled.host import host
from bp.engines.compiled.kernels import SIGNATURE
from bp.engines.compiled.layout import LAYER_FIELDS, SETUP_FIELDS
from bp.engines.compiled.vectors import I32, I64, call

DTYPE = sys.argv[1]
REAL = np.dtype(DTYPE).type
LANES, PANEL, SUMS = host().lanes(DTYPE), host().panel(DTYPE), host().sums
LINE = 64 // REAL().itemsize

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """For the types in its annotations, and without Numba's runtime, so that any allocation is a compile error."""
    plain = {int: types.int64, bool: types.boolean, float: types.float64}
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(plain.get(hint) or hint.__metadata__[0] for hint in hints)
    options = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(signature, **options)(function))


def primitive(result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *LLVM values)` callable from compiled code. Every integer arrives as 64 bits."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *given: Any) -> Any:
            kinds = [types.int64 if isinstance(each, types.Integer | types.Boolean) else each for each in given]

            def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                value = emit(builder, *cgutils.unpack_tuple(builder, arguments[0]))
                return context.get_dummy_value() if result is types.void else value

            return (kinds[0] if result is None else result)(types.StarArgTuple.from_types(kinds)), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


class _Structure(types.Record):  # type: ignore[misc]
    """A record whose fields may be pointers, for which NumPy has no dtype."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"V{self.size}")


register_model(_Structure)(models.RecordModel)


def _structure(kinds: dict[str, str]) -> Any:
    def numba_type(kind: str) -> Any:
        base = getattr(types, {"int": "int64", "double": "float64", "real": DTYPE}.get(name := kind.rstrip("*"), name))
        return types.CPointer(base) if kind.endswith("*") else base

    fields = [(name, {"type": numba_type(kind), "offset": 8 * n}) for n, (name, kind) in enumerate(kinds.items())]
    return _Structure(fields, 8 * len(fields), aligned=True)


def _array_of(structure: Any) -> Any:
    @primitive(structure)
    def element(builder: Any, address: Any, index: Any) -> Any:
        start = builder.add(address, builder.mul(index, I64(structure.size)))
        return builder.inttoptr(start, ir.ArrayType(ir.IntType(8), structure.size).as_pointer())

    return element


Pointer: TypeAlias = Annotated[Any, types.CPointer(getattr(types, DTYPE))]
Words: TypeAlias = Annotated[Any, types.CPointer(types.uint32)]
Masks: TypeAlias = Annotated[Any, types.CPointer(types.int64)]
Setup: TypeAlias = Annotated[Any, _structure(SETUP_FIELDS)]
Layer: TypeAlias = Annotated[Any, _structure(LAYER_FIELDS)]
run_at, layer_at = _array_of(_structure(SETUP_FIELDS)), _array_of(_structure(LAYER_FIELDS))


@primitive(None)
def _offset(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@overload(operator.add, jit_options={"_nrt": False})
def _pointer_plus(pointer, count):  # type: ignore[no-untyped-def]  # Numba needs the lambda's very signature
    return (lambda pointer, count: _offset(pointer, count)) if isinstance(pointer, types.CPointer) else None


@primitive()
def copy(builder: Any, target: Any, source: Any, count: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, count, REAL().itemsize)


@primitive()
def run_stage(builder: Any, address: Any, layer: Any, *others: Any) -> None:
    """Calls one of the functions of kernels.py."""
    builder.call(builder.inttoptr(address, SIGNATURE.as_pointer()), [builder.bitcast(layer, I64.as_pointer()), *others])


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Into the second-level cache. Any address is allowed."""
    call(
        builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), I32(0), I32(2), I32(1)
    )


prefetch = primitive()(emit_prefetch)


@compiled
def prefetch_block(start: Pointer, stride: int, rows: int, width: int) -> None:
    for i in range(rows):
        for line in range((width + LINE - 1) // LINE):
            prefetch(start + (i * stride + line * LINE))


@primitive()
def _arrive(builder: Any, counter: Any) -> None:
    builder.atomic_rmw("add", counter, I64(1), "acq_rel")


@primitive(types.int64)
def _arrived(builder: Any, counter: Any) -> Any:
    return builder.load_atomic(counter, "acquire", 8, typ=I64)


@primitive()
def _give_way(builder: Any) -> None:
    call(builder, "sched_yield", I32)


@compiled
def meet(run: Setup, meetings: int) -> int:
    """Waits for every thread, without holding a core that another needs. It counts the meetings so far."""
    if run.threads > 1:
        _arrive(run.arrivals)
        while _arrived(run.arrivals) < (meetings + 1) * run.threads:
            _give_way()
    return meetings + 1
