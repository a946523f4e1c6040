"""Engines run epochs. Each is imported only when asked for, since Numba and CuPy are slow to load."""

import numpy as np

from bp.engines.interface import Engine, Team
from bp.engines.vectorised import VectorisedEngine
from bp.problem import Dataset, Plan

ENGINES = ("numpy", "gpu")


def make_engine(plan: Plan, data: Dataset, team: Team | None, threads: int) -> Engine:
    if plan.engine == "numpy":
        return VectorisedEngine(np, plan, data, team)
    if plan.engine == "gpu":
        import cupy

        return VectorisedEngine(cupy, plan, data, team)
    raise ValueError(f"unknown engine {plan.engine!r}: choose from {', '.join(ENGINES)}")
