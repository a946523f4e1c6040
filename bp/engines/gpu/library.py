"""The kernels' machine code: compiled once for each kind of GPU, version of bp and dtype, then loaded from a cache."""

import hashlib
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cupy

from bp.cache import cached
from bp.columns import SCALE_RATE
from bp.engines import stages
from bp.engines.gpu import formulas
from bp.engines.gpu.layout import BAND, NO_ACTIVATION, STRUCTS, TILES
from bp.engines.packing import PAD, RUNNING_SUMS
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
OPTIONS += ("--diag-suppress=128,177",)  # traced code leaves unused variables, and a loss the code of other kinds
_COMMON_FILES = ("batches.cu", "product.cu", "dense.cu", "lookup.cu", "descent.cu", "squares.cu", "words.cu")
_MOST_MODULES = 256  # that stay loaded when no engine uses them. A sweep may try any number of formulas
_CONSTANTS = {
    "NO_ACTIVATION": NO_ACTIVATION,
    "BAND": BAND,
    "PAD": PAD,
    "RUNNING_SUMS": RUNNING_SUMS,
    "ELEMENTWISE": stages.ELEMENTWISE,
    "SOFTMAX_CROSS_ENTROPY": stages.SOFTMAX_CROSS_ENTROPY,
    "STEP_SIZE": len(Step._fields),
    "SCALE": Step._fields.index("scale"),
    "RATE": Step._fields.index("rate"),
    "SCALE_RATE": int(SCALE_RATE),
    "SHRINKAGE": Step._fields.index("shrinkage"),
}
Kernels = Callable[[str], Any]  # from a kernel's name to a function of its grid, its block and its arguments


def _file(name: str) -> str:
    return (Path(__file__).parent / "kernels" / name).read_text("utf-8")


@cache
def _preamble(dtype: str) -> str:
    pieces = [
        f"typedef {'float' if dtype == 'float32' else 'double'} real;",
        *(f"constexpr int {name} = {value};" for name, value in _CONSTANTS.items()),
        *(struct.declaration() for struct in STRUCTS),
        formulas.built_in(dtype),
        _file("shared.cu"),
    ]
    return "\n".join(pieces)


@cache
def common_source(dtype: str) -> str:
    """Of the kernels that are the same for every network."""
    dense = [f"DENSE_KERNELS({', '.join(map(str, tile))})" for tile in TILES]
    return "\n".join([_preamble(dtype), *map(_file, _COMMON_FILES), *dense])


@lru_cache(_MOST_MODULES)
def own_source(dtype: str, score: stages.Score, own_stages: tuple[stages.Stage, ...]) -> str:
    """Of one network's loss and its stages, which are called stage_0, stage_1 and so on."""
    kernels = [formulas.of_stage(stage, f"stage_{number}", dtype) for number, stage in enumerate(own_stages)]
    return "\n".join(
        [_preamble(dtype), _file("rows.cu"), formulas.of_loss(score, dtype), _file("outputs.cu"), *kernels]
    )


@lru_cache(_MOST_MODULES)
def kernels(code: str, device: int) -> Kernels:
    architecture = cupy.cuda.Device(device).compute_capability
    digest = hashlib.sha256(repr((code, OPTIONS, cupy.cuda.nvrtc.getVersion())).encode()).hexdigest()[:24]
    name, module = f"sm{architecture}/{digest}", cupy.cuda.Module()
    module.load(cached(name, lambda: cupy.cuda.compiler.compile_using_nvrtc(code, OPTIONS)[0]))
    return cache(module.get_function)
