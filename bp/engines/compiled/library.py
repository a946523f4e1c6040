"""The engine's machine code: compiled once for each machine, version of bp and dtype, then loaded from a cache."""

import ctypes
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from bp.cache import cache_folder, cached
from bp.engines.compiled.host import host
from bp.version import core_digest

ENTRY = "bp_work"
Work = Callable[[int, int, int, int, int], None]  # (address of a Setup, mode, thread, first update, stop update)

_loaded: list[llvm.ExecutionEngine] = []  # the code lives as long as these do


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


@cache
def work(dtype: str) -> Work:
    """It releases the GIL."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code(dtype)))
    engine.finalize_object()
    _loaded.append(engine)
    # Numba's convention: places for a result and for an exception come first, and a status is returned.
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 5)
    function, unused = prototype(engine.get_function_address(ENTRY)), (ctypes.c_void_p * 1)()

    def call(*arguments: int) -> None:
        if function(unused, unused, *arguments):
            raise RuntimeError("the cpu engine raised an exception")

    return call
