"""A stage (see bp/engines/stages.py) as a small function that the engine's program calls through a pointer.

Each is compiled by LLVM alone, in a fraction of a second, and cached apart from the program. So a new formula costs no
more than that. It is called with a Layer, a block of its rows and columns, and the update's two dropout keys.
"""

from typing import Any

from llvmlite import ir

from bp import randomness
from bp.engines import stages
from bp.engines.compiled.host import host
from bp.engines.compiled.layout import LAYER_FIELDS
from bp.engines.compiled.vectors import I32, I64, Cell, Lanes, Vectors, count, variable
from bp.engines.packing import PAD
from bp.engines.tracing import Symbol

# (layer, first row, stop row, first column, stop column, keys). A stage that takes means must be given whole rows.
SIGNATURE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64, I64, I64, I64, I32.as_pointer()])


class _Writer(stages.Writer):
    xp: Lanes

    def __init__(self, function: Any, vectors: Vectors) -> None:
        self._builder = builder = ir.IRBuilder(function.append_basic_block())
        self.xp, self._vectors, self._has_taken_a_mean = Lanes(builder, vectors), vectors, False
        layer, first, stop, self._first_column, self._stop_column, self._keys = function.args
        self._keys.add_attribute("noalias")
        # All the fields are read before any loop, and LLVM drops those that are not used.
        self._fields = {name: builder.load(builder.gep(layer, [I64(at)])) for at, name in enumerate(LAYER_FIELDS)}
        self._rows = count(builder, first, stop, 1)
        self._row = next(self._rows)

    def _cell(self, name: str, row: Any, stride: str) -> Cell:
        builder = self._builder
        start = builder.inttoptr(self._fields[name], self._vectors.real.as_pointer())
        return Cell(self.xp, builder.gep(start, [builder.add(builder.mul(row, self._fields[stride]), self._column)]))

    def _is_unit(self) -> Symbol:
        """For each lane, whether it is one of the layer's units, and not padding."""
        return self.xp.word(self._column) + self.xp.lane_numbers() < self.xp.word(self._fields["units"])

    def of_row(self, buffer: str, stride: str = "stride") -> Symbol:
        return self._cell(buffer, self._row, stride).get()

    def of_unit(self, vector: str, number: int = 0) -> Symbol:
        return self._cell(vector, I64(number), "columns").get()

    def dropout_mask(self) -> Symbol:
        builder, xp, fields = self._builder, self.xp, self._fields
        place = xp.word(builder.add(builder.mul(self._row, fields["units"]), self._column)) + xp.lane_numbers()
        keys = [xp.word(builder.load(builder.gep(self._keys, [I64(number)]))) for number in (0, 1)]
        scale = builder.fptrunc(builder.bitcast(fields["keep_scale"], ir.DoubleType()), self._vectors.real)
        mask: Symbol = randomness.dropout_mask(
            xp, place, keys[0], keys[1], xp.word(fields["drop_below"]), xp.real(scale)
        )
        return mask

    def begin_pass(self) -> None:
        self._sums = Cell(self.xp, variable(self._builder, self._vectors.reals(None)))
        self._columns = count(self._builder, self._first_column, self._stop_column, self._vectors.lanes)
        self._column = next(self._columns)

    def end_with_mean(self, term: Symbol) -> Symbol:
        builder, vectors, before = self._builder, self._vectors, self._sums.get()
        self._sums.set(self.xp.where(self._is_unit(), before + term, before))
        next(self._columns, None)
        self._has_taken_a_mean = True
        sums, half = self._sums.get().code, vectors.lanes
        while half := half // 2:
            partners = vectors.words([lane ^ half for lane in range(vectors.lanes)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        total = builder.extract_element(sums, I32(0))
        return self.xp.real(builder.fdiv(total, builder.sitofp(self._fields["units"], vectors.real)))

    def end_with(self, results: dict[str, Symbol]) -> None:
        for buffer, value in results.items():
            # A mean would otherwise reach the padding, whose δ and weights must stay 0.
            masked = self.xp.where(self._is_unit(), value, 0.0) if self._has_taken_a_mean else value
            self._cell(buffer, self._row, "stride").set(masked)
        next(self._columns, None)
        next(self._rows, None)
        self._builder.ret_void()


def source(stage: stages.Stage, name: str, dtype: str) -> str:
    """With a norm, a vector is the running sums of a mean, however many registers that takes."""
    module, has_norm = ir.Module(), isinstance(stage, stages.Finish | stages.PassBack) and stage.norm
    vectors = Vectors(dtype, PAD if has_norm else host().lanes(dtype))
    stages.write(stage, _Writer(ir.Function(module, SIGNATURE, name), vectors))
    return str(module)
