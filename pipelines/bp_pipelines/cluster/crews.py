"""Crews of Ray actors: reserved together, packed onto few nodes, and given back together."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bp.problem import Dataset
from bp_pipelines.cluster.pool import POLL_SECONDS, Crew, CrewBroken, CrewLost
from bp_pipelines.cluster.sites import CrewShape
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.cluster.worker import Worker
from bp_pipelines.errors import brief

_Actor: Any = ray.remote(concurrency_groups={"mail": 1}, enable_task_events=False)(Worker)  # type: ignore[call-overload]


def _ready(waiting: list[Any], closing: threading.Event) -> Any:
    while not closing.is_set():
        if ready := ray.wait(waiting, timeout=POLL_SECONDS)[0]:
            return ready[0]
    raise CrewLost("the job is ending")


def _gather(refs: list[Any], closing: threading.Event) -> list[Any]:
    """Like ray.get, but it raises as soon as any call fails, or the job ends."""
    waiting = list(refs)
    while waiting:
        ray.get(done := _ready(waiting, closing))
        waiting.remove(done)
    return list(ray.get(refs))


def _form_team(workers: list[Any], closing: threading.Event) -> list[Any]:
    """Returns the workers by rank. Neighbours get neighbouring shards, so that a node can add theirs up alone."""
    homes = _gather([worker.node.remote() for worker in workers], closing)
    if len(workers) == 1:
        return workers
    groups = [
        [worker for worker, at in zip(workers, homes, strict=True) if at == home] for home in dict.fromkeys(homes)
    ]
    groups.sort(key=len, reverse=True)
    nodes = list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))))
    leaders, ranked = [group[0] for group in groups], [worker for group in groups for worker in group]
    addresses = _gather([leader.listen.remote() for leader in leaders], closing)
    places = [(rank, address) for ranks, address in zip(nodes, addresses, strict=True) for rank in ranks]
    _gather([ranked[rank].join.remote(rank, nodes, address, leaders) for rank, address in places], closing)
    return ranked


def _perform(workers: list[Any], closing: threading.Event, task: Task, data: Any) -> Iterator[Report]:
    sent = ray.put(task) if task.state and len(workers) > 1 else task
    streams = [worker.perform.remote(sent, data) for worker in workers]
    last = None
    while streams:
        stream = _ready(streams, closing)
        try:
            report = ray.get(next(stream))
        except StopIteration:
            streams.remove(stream)
            continue
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, RayError | EOFError | ConnectionError):  # the last two are a neighbour's view of it
                raise CrewLost(f"a worker died ({type(cause).__name__})") from None
            raise (CrewBroken(brief(cause)) if len(workers) > 1 else cause) from None
        if report.done:
            last = report  # held back until every worker has ended, so that a task ends exactly once
        else:
            yield report
    assert last
    yield last


class RaySite:
    closing_seconds = 10.0  # no thread may call Ray once it has shut down

    def __init__(self, shape: CrewShape, say: Callable[[str], None]) -> None:
        self._shape = shape
        self._checked, self._capacity = 0.0, 0

    def capacity(self) -> int:
        if time.monotonic() - self._checked > 1:
            shape = self._shape
            slots = sum(node["Resources"].get("CPU", 0) // shape.threads for node in ray.nodes() if node["Alive"])
            self._checked, self._capacity = time.monotonic(), int(min(shape.most, slots // shape.workers))
        return self._capacity

    def store(self, data: Dataset) -> Any:
        return ray.put(data)

    @contextmanager
    def crew(self, closing: threading.Event) -> Iterator[Crew]:
        shape = self._shape
        group = placement_group([{"CPU": shape.threads}] * shape.workers, strategy="PACK")
        try:
            options = [
                {"num_cpus": shape.threads, "scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle)}
                for bundle in range(shape.workers)
            ]
            workers = [_Actor.options(**each).remote(shape.threads) for each in options]
            yield partial(_perform, _form_team(workers, closing), closing)
        finally:
            if ray.is_initialized():
                remove_placement_group(group)  # which ends its actors
