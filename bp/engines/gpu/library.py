"""The kernels' machine code: compiled once for each kind of GPU, version of bp and dtype, then loaded from a cache."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cupy

from bp.cache import cached
from bp.engines.gpu import formulas
from bp.engines.gpu.layout import BAND, NO_ACTIVATION, STRUCTS, TILES
from bp.losses import LOSSES
from bp.optimizers import Step

# CuPy's RawModule always flushes denormal numbers to 0, so its compiler is called directly.
OPTIONS: tuple[str, ...] = (
    "--std=c++17",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "-default-device",
)
OPTIONS += ("--diag-suppress=177",)  # a product that is fused with an addition leaves an unused variable
_FILES = ("batches.cu", "product.cu", "dense.cu", "outputs.cu", "lookup.cu", "descent.cu")


def source(dtype: str) -> str:
    constants = {
        "NO_ACTIVATION": NO_ACTIVATION,
        "BAND": BAND,
        "SOFTMAX_CROSS_ENTROPY": list(LOSSES).index(("cross_entropy", "softmax")),
        "SOFTMAX_SQUARED": list(LOSSES).index(("squared", "softmax")),
        "STEP_SIZE": len(Step._fields),
        "SHRINKAGE": Step._fields.index("shrinkage"),
    }
    pieces = [
        f"typedef {'float' if dtype == 'float32' else 'double'} real;",
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        *(struct.declaration() for struct in STRUCTS),
        formulas.source(dtype),
        *((Path(__file__).parent / "kernels" / name).read_text("utf-8") for name in _FILES),
        *(f"DENSE_KERNELS({', '.join(map(str, tile))})" for tile in TILES),
    ]
    return "\n".join(pieces)


@cache
def kernels(dtype: str, device: int) -> Callable[[str], Any]:
    """From a kernel's name to a function of its grid, its block and its arguments."""
    architecture, code = cupy.cuda.Device(device).compute_capability, source(dtype)
    digest = hashlib.sha256(repr((code, OPTIONS, cupy.cuda.nvrtc.getVersion())).encode()).hexdigest()[:12]
    name, module = f"{digest}-sm{architecture}-{dtype}.kernels", cupy.cuda.Module()
    module.load(cached(name, lambda: cupy.cuda.compiler.compile_using_nvrtc(code, OPTIONS)[0]))
    return cache(module.get_function)
