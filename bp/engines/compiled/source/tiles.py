"""The matrix product's inner tile, whose sums stay in registers, and the transposition that feeds it."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from bp.engines.compiled.host import MAX_TILE_ROWS
from bp.engines.compiled.source.lanes import VECTOR, fma, load, splat, store
from bp.engines.compiled.source.machine import (
    LANES,
    PANEL,
    SUMS,
    Pointer,
    compiled,
    emit_prefetch,
    primitive,
)
from bp.engines.compiled.vectors import I32, I64, cases

TILE_SIZE = MAX_TILE_ROWS * PANEL


@compiled
def tile_rows(width: int) -> int:
    return min(MAX_TILE_ROWS, SUMS // (width // LANES))


@primitive()
def _tile(builder: Any, shape: Any, *operands: Any) -> None:
    a, a_row, a_step, b, b_step, depth, c, c_row, resume, additions, ahead, ahead_step = operands

    def at(pointer: Any, index: Any, stride: Any, vector: int = 0) -> Any:
        return builder.gep(pointer, [builder.add(builder.mul(index, stride), I64(vector * LANES))])

    shapes = [(rows, vectors) for vectors in range(1, PANEL // LANES + 1) for rows in range(1, MAX_TILE_ROWS + 1)]
    for rows, vectors in cases(builder, shape, shapes):
        if rows * vectors > SUMS:
            continue
        places = [(i, j) for i in range(rows) for j in range(vectors)]
        sums = {place: cgutils.alloca_once_value(builder, VECTOR(None)) for place in places}
        with builder.if_then(builder.icmp_signed("!=", resume, I64(0))):
            for i, j in places:
                builder.store(load(builder, at(at(c, additions, I64(TILE_SIZE)), I64(i), c_row, j)), sums[i, j])
        with cgutils.for_range(builder, depth) as k:
            emit_prefetch(builder, at(ahead, k.index, ahead_step))
            right = [load(builder, at(b, k.index, b_step, j)) for j in range(vectors)]
            for i in range(rows):
                left = splat(builder, builder.load(at(at(a, k.index, a_step), I64(i), a_row)))
                for j in range(vectors):
                    link = fma(builder, left, right[j], builder.load(sums[i, j]))
                    builder.store(link, sums[i, j])
        with cgutils.for_range(builder, additions) as n:
            earlier = at(c, builder.sub(builder.sub(additions, n.index), I64(1)), I64(TILE_SIZE))
            for i, j in places:
                builder.store(
                    builder.fadd(load(builder, at(earlier, I64(i), c_row, j)), builder.load(sums[i, j])), sums[i, j]
                )
        for i, j in places:
            store(builder, at(c, I64(i), c_row, j), builder.load(sums[i, j]))


@compiled
def tile(
    rows: int,
    width: int,
    a: Pointer,
    a_row: int,
    a_step: int,
    b: Pointer,
    b_step: int,
    depth: int,
    c: Pointer,
    c_row: int,
    resume: int,
    additions: int,
    ahead: Pointer,
    ahead_step: int,
) -> None:
    """C[i, j] = Σ A[i * a_row + k * a_step] * B[k * b_step + j], as one chain over k for each i and j.

    With `additions`, C is the bottom of a stack of that many tiles, which are added from the top down. With `resume`,
    the chains go on from the tile above those. Meanwhile memory from `ahead` on is fetched for whatever comes next.
    """
    shape = (width // LANES - 1) * MAX_TILE_ROWS + rows - 1
    _tile(shape, a, a_row, a_step, b, b_step, depth, c, c_row, resume, additions, ahead, ahead_step)


@primitive()
def transpose(builder: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> None:
    """Of a square block as wide as a vector: interleaving the two halves of the rows, log2(LANES) times."""
    rows = [load(builder, builder.gep(source, [builder.mul(I64(i), source_row)])) for i in range(LANES)]
    half = LANES // 2
    orders = [ir.VectorType(I32, LANES)([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    for i, row in enumerate(rows):
        store(builder, builder.gep(target, [builder.mul(I64(i), target_row)]), row)
