"""Choosing where a job's trials run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from bp.engines.compiled import library
from bp.problem import Dataset
from bp_pipelines.cluster.connection import connect
from bp_pipelines.cluster.demand import Demand, crew_shape
from bp_pipelines.cluster.pool import Crew, Site
from bp_pipelines.cluster.work import perform
from bp_pipelines.config.schema import Cluster


class InProcess:
    """One worker needs no Ray: the result is the same."""

    closing_seconds = 0.2  # an epoch in progress is left to end by itself

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def capacity(self) -> int:
        return 1

    def store(self, data: Dataset) -> Dataset:
        return data

    def crew(self, closing: threading.Event) -> AbstractContextManager[Crew]:
        return nullcontext(lambda task, data: perform(task, data, None, self._threads))


@contextmanager
def open_site(cluster: Cluster, demand: Demand, say: Callable[[str], None]) -> Iterator[Site]:
    shape = crew_shape(cluster, demand, say)
    for dtype in demand.compiled if cluster.address == "local" else ():
        library.machine_code(dtype)  # here, where its announcement is seen
    if cluster.address == "local" and shape.workers == shape.most == 1:
        yield InProcess(shape.threads)
    else:
        with connect(cluster.address, shape, say) as site:
            yield site
