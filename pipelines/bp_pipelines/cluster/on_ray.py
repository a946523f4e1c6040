"""The executor on Ray. A worker group's actors are reserved together, put on few nodes, and given back together."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bp.problem import Dataset
from bp_pipelines.cluster.executor import GroupBroken, GroupLost, ThreadedExecutor, WorkerGroup
from bp_pipelines.cluster.nodes import Nodes
from bp_pipelines.cluster.reservations import Reservation, Reservations
from bp_pipelines.cluster.work import Report, Task, TaskFailed
from bp_pipelines.cluster.worker import Worker
from bp_pipelines.config.schema import Cluster
from bp_pipelines.errors import brief

_POLL_SECONDS = 0.2
_PINGS_IN_A_SILENCE = 9
_IDLE_SECONDS = 5.0
_MOST_TOGETHER = 16  # tasks in a call, which can cost the driver as much as all its other work for a trial
_Actor: Any = ray.remote(concurrency_groups={"mail": 1}, enable_task_events=False)(Worker)  # type: ignore[call-overload]


class _Watch:
    """Waits for a group's calls, and meanwhile checks that each of its workers still answers."""

    def __init__(self, workers: list[Any], silence_seconds: float, closing: threading.Event) -> None:
        self._workers, self._silence_seconds, self._closing = workers, silence_seconds, closing
        self._pings: list[Any] = []  # that have not been answered
        # Since they were sent. It counts waits and not the clock, or a driver that was suspended would blame them.
        self._waited = 0.0
        self._last_answer = -math.inf

    def check_that_they_live(self) -> None:
        """They may have died while they were idle."""
        if time.monotonic() - self._last_answer > _POLL_SECONDS:
            self.all([worker.ping.remote() for worker in self._workers])

    def first(self, calls: list[Any]) -> Any:
        while not self._closing.is_set():
            if ready := ray.wait(calls, timeout=_POLL_SECONDS)[0]:
                self._last_answer = time.monotonic()
                return ready[0]
            self._waited += _POLL_SECONDS
            self._check()
        raise GroupLost("the job is ending")

    def all(self, calls: list[Any]) -> list[Any]:
        """Like ray.get, but it raises as soon as any call fails."""
        waiting = list(calls)
        while waiting:
            ray.get(done := self.first(waiting))
            waiting.remove(done)
        return list(ray.get(calls)) if calls else []

    def _check(self) -> None:
        if self._pings:
            self._pings = ray.wait(self._pings, num_returns=len(self._pings), timeout=0)[1]
        if self._pings and self._waited > self._silence_seconds:
            raise GroupLost(f"a worker hung (it was silent for {self._silence_seconds:g} s)")
        if not self._pings and self._waited > self._silence_seconds / _PINGS_IN_A_SILENCE:
            self._pings, self._waited = [worker.ping.remote() for worker in self._workers], 0.0


def _connect_workers(workers: list[Any], watch: _Watch) -> list[Any]:
    """Returns the workers by rank. Neighbours get neighbouring shards, so that a node can add theirs up alone."""
    homes = watch.all([worker.node.remote() for worker in workers])
    if len(workers) == 1:
        return workers
    groups = [
        [worker for worker, at in zip(workers, homes, strict=True) if at == home] for home in dict.fromkeys(homes)
    ]
    groups.sort(key=len, reverse=True)
    nodes = list(itertools.starmap(range, itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))))
    leaders, ranked = [group[0] for group in groups], [worker for group in groups for worker in group]
    addresses = watch.all([leader.listen.remote() for leader in leaders])
    places = [(rank, address) for ranks, address in zip(nodes, addresses, strict=True) for rank in ranks]
    watch.all([ranked[rank].join.remote(rank, nodes, address, leaders) for rank, address in places])
    return ranked


def _reports(workers: list[Any], watch: _Watch, tasks: list[Task], data: Any) -> Iterator[Report]:
    watch.check_that_they_live()
    yield Report(tasks[0].trial, tasks[0].fold)
    sent = ray.put(tasks) if tasks[0].state and len(workers) > 1 else tasks
    asked, *others = [worker.perform.remote(sent, data) for worker in workers]
    following = None
    while True:
        if (answered := watch.first([asked, *others])) != asked:
            ray.get(answered)
            others.remove(answered)
        elif (reports := ray.get(asked))[-1].done:
            break
        else:  # one call is kept ahead, so that training need not wait for the driver
            asked, following = following or workers[0].perform.remote(), workers[0].perform.remote()
            yield from reports
    watch.all(others)  # so that a task ends exactly once
    yield from reports


def _perform(workers: list[Any], watch: _Watch, tasks: list[Task], data: Any) -> Iterator[Report]:
    try:
        yield from _reports(workers, watch, tasks, data)
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, RayError | EOFError | ConnectionError):  # the last two are a neighbour's view of it
            raise GroupLost(f"a worker died ({type(cause).__name__})") from None
        text = str(cause) if isinstance(cause, TaskFailed) else brief(cause)
        raise (GroupBroken(text) if len(workers) > 1 else TaskFailed(text)) from None


class RayExecutor(ThreadedExecutor):
    closing_seconds = 10.0  # no thread may call Ray once it has shut down

    def __init__(self, nodes: Nodes, cluster: Cluster, say: Callable[[str], None]) -> None:
        idle_seconds = math.inf if nodes.are_private else _IDLE_SECONDS
        super().__init__(nodes.shape.most, idle_seconds, cluster.wait_seconds, say)
        self.most_together = _MOST_TOGETHER if nodes.shape.workers == 1 else 1
        self._shape, self._reservations, self._cluster = nodes.shape, Reservations(nodes), cluster

    def share(self, data: Dataset) -> Any:
        return ray.put(data)

    def new_groups(self, wanted: int) -> list[AbstractContextManager[WorkerGroup]]:
        self._reservations.ask_for(wanted)
        return list(map(self._worker_group, self._reservations.take_granted()))

    def close(self) -> None:
        try:
            self._reservations.withdraw()
        finally:
            super().close()

    @contextmanager
    def _worker_group(self, reservation: Reservation) -> Iterator[WorkerGroup]:
        shape = self._shape
        try:
            needs = {"num_cpus": shape.threads, "num_gpus": shape.gpus}
            places = [PlacementGroupSchedulingStrategy(reservation.group, bundle) for bundle in range(shape.workers)]
            workers = [_Actor.options(scheduling_strategy=place, **needs).remote(shape.threads) for place in places]
            watch = _Watch(workers, self._cluster.silence_seconds, self.closing)
            yield partial(_perform, _connect_workers(workers, watch), watch)
        finally:
            self._reservations.give_back(reservation)  # which ends its actors
