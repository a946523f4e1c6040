"""The executor on Ray. A worker group's actors are reserved together, put on few nodes, and given back together."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bp.problem import Dataset
from bp_pipelines.cluster.executor import POLL_SECONDS, GroupBroken, GroupLost, ThreadedExecutor, WorkerGroup
from bp_pipelines.cluster.nodes import Nodes
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.cluster.worker import Worker
from bp_pipelines.errors import brief

_RESERVE_SECONDS = 2
_Actor: Any = ray.remote(concurrency_groups={"mail": 1}, enable_task_events=False)(Worker)  # type: ignore[call-overload]


def _ready(waiting: list[Any], closing: threading.Event) -> Any:
    while not closing.is_set():
        if ready := ray.wait(waiting, timeout=POLL_SECONDS)[0]:
            return ready[0]
    raise GroupLost("the job is ending")


def _gather(refs: list[Any], closing: threading.Event) -> list[Any]:
    """Like ray.get, but it raises as soon as any call fails, or the job ends."""
    waiting = list(refs)
    while waiting:
        ray.get(done := _ready(waiting, closing))
        waiting.remove(done)
    return list(ray.get(refs))


def _connect_workers(workers: list[Any], closing: threading.Event) -> list[Any]:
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
                raise GroupLost(f"a worker died ({type(cause).__name__})") from None
            raise (GroupBroken(brief(cause)) if len(workers) > 1 else cause) from None
        if report.done:
            last = report  # held back until every worker has ended, so that a task ends exactly once
        else:
            yield report
    assert last
    yield last


class RayExecutor(ThreadedExecutor):
    closing_seconds = 10.0  # no thread may call Ray once it has shut down

    def __init__(self, nodes: Nodes, wait_seconds: float, say: Callable[[str], None]) -> None:
        super().__init__(wait_seconds, say)
        self._shape, self._nodes = nodes.shape, nodes

    def capacity(self) -> int:
        return self._nodes.capacity()

    def share(self, data: Dataset) -> Any:
        return ray.put(data)

    @contextmanager
    def worker_group(self, closing: threading.Event) -> Iterator[WorkerGroup]:
        shape, group = self._shape, self._reserve(closing)
        try:
            needs = {"num_cpus": shape.threads, "num_gpus": shape.gpus}
            places = [PlacementGroupSchedulingStrategy(group, bundle) for bundle in range(shape.workers)]
            workers = [_Actor.options(scheduling_strategy=place, **needs).remote(shape.threads) for place in places]
            yield partial(_perform, _connect_workers(workers, closing), closing)
        finally:
            remove_placement_group(group)  # which ends its actors

    def _reserve(self, closing: threading.Event) -> Any:
        """All of a run's workers or none, so that two runs never hold half each. On one node if any has room."""
        shape = self._shape
        bundles = [{"CPU": shape.threads} | ({"GPU": shape.gpus} if shape.gpus else {})] * shape.workers
        for strategy in itertools.cycle(["STRICT_PACK", "PACK"]):
            room = self._nodes.room  # read anew each time, since nodes come and go
            if closing.is_set():
                break
            if not room:
                closing.wait(POLL_SECONDS)
            elif strategy == "PACK" or max(room.values()) >= shape.workers:
                usable = [{"ray.io/node-id": f"in({','.join(room)})"}] * shape.workers
                group = placement_group(bundles, strategy, bundle_label_selector=usable)
                if group.wait(_RESERVE_SECONDS):
                    return group
                remove_placement_group(group)
        raise GroupLost("the job is ending")
