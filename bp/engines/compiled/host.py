"""This machine's processor, and the tile that fills its registers."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np

MAX_TILE_ROWS = 8


@dataclass(frozen=True)
class Host:
    triple: str
    cpu: str
    features: str

    @property
    def _registers(self) -> tuple[int, int, int]:
        """(bytes in a vector, vectors across a tile, registers that hold sums)"""
        features = self.features.split(",")
        if "+avx512f" in features:
            return 64, 4, 24
        if "+avx" in features or "+avx2" in features:
            return 32, 2, 12
        return (16, 4, 24) if self.triple.startswith(("aarch64", "arm64")) else (16, 2, 8)

    @property
    def sums(self) -> int:
        return self._registers[2]

    def lanes(self, dtype: str) -> int:
        return self._registers[0] // np.dtype(dtype).itemsize

    def panel(self, dtype: str) -> int:
        """The columns of a full tile."""
        return self.lanes(dtype) * self._registers[1]

    def target_machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        relocation = "static" if self.triple.startswith("x86") else "default"
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(
            self.cpu, self.features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
        )


@cache
def host() -> Host:
    """Numba's own variables choose another processor."""
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if cpu == "generic" else llvm.get_host_cpu_features().flatten())
    return Host(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)
