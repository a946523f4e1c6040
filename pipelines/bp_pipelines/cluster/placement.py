"""Choosing where a job's trials run."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from bp.engines.compiled import library
from bp_pipelines.cluster.connection import connect
from bp_pipelines.cluster.demand import Demand, group_shape
from bp_pipelines.cluster.executor import Executor, InProcessExecutor
from bp_pipelines.config.schema import Cluster


@contextmanager
def open_executor(cluster: Cluster, demand: Demand, say: Callable[[str], None]) -> Iterator[Executor]:
    shape, is_local = group_shape(cluster, demand, say), cluster.address == "local"
    if is_local:
        for dtype in demand.compiled:
            library.machine_code(dtype)  # compiled here and not in a worker, so that the user hears of the wait
    # Threads use a GPU side by side, while processes would only take turns.
    fits_one_gpu = 0 < shape.most * shape.gpus <= 1 and not demand.uses_numpy
    if is_local and shape.workers == 1 and (shape.most == 1 or demand.trials == 1 or fits_one_gpu):
        # The cpu and gpu engines run outside Python's lock, while NumPy shares its settings with the whole process.
        groups = 1 if demand.uses_numpy else int(shape.most)
        if shape.gpus:
            groups = min(groups, int(1 / shape.gpus))  # this process uses only the first GPU
        with closing(InProcessExecutor(groups, shape.threads, cluster.wait_seconds, say)) as in_process:
            yield in_process
        return
    with connect(cluster.address, shape, say) as is_private:
        from bp_pipelines.cluster.nodes import Nodes
        from bp_pipelines.cluster.on_ray import RayExecutor
        from bp_pipelines.cluster.scaling import wait_for_room

        nodes = Nodes(shape, say, is_private)
        wait_for_room(nodes, cluster.wait_seconds, say)
        nodes.settle()
        with closing(RayExecutor(nodes, cluster, say)) as on_ray:
            yield on_ray
