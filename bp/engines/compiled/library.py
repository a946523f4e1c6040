"""The engine's machine code: compiled once for each machine, version of bp and dtype, then loaded from a cache."""

import ctypes
import hashlib
import os
import subprocess
import sys
from functools import cache, lru_cache
from pathlib import Path

import llvmlite.binding as llvm

from bp.cache import cache_folder, cached
from bp.engines.compiled.host import host
from bp.engines.compiled.layout import Product
from bp.engines.stages import Stage
from bp.version import core_digest

ENTRY = "bp_work"
_MOST_STAGES = 256  # that stay loaded when no engine uses them. A sweep may try any number of formulas


def _cache_name(dtype: str) -> str:
    machine = hashlib.sha256(repr((host(), llvm.llvm_version_info)).encode()).hexdigest()[:12]
    return f"{core_digest()}-{machine}-{dtype}.kernels"


def is_compiled(dtype: str) -> bool:
    return os.access(cache_folder() / _cache_name(dtype), os.R_OK)


def _compile(dtype: str) -> bytes:
    print("compiling the cpu engine for this machine; this happens once", file=sys.stderr, flush=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")} | {
        "NUMBA_OPT": "0",  # the program is optimised once, whole
        "NUMBA_CPU_NAME": host().cpu,
        "NUMBA_CPU_FEATURES": host().features,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)]),
    }
    command = [sys.executable, "-P", "-m", "bp.engines.compiled.source.build", dtype]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"the cpu engine did not compile: {done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout


def machine_code(dtype: str) -> bytes:
    return cached(_cache_name(dtype), lambda: _compile(dtype))


def optimised(module: llvm.ModuleRef) -> bytes:
    """Its machine code."""
    machine = host().target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # the loops are vectors already, and mostly short
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Loaded:
    """A function in memory. Its address holds for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = int(self._engine.get_function_address(ENTRY))


@lru_cache(_MOST_STAGES)
def kernel(stage: Stage | Product, dtype: str) -> Loaded:
    def compile_it() -> bytes:
        from bp.engines.compiled import kernels, products

        if isinstance(stage, Product):
            return optimised(llvm.parse_assembly(products.source(stage, ENTRY, dtype)))
        return optimised(llvm.parse_assembly(kernels.source(stage, ENTRY, dtype)))

    digest = hashlib.sha256(repr(stage).encode()).hexdigest()[:24]
    return Loaded(cached(f"{_cache_name(dtype)}-stages/{digest}", compile_it))


class Program(Loaded):
    def __init__(self, code: bytes) -> None:
        super().__init__(code)
        # Numba's convention: places for a result and for an exception come first, and a status is returned.
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 5)
        self._function, self._unused = prototype(self.address), (ctypes.c_void_p * 1)()

    def __call__(self, setup_address: int, mode: int, thread: int, first_update: int, stop_update: int) -> None:
        """It releases the GIL."""
        if self._function(self._unused, self._unused, setup_address, mode, thread, first_update, stop_update):
            raise RuntimeError("the cpu engine raised an exception")


@cache
def work(dtype: str) -> Program:
    return Program(machine_code(dtype))
