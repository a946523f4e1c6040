"""Choosing where a job's trials run."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from bp.problem import Dataset
from bp_pipelines.cluster.pool import Crew, Site
from bp_pipelines.cluster.work import perform
from bp_pipelines.config.schema import Cluster


@dataclass(frozen=True)
class Demand:
    """What a job's trials need, taken over all of them."""

    trials: int  # the most that could run at once
    shards: int


@dataclass(frozen=True)
class CrewShape:
    workers: int
    threads: int
    most: float  # crews at once


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    workers = min(cluster.workers, demand.shards)
    if workers < cluster.workers:
        say(f"using {workers} of the {cluster.workers} workers asked for: a minibatch has {workers} (train.shards)")
    most = min(demand.trials, math.inf if cluster.parallel_trials == "auto" else cluster.parallel_trials)
    threads = 1 if cluster.threads == "auto" else cluster.threads
    if cluster.address == "local":
        if cluster.parallel_trials == "auto":
            most = min(most, max(1, cores() // (workers * threads)))
        if workers == most == 1:
            yield InProcess(threads)
            return
    from bp_pipelines.cluster.connection import connect

    with connect(cluster.address, CrewShape(workers, threads, most), say) as site:
        yield site
