"""CuPy as the vectorised engine's array module, with each formula compiled to one CUDA kernel."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bp.arrays import Array, ArrayModule, HostArray
from bp.engines.tracing import Symbol, Tracer

_PIECE = 1 << 22  # numbers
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
        cuda = self._cupy.cuda
        name = cuda.runtime.getDeviceProperties(0)["name"]
        blas = cuda.cublas.getVersion(cuda.device.get_cublas_handle())
        # TF32 keeps ten bits of each factor. CuPy's variable turns it on, and NVIDIA's overrules that either way.
        uses_tf32 = (os.environ.get("NVIDIA_TF32_OVERRIDE") or os.environ.get("CUPY_TF32") or "0") != "0"
        return f"CuPy {self._cupy.__version__} on {name.decode()}, cuBLAS {blas}, TF32 {'on' if uses_tf32 else 'off'}"

    def check_memory(self, needed: int) -> None:
        """What an earlier trial left in CuPy's pool is free too."""
        free = self._cupy.cuda.runtime.memGetInfo()[0] + self._cupy.get_default_memory_pool().free_bytes()
        if needed > free:
            raise MemoryError(
                f"the network and its data need about {needed / 1e9:,.1f} GB of GPU memory, and {free / 1e9:,.1f} GB "
                "is free: lower model.hidden or train.batch_size, or raise cluster.gpus"
            )

    def upload(self, host: HostArray, dtype: str) -> Array:
        """In pieces, since CuPy first copies whatever it is given to pinned memory on the host, and keeps that."""
        device = self._cupy.empty(host.shape, dtype)
        for start in range(0, len(host), step := max(1, _PIECE // max(1, host[:1].size))):
            device[start : start + step] = self._cupy.asarray(host[start : start + step], dtype)
        return device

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
