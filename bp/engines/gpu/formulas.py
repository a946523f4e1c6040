"""The reference's formulas and the stages as CUDA C++."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from bp import backprop, optimizers, randomness
from bp.activations import ACTIVATIONS, Activation
from bp.engines import stages
from bp.engines.tracing import Symbol, Tracer

_C_TYPES = {"float32": "float", "float64": "double", "uint32": "unsigned", "int32": "int", "bool": "bool"}
_C = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "{} < {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "bitwise_xor": "{} ^ {}",
    "right_shift": "{} >> {}",
    "where": "{} ? {} : {}",
    "abs": "fabs({})",
    "sqrt": "sqrt({})",
    "rint": "rint({})",
    "copysign": "copysign({}, {})",
    "fma": "fma({}, {}, {})",
}
# From a tracer to the values that a function assigns, by the C++ that names their places.
Assignments = Callable[["_Cuda"], dict[str, Symbol]]


class _Cuda(Tracer):
    def __init__(self, dtype: str) -> None:
        self._dtype, self.lines = dtype, list[str]()

    def real(self, name: str) -> Symbol:
        return Symbol(self, self._dtype, name)

    def named(self, value: str) -> Symbol:
        return self.real(self._declare("real", value))

    def word(self, name: str) -> Symbol:
        return Symbol(self, np.uint32, name)

    def constant(self, value: Any, dtype: np.dtype[Any]) -> str:
        if value == np.inf:  # NVRTC has no header that names it
            return "ldexp((real) 1, 9999)"
        return f"(({_C_TYPES[dtype.name]}) {dtype.type(value).item()!r})"

    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> str:
        return f"(({_C_TYPES[dtype.name]}) {value.code})"

    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> str:
        return self._declare(_C_TYPES[dtype.name], _C[name].format(*(each.code for each in operands)))

    def power_of_two(self, exponent: Symbol, dtype: np.dtype[Any]) -> str:
        return self._declare("real", f"ldexp((real) 1, {exponent.code})")

    def frexp(self, x: Symbol) -> tuple[Symbol, Symbol]:
        exponent = self._declare("int", "0")
        return self.real(self._declare("real", f"frexp({x.code}, &{exponent})")), Symbol(self, np.int32, exponent)

    def _declare(self, kind: str, value: str) -> str:
        variable = f"t{len(self.lines)}"
        self.lines.append(f"{kind} {variable} = {value};")
        return variable


def _activate(f: Activation, xp: _Cuda) -> dict[str, Symbol]:
    unit, slope = backprop.activate(xp, f, xp.real("z"), -0.0, xp.real("mask"))  # z holds the bias already
    return {"*unit": unit, "*slope": slope}


def _dropout_mask(xp: _Cuda) -> dict[str, Symbol]:
    place, key0, key1, threshold = map(xp.word, ("place", "keys[0]", "keys[1]", "threshold"))
    return {"*mask": randomness.dropout_mask(xp, place, key0, key1, threshold, xp.real("scale"))}


def _update(rule: optimizers.Rule, xp: _Cuda) -> dict[str, Symbol]:
    places = [f"w[{number} * size]" for number in range(1 + rule.moments)]
    w, *moments = map(xp.real, places)
    step = optimizers.Step(*(xp.real(f"step[{number}]") for number in range(len(optimizers.Step._fields))))
    w, new_moments = optimizers.update(xp, rule, w, xp.real("gradient"), xp.real("is_weight"), moments, step)
    return dict(zip(places, (w, *new_moments), strict=True))


def _shrink(xp: _Cuda) -> dict[str, Symbol]:
    return {"*w": optimizers.shrink(xp, xp.real("*w"), xp.real("amount"))}


def _loss(score: stages.Score, xp: _Cuda) -> dict[str, Symbol]:
    if score.kind == stages.SOFTMAX_CROSS_ENTROPY:  # which outputs.cu has by itself
        return {}
    parameters = [xp.real(f"last.loss_parameters[{number} * last.stride + unit]") for number in range(score.parameters)]
    loss, delta = score.formula(xp, xp.real("z"), xp.real("y"), *parameters)
    return {"*loss": loss, "*delta": delta}


def _body(dtype: str, assignments: Assignments) -> str:
    xp = _Cuda(dtype)
    values = assignments(xp)
    return "\n".join([*xp.lines, *(f"{place} = {value.code};" for place, value in values.items())])


def _function(signature: str, body: str) -> str:
    return f"__device__ inline void {signature} {{\n{body}\n}}"


def built_in(dtype: str) -> str:
    """A function's `code` picks a formula by its place in the reference's table."""
    body = partial(_body, dtype)

    def switch(function: Callable[..., dict[str, Symbol]], options: Iterable[Any]) -> str:
        bodies = (body(partial(function, option)) for option in options)
        branches = "".join(f"case {code}: {{\n{each}\n}} break;\n" for code, each in enumerate(bodies))
        return f"switch (code) {{\n{branches}}}"

    functions = {
        "activate(int code, real z, real mask, real* unit, real* slope)": switch(_activate, ACTIVATIONS.values()),
        "update(int code, const real* step, real gradient, real is_weight, real* w, long long size)": switch(
            _update, optimizers.RULES.values()
        ),
        "shrink(real* w, real amount)": body(_shrink),
        "dropout_mask(unsigned place, const unsigned* keys, unsigned threshold, real scale, real* mask)": body(
            _dropout_mask
        ),
        "exact_exp(real x, real* result)": body(lambda xp: {"*result": xp.exp(xp.real("x"))}),
        "exact_log(real x, real* result)": body(lambda xp: {"*result": xp.log(xp.real("x"))}),
    }
    return "\n".join(starmap(_function, functions.items()))


def of_loss(score: stages.Score, dtype: str) -> str:
    signature = "elementwise_loss(const Layer& last, int unit, real z, real y, real* loss, real* delta)"
    return f"constexpr int LOSS_KIND = {score.kind};\n{_function(signature, _body(dtype, partial(_loss, score)))}"


class _Writer(stages.Writer):
    xp: _Cuda

    def __init__(self, dtype: str) -> None:
        self.xp, self.lines = _Cuda(dtype), list[str]()

    def of_row(self, buffer: str, stride: str = "stride") -> Symbol:
        return self.xp.named(f"layer.{buffer}[row * layer.{stride} + unit]")  # since the stage may overwrite it

    def of_unit(self, vector: str, number: int = 0) -> Symbol:
        return self.xp.named(f"layer.{vector}[{number} * layer.stride + unit]")

    def dropout_mask(self) -> Symbol:
        return self.xp.named("mask_of(rows, layer, number, row, unit)")

    def begin_pass(self) -> None:
        self.xp.lines = []

    def end_with_mean(self, term: Symbol) -> Symbol:
        name = f"mean{len(self.lines)}"
        total = self.xp.real(name) + term
        self.lines += [f"real {name} = 0;", "EACH_TERM(unit) {", *self.xp.lines, f"{name} = {total.code};", "}"]
        self.lines.append(f"{name} = row_mean({name}, units);")
        return self.xp.real(name)

    def end_with(self, results: dict[str, Symbol]) -> None:
        stores = [f"layer.{buffer}[row * layer.stride + unit] = {value.code};" for buffer, value in results.items()]
        self.lines += ["EACH_UNIT(unit) {", *self.xp.lines, *stores, "}"]


def of_stage(stage: stages.Stage, name: str, dtype: str) -> str:
    """A kernel with a block for each row."""
    stages.write(stage, writer := _Writer(dtype))
    opening = [
        f"KERNEL {name}(Rows rows, Layer layer) {{",
        "const int number = rows.cursor->number, row = rows.cursor->first + blockIdx.x, units = layer.units;",
        "if (row >= rows.cursor->stop) return;",
    ]
    return "\n".join([*opening, *writer.lines, "}"])
