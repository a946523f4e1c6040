"""What a job asks of the machines, and the shape of the worker groups that it gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from bp.problem import Plan
from bp_pipelines import machine
from bp_pipelines.config.schema import Cluster
from bp_pipelines.errors import InputError

_SMALL_TRIAL_BYTES = 1 << 30
_WORK_FOR_A_THREAD = 2_000_000  # rows * parameters in an update; below it, threads mostly wait for each other
NO_GPU = "engine=gpu needs a GPU and CuPy (pip install 'cupy-cuda12x[ctk]')"


@dataclass(frozen=True)
class Demand:
    """Taken over all of a job's trials."""

    trials: int = 0  # the most that could run at once
    first_trials: int = 1  # that can run from the start
    folds: int = 1  # of each
    shards: int = 1
    gpu: bool = False
    uses_numpy: bool = False
    compiled: frozenset[str] = frozenset()  # the dtypes that the cpu engine is wanted for
    useful_threads: int = 1
    parameters: int = 0
    memory: int = 0  # bytes for one worker, with its data

    def including(self, plan: Plan, rows: int, cells: int, folds: int) -> "Demand":
        network, batch = plan.network, min(plan.batch_size, rows)
        multiplied = network.with_inputs(cells).size
        return replace(
            self,
            folds=max(self.folds, folds),
            uses_numpy=self.uses_numpy or plan.engine == "numpy",
            shards=max(self.shards, plan.shards),
            gpu=self.gpu or plan.engine == "gpu",
            compiled=self.compiled | ({plan.dtype} if plan.engine == "cpu" else set()),
            useful_threads=max(self.useful_threads, batch * multiplied // _WORK_FOR_A_THREAD * (plan.engine == "cpu")),
            parameters=max(self.parameters, network.size),
            # A fold's rows are a copy.
            memory=max(self.memory, plan.bytes_needed(rows * min(folds, 2), cells)),
        )

    def too_large(self, available: float, where: str) -> InputError:
        return InputError(
            f"a network of {self.parameters:,} parameters needs about {self.memory / 1e9:,.1f} GB with its data, and "
            f"{where} has {available / 1e9:,.1f} GB: lower model.hidden or train.batch_size"
        )


@dataclass(frozen=True)
class GroupShape:
    workers: int
    threads: int
    gpus: float
    most: float  # groups at once
    threads_are_given: bool
    demand: Demand

    def filling(self, cores: int) -> "GroupShape":
        """With `cluster.threads=auto`, gives each worker as many of these cores as it can use."""
        threads = max(1, min(cores, self.demand.useful_threads // self.workers))
        return self if self.threads_are_given else replace(self, threads=threads, threads_are_given=True)

    def workers_on(self, cpus: float, gpus: float, memory: float) -> int:
        """How many of these workers a node can hold."""
        on_gpus = gpus * int(1 / self.gpus) if self.gpus else math.inf
        return int(min(cpus // self.threads, on_gpus, memory // self.demand.memory))


def local_gpus() -> int:
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return 0


def _gpus_for_each_worker(cluster: Cluster, demand: Demand) -> float:
    if cluster.gpus == "auto":
        small = demand.trials * demand.folds > 1 and cluster.workers == 1 and demand.memory < _SMALL_TRIAL_BYTES
        return (0.25 if small else 1.0) if demand.gpu else 0.0
    if demand.gpu != bool(cluster.gpus):
        fix = "engine=gpu needs some, such as 0.5 or 1" if demand.gpu else "only engine=gpu uses a GPU"
        raise InputError(f"cluster.gpus={cluster.gpus:g} does not fit: {fix}")
    return cluster.gpus


def group_shape(cluster: Cluster, demand: Demand, say: Callable[[str], None]) -> GroupShape:
    workers = min(cluster.workers, demand.shards)
    if workers < cluster.workers:
        say(f"using {workers} of the {cluster.workers} workers asked for, since train.shards is {workers}")
    most = min(demand.trials * demand.folds, math.inf if cluster.parallel_trials == "auto" else cluster.parallel_trials)
    threads = 1 if cluster.threads == "auto" else cluster.threads
    shape = GroupShape(
        workers, threads, _gpus_for_each_worker(cluster, demand), most, cluster.threads != "auto", demand
    )
    return _on_this_machine(cluster, shape) if cluster.address == "local" else shape


def _on_this_machine(cluster: Cluster, shape: GroupShape) -> GroupShape:
    gpus, memory = local_gpus() if shape.gpus else 0, machine.memory()
    if shape.gpus and not gpus:
        raise InputError(f"{NO_GPU}, and this machine does not have both")
    if shape.workers * shape.demand.memory > memory:
        raise shape.demand.too_large(memory / shape.workers, "each worker on this machine")
    if not (fitting := shape.workers_on(1 << 30, gpus, memory) // shape.workers):
        raise InputError(
            f"a run needs {shape.workers * shape.gpus:g} GPUs, and this machine has {gpus}: lower cluster.gpus"
        )
    most = min(shape.most, fitting)
    if cluster.parallel_trials == "auto":
        most = min(most, max(1, machine.cores() // (shape.workers * shape.threads)))
    shape = replace(shape, most=most)
    return shape.filling(machine.cores() // int(shape.workers * most))
