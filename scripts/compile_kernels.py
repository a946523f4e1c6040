"""Compiles each of the gpu engine's kernels with CuPy's code generator and NVRTC. It needs no GPU and no driver.

Install the `gpu` extra first. The golden runs are trained on NumPy to find the kernels and their operands. This shows
that the kernels compile, and not that they run. CuPy has no public way to do this, so its private parts are used.
"""

from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cupy._core import _carray, _kernel, _scalar, core
from cupy.cuda import compiler, nvrtc

import bp.engines
from bp.arrays import HostArray, fused
from bp.engines.gpu import Gpu
from tests import golden

ARCHITECTURES = ("sm_75", "sm_90")
_ARRAY, _INDEXER, _SCALAR = 1, 2, 3  # CuPy's numbers for the kinds of argument

sources: dict[str, str] = {}  # from a kernel's CUDA to its name


def _argument(dtype: np.dtype[Any], dimensions: int) -> Any:
    kind = (_ARRAY, cupy.ndarray) if dimensions else (_SCALAR, _scalar.CScalar)
    return _kernel._ArgInfo(*kind, dtype, dimensions, True, True)


def _recording_kernel(*definition: str) -> Callable[..., None]:
    kernel = cupy.ElementwiseKernel(*definition)

    def record(*operands: HostArray) -> None:
        dimensions = max(map(np.ndim, operands))
        arguments = [_argument(each.dtype, dimensions if each.ndim else 0) for each in operands[: kernel.nin]]
        arguments += [_argument(np.dtype(each.dtype), dimensions) for each in kernel.out_params]
        arguments.append(_kernel._ArgInfo(_INDEXER, _carray.Indexer, None, dimensions, True, True))
        parts = kernel.params, kernel.operation, kernel.name, kernel.preamble
        sources[_kernel._get_elementwise_kernel_code(tuple(arguments), _kernel._TypeMap(()), *parts)] = kernel.name

    return record


class RecordingNumPy:
    asnumpy = upload = staticmethod(np.array)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def platform(self) -> str:
        return "NumPy"

    def check_memory(self, needed: int) -> None:
        """There is no GPU to run out of it."""

    def compile_formula(self, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
        record = Gpu(SimpleNamespace(ElementwiseKernel=_recording_kernel)).compile_formula(name, formula)

        def launch(*operands: HostArray, out: tuple[HostArray, ...] = ()) -> Any:
            record(*operands)
            return fused(np, formula)(*operands, out=out)

        return launch


def main() -> None:
    xp = RecordingNumPy()
    vars(bp.engines)["gpu"] = lambda: xp
    for dtype in ("float32", "float64"):
        list(golden.models(dtype=dtype, engine="gpu", epochs=1))
    headers = "".join(f"#include <{header}>\n" for header in core._cupy_header_list)
    options = ("-ftz=true", "--device-as-default-execution-space", *core.assemble_cupy_compiler_options(()))
    options += (*core._get_cccl_include_options(), f"-I{core._get_header_dir_path()}")
    for architecture in ARCHITECTURES:
        for source in sources:
            compiler._NVRTCProgram(headers + source, method="cubin").compile((*options, f"-arch={architecture}"))
    print(dict(Counter(sources.values())))
    versions = f"CuPy {cupy.__version__} and NVRTC {'.'.join(map(str, nvrtc.getVersion()))}"
    print(f"{len(sources)} kernels compile for {' and '.join(ARCHITECTURES)}, with {versions}")


if __name__ == "__main__":
    main()
