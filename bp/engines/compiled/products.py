"""The matrix products of prediction, as small functions that LLVM alone compiles, so they need no engine's program.

Each gives out[i] = start[i] + Σ shares[i, k] * matrix[k], as one chain of fused multiply-adds over k for each output.
The one that looks up takes the matrix's row places[i, k] in place of row k.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from bp.engines.compiled.host import MAX_TILE_ROWS, host
from bp.engines.compiled.layout import Product
from bp.engines.compiled.vectors import I64, Vectors, cases, count, variable

_SUMS_TO_LOOK_UP = 8  # since each has loads of its own, more would gain nothing


class _Writer:
    def __init__(self, function: Any, product: Product, dtype: str) -> None:
        self._builder, self._looks_up = ir.IRBuilder(function.append_basic_block()), product.looks_up
        self._given = SimpleNamespace(**dict(zip(Product.ARGUMENTS, function.args, strict=True)))
        self._vectors, self._panel = Vectors(dtype, host().lanes(dtype)), host().panel(dtype)

    def _at(self, address: Any, row: Any, stride: Any, column: Any, kind: Any = None) -> Any:
        builder = self._builder
        start = builder.inttoptr(address, (kind or self._vectors.real).as_pointer())
        return builder.gep(start, [builder.add(builder.mul(row, stride), column)])

    def _at_most(self, value: Any, most: Any) -> Any:
        return self._builder.select(self._builder.icmp_signed("<", value, most), value, most)

    def _tile(self, rows: list[Any], first_column: Any, width: int) -> None:
        """Of so many vectors across. Its sums stay in registers."""
        builder, vectors, given = self._builder, self._vectors, self._given
        offsets, panel_start = [I64(j * vectors.lanes) for j in range(width)], builder.mul(first_column, given.depth)

        def cells(address: Any, row: Any, stride: Any, column: Any) -> list[Any]:
            return [self._at(address, row, stride, builder.add(column, offset)) for offset in offsets]

        starts = [cells(given.start, row, given.start_stride, first_column) for row in rows]
        sums = [[variable(builder, vectors.load(builder, cell)) for cell in of_row] for of_row in starts]
        for term in count(builder, I64(0), given.terms, 1):
            for row, of_row in zip(rows, sums, strict=True):
                share = vectors.splat(builder, builder.load(self._at(given.shares, row, given.shares_stride, term)))
                place = term
                if self._looks_up:
                    place = builder.load(self._at(given.places, row, given.shares_stride, term, I64))
                for total, cell in zip(of_row, cells(given.matrix, place, I64(self._panel), panel_start), strict=True):
                    builder.store(vectors.fma(builder, share, vectors.load(builder, cell), builder.load(total)), total)
        for row, of_row in zip(rows, sums, strict=True):
            for total, cell in zip(of_row, cells(given.out, row, given.out_stride, first_column), strict=True):
                vectors.store(builder, cell, builder.load(total))

    def write(self) -> None:
        builder, given, lanes = self._builder, self._given, self._vectors.lanes
        last_row, widths = builder.sub(given.rows, I64(1)), range(1, self._panel // lanes + 1)
        for column in count(builder, I64(0), given.columns, self._panel):
            further_vectors = builder.sdiv(builder.sub(builder.sub(given.columns, column), I64(1)), I64(lanes))
            for width in cases(builder, self._at_most(further_vectors, I64(len(widths) - 1)), widths):
                height = min(MAX_TILE_ROWS, (_SUMS_TO_LOOK_UP if self._looks_up else host().sums) // width)
                for row in count(builder, I64(0), given.rows, height):
                    # A tile that reaches past the last row works that one out again.
                    self._tile(
                        [self._at_most(builder.add(row, I64(i)), last_row) for i in range(height)], column, width
                    )
        builder.ret_void()


def source(product: Product, name: str, dtype: str) -> str:
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * len(Product.ARGUMENTS)), name)
    _Writer(function, product, dtype).write()
    return str(module)
