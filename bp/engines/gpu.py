"""CuPy as the vectorised engine's array module, with each formula compiled to one CUDA kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bp.arrays import Array, ArrayModule
from bp.engines.tracing import Symbol, Tracer

_C_TYPES = {"float32": "float", "float64": "double", "uint32": "unsigned int", "bool": "bool"}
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
    **{name: name + "({})" for name in ("exp", "log", "tanh", "sqrt")},
}


class _CudaSource(Tracer):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def constant(self, value: Any, dtype: np.dtype[Any]) -> str:
        return f"(({_C_TYPES[dtype.name]}) {dtype.type(value).item()!r})"

    def convert(self, value: Symbol, dtype: np.dtype[Any]) -> str:
        return f"(({_C_TYPES[dtype.name]}) {value.code})"

    def emit(self, name: str, dtype: np.dtype[Any], operands: list[Symbol]) -> str:
        variable = f"t{len(self.lines)}"
        self.lines.append(f"const {_C_TYPES[dtype.name]} {variable} = {_C[name].format(*(x.code for x in operands))};")
        return variable


class Gpu:
    def __init__(self, cupy: ArrayModule) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def platform(self) -> str:
        return f"CuPy {self._cupy.__version__} on {self._cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}"

    def compile_formula(self, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def kernel(*dtypes: np.dtype[Any]) -> Any:
            source = _CudaSource()
            inputs = [Symbol(source, dtype, f"in{number}") for number, dtype in enumerate(dtypes)]
            results = formula(source, *inputs)
            outputs = list(enumerate(results if isinstance(results, tuple) else [results]))
            return self._cupy.ElementwiseKernel(
                ", ".join(f"{each.dtype.name} {each.code}" for each in inputs),
                ", ".join(f"{each.dtype.name} out{number}" for number, each in outputs),
                "\n".join([*source.lines, *(f"out{number} = {each.code};" for number, each in outputs)]),
                f"bp_{name.strip('_')}",
            )

        def launch(*operands: Array, out: tuple[Array, ...] = ()) -> Any:
            return kernel(*(operand.dtype for operand in operands))(*operands, *out)

        return launch


@cache
def gpu() -> Gpu:
    import cupy

    return Gpu(cupy)
