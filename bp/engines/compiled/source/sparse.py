"""Products that skip the zeros which ReLU leaves in activations and deltas.

A link with a zero adds nothing to its chain, so these give the same bits as the dense tiles. They work on one row of
the result at a time, STRIP columns wide. A mask has a bit for each of CHUNK links, set where the factor is not zero.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from bp.engines.compiled.layout import CHUNK, STRIP_VECTORS
from bp.engines.compiled.source.lanes import VECTOR, fma, load, splat, store
from bp.engines.compiled.source.machine import (
    LANES,
    LINE,
    PANEL,
    Masks,
    Pointer,
    compiled,
    prefetch_block,
    primitive,
)
from bp.engines.compiled.vectors import I32, I64, call, emit_loop

STRIP = STRIP_VECTORS * LANES
STRIPS_SIZE = CHUNK * STRIP


def _is_nonzero(builder: Any, pointer: Any) -> Any:
    return builder.fcmp_unordered("!=", load(builder, pointer), VECTOR(None))


@primitive(types.int64)
def _mask_along(builder: Any, values: Any) -> Any:
    mask = I64(0)
    for start in range(0, CHUNK, LANES):
        bits = builder.bitcast(_is_nonzero(builder, builder.gep(values, [I64(start)])), ir.IntType(LANES))
        mask = builder.or_(mask, builder.shl(builder.zext(bits, I64), I64(start)))
    return mask


@compiled
def mask_rows(values: Pointer, stride: int, count: int, first: int, stop: int, masks: Masks) -> None:
    """For each chunk of the `count` numbers in a row, a mask for each of these rows."""
    for row in range(first, stop):
        for start in range(0, count, CHUNK):
            wanted = -1 if count - start >= CHUNK else (1 << (count - start)) - 1
            masks[start // CHUNK * (stop - first) + row - first] = _mask_along(values + (row * stride + start)) & wanted


@primitive()
def mask_columns(builder: Any, values: Any, stride: Any, rows: Any, masks: Any) -> None:
    """A mask for each of a vector's columns, over at most CHUNK rows."""
    words, whole = ir.VectorType(I32, LANES), ir.VectorType(I64, LANES)
    found = whole(None)
    for top in (0, 32):
        bits = cgutils.alloca_once_value(builder, words(None))
        stop = call(builder, "llvm.smin.i64", I64, rows, I64(top + 32))
        with cgutils.for_range_slice(builder, builder.sub(stop, I64(1)), I64(top - 1), I64(-1), inc=False) as (row, _):
            is_set = _is_nonzero(builder, builder.gep(values, [builder.mul(row, stride)]))
            doubled = builder.add(builder.load(bits), builder.load(bits))
            builder.store(builder.sub(doubled, builder.sext(is_set, words)), bits)
        found = builder.or_(found, builder.shl(builder.zext(builder.load(bits), whole), whole([top] * LANES)))
    builder.store(found, builder.bitcast(masks, whole.as_pointer()), align=8)


@primitive()
def strip(builder: Any, mask: Any, *operands: Any) -> None:
    """C[j] = Σ A[k * a_step] * B[k * b_step + j] over the mask's links k, as one chain for each j.

    B's panels are `b_gap` apart. `resume` and `additions` are as for a tile, with STRIPS_SIZE between the sums.
    """
    a, a_step, b, b_step, b_gap, c, resume, additions = operands

    def at(pointer: Any, index: Any, stride: Any, offset: int = 0) -> Any:
        return builder.gep(pointer, [builder.add(builder.mul(index, stride), I64(offset))])

    def without_lowest(bits: Any) -> Any:
        return builder.and_(bits, builder.sub(bits, I64(1)))

    sums = {j: cgutils.alloca_once_value(builder, VECTOR(None)) for j in range(0, STRIP, LANES)}
    with builder.if_then(builder.icmp_signed("!=", resume, I64(0))):
        for j, each in sums.items():
            builder.store(load(builder, at(c, additions, I64(STRIPS_SIZE), j)), each)
    for bits in emit_loop(builder, mask, partial(builder.icmp_signed, "!=", I64(0)), without_lowest):
        k = builder.cttz(bits, cgutils.true_bit)
        factor, row = splat(builder, builder.load(at(a, k, a_step))), at(b, k, b_step)
        for j, each in sums.items():
            right = load(builder, at(row, I64(j // PANEL), b_gap, j % PANEL))
            builder.store(fma(builder, factor, right, builder.load(each)), each)
    with cgutils.for_range(builder, additions) as n:
        earlier = at(c, builder.sub(builder.sub(additions, n.index), I64(1)), I64(STRIPS_SIZE))
        for j, each in sums.items():
            builder.store(builder.fadd(load(builder, builder.gep(earlier, [I64(j)])), builder.load(each)), each)
    for j, each in sums.items():
        store(builder, builder.gep(c, [I64(j)]), builder.load(each))


@compiled
def sparse_product(
    a: Pointer,
    a_row: int,
    links: int,
    masks: Masks,
    b: Pointer,
    b_gap: int,
    c: Pointer,
    c_row: int,
    rows: int,
    resume: int,
) -> None:
    """A strip of C for each row. A chunk of B stays in the first-level cache while all the rows use it."""
    lines = CHUNK * PANEL // LINE  # of one panel's chunk
    for k in range(0, links, CHUNK):
        chunk, chunk_masks = b + k * PANEL, masks + k // CHUNK * rows
        for row in range(rows):
            if links > 2 * CHUNK:
                prefetch_block(a + ((row + 4) * a_row + k), 0, 1, CHUNK)
                if row < lines:
                    prefetch_block(chunk + (CHUNK * PANEL + row * LINE), b_gap, STRIP // PANEL, LINE)
            strip(chunk_masks[row], a + (row * a_row + k), 1, chunk, PANEL, b_gap, c + row * c_row, k + resume, 0)
