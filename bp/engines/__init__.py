"""Engines run epochs. LLVM and CuPy are imported only when asked for, since they are slow to load."""

from bp.engines.interface import AllReduce, Engine
from bp.engines.reference import ReferenceEngine
from bp.problem import Dataset, Plan

ENGINES = ("cpu", "numpy", "gpu")


def make_engine(plan: Plan, data: Dataset, all_reduce: AllReduce | None, threads: int) -> Engine:
    if plan.engine == "cpu":
        from bp.engines.compiled.engine import CompiledEngine

        return CompiledEngine(plan, data, all_reduce, threads)
    if plan.engine == "numpy":
        return ReferenceEngine(plan, data, all_reduce)
    if plan.engine == "gpu":
        from bp.engines.gpu.engine import GpuEngine

        return GpuEngine(plan, data, all_reduce)
    raise ValueError(f"unknown engine {plan.engine!r}: choose from {', '.join(ENGINES)}")
