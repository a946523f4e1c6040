"""The reference's formulas as functions in CUDA C++, which the kernels call."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bp import backprop, optimizers, randomness
from bp.activations import ACTIVATIONS, Activation
from bp.engines.tracing import Symbol, Tracer
from bp.losses import LOSSES, Formula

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

    def word(self, name: str) -> Symbol:
        return Symbol(self, np.uint32, name)

    def constant(self, value: Any, dtype: np.dtype[Any]) -> str:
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


def _loss(formula: Formula, xp: _Cuda) -> dict[str, Symbol]:
    loss, delta = formula(xp, xp.real("z"), xp.real("y"))
    return {"*loss": loss, "*delta": delta}


def _update(rule: optimizers.Rule, xp: _Cuda) -> dict[str, Symbol]:
    places = [f"w[{number} * size]" for number in range(1 + rule.moments)]
    w, *moments = map(xp.real, places)
    step = optimizers.Step(*(xp.real(f"step[{number}]") for number in range(len(optimizers.Step._fields))))
    w, new_moments = optimizers.update(xp, rule, w, xp.real("gradient"), xp.real("is_weight"), moments, step)
    return dict(zip(places, (w, *new_moments), strict=True))


def _shrink(xp: _Cuda) -> dict[str, Symbol]:
    return {"*w": optimizers.shrink(xp, xp.real("*w"), xp.real("amount"))}


def source(dtype: str) -> str:
    """A function's `code` picks a formula by its place in the reference's table."""

    def body(assignments: Assignments) -> str:
        xp = _Cuda(dtype)
        values = assignments(xp)
        return "\n".join([*xp.lines, *(f"{place} = {value.code};" for place, value in values.items())])

    def switch(cases: Iterable[tuple[int, Assignments]]) -> str:
        branches = "".join(f"case {code}: {{\n{body(assignments)}\n}} break;\n" for code, assignments in cases)
        return f"switch (code) {{\n{branches}}}"

    def each(function: Callable[..., dict[str, Symbol]], options: Sequence[Any]) -> list[tuple[int, Assignments]]:
        return [(code, partial(function, option)) for code, option in enumerate(options) if option is not None]

    elementwise = [loss.formula if loss.is_elementwise else None for loss in LOSSES.values()]
    functions = {
        "activate(int code, real z, real mask, real* unit, real* slope)": switch(
            each(_activate, list(ACTIVATIONS.values()))
        ),
        "elementwise_loss(int code, real z, real y, real* loss, real* delta)": switch(each(_loss, elementwise)),
        "update(int code, const real* step, real gradient, real is_weight, real* w, long long size)": switch(
            each(_update, list(optimizers.RULES.values()))
        ),
        "shrink(real* w, real amount)": body(_shrink),
        "dropout_mask(unsigned place, const unsigned* keys, unsigned threshold, real scale, real* mask)": body(
            _dropout_mask
        ),
        "exact_exp(real x, real* result)": body(lambda xp: {"*result": xp.exp(xp.real("x"))}),
        "exact_log(real x, real* result)": body(lambda xp: {"*result": xp.log(xp.real("x"))}),
    }
    return "\n".join(f"__device__ inline void {signature} {{\n{code}\n}}" for signature, code in functions.items())
