"""An executor takes tasks and gives back their reports. A worker group is the workers that train one task together."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Protocol

from bp.problem import Dataset
from bp_pipelines.cluster.work import Report, Task, perform
from bp_pipelines.errors import JobError, brief

POLL_SECONDS = 0.2
_FAILED_STARTS = 5

WorkerGroup = Callable[[Task, Any], Iterator[Report]]


class GroupLost(Exception):
    """A worker died, so its group cannot be used again."""


class GroupBroken(Exception):
    """A trial raised in one worker and left the others waiting, so their group cannot be used again."""


class Executor(Protocol):
    def share(self, data: Dataset) -> Any:
        """Makes the data available to every worker, until the returned handle and all its tasks are gone."""

    def has_room(self) -> bool:
        """Whether to submit another task now."""

    def submit(self, task: Task, data: Any) -> None: ...

    def reports(self) -> Iterator[Report]:
        """Waits a moment for news. Each task's reports come in order, and its last one is marked as done."""


class ThreadedExecutor(ABC):
    """Serves each worker group from a thread of the driver, so workers stay busy while the main thread writes."""

    closing_seconds: float  # how long the groups are waited for at the end

    @abstractmethod
    def capacity(self) -> int:
        """How many worker groups there may be at present."""

    @abstractmethod
    def share(self, data: Dataset) -> Any: ...

    @abstractmethod
    def worker_group(self, closing: threading.Event) -> AbstractContextManager[WorkerGroup]: ...

    def __init__(self, wait_seconds: float, say: Callable[[str], None]) -> None:
        self._wait_seconds, self._say = wait_seconds, say
        self._tasks: queue.SimpleQueue[tuple[Task, Any] | None] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[Report | Exception] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self._ready: set[int] = set()
        self._outstanding = self._failed_starts = 0
        self._last_ready, self._said_waiting = time.monotonic(), False

    def has_room(self) -> bool:
        """A few tasks wait ahead of the workers. Not all of them do, since each may hold a whole training state."""
        return self._outstanding < 2 * max(1, self.capacity())

    def submit(self, task: Task, data: Any) -> None:
        self._outstanding += 1
        self._tasks.put((task, data))

    def reports(self) -> Iterator[Report]:
        """Waits a moment for the next report."""
        self._start_groups()
        with suppress(queue.Empty):
            report = self._reports.get(timeout=POLL_SECONDS)
            if isinstance(report, Exception):
                self._failed_starts += 1
                if self._failed_starts >= _FAILED_STARTS + len(self._threads) and not self._ready:
                    raise JobError(f"workers keep failing to start: {brief(report)}")
                return
            self._failed_starts = 0
            self._outstanding -= report.done
            yield report

    def close(self) -> None:
        self._closing.set()
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + self.closing_seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_groups(self) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(min(self.capacity(), self._outstanding) - len(self._threads)):
            self._threads.append(threading.Thread(target=self._serve, name="bp-worker-group", daemon=True))
            self._threads[-1].start()
        if self._ready:
            self._last_ready, self._said_waiting = time.monotonic(), False
        waited = time.monotonic() - self._last_ready
        if waited > self._wait_seconds:
            raise JobError(f"no workers were free for {self._wait_seconds:g} s (cluster.wait_seconds)")
        if waited > 15 and not self._said_waiting:
            self._said_waiting = True
            self._say("waiting for workers: the cluster is busy, or has lost its nodes")

    def _serve(self) -> None:
        try:
            with self.worker_group(self._closing) as group:
                self._ready.add(threading.get_ident())
                while self._perform_next(group):
                    pass
        except Exception as error:
            self._reports.put(error)
        finally:
            self._ready.discard(threading.get_ident())

    def _perform_next(self, group: WorkerGroup) -> bool:
        """Whether the group can take another task."""
        queued = self._tasks.get()
        if queued is None or self._closing.is_set():
            return False
        task, data = queued
        try:
            for report in group(task, data):
                self._reports.put(report)
                if self._closing.is_set():
                    return False
        except (GroupLost, GroupBroken) as error:
            self._reports.put(
                Report(task.trial, task.fold, done=True, error=str(error), worker_lost=isinstance(error, GroupLost))
            )
            return False
        except Exception as error:
            self._reports.put(Report(task.trial, task.fold, done=True, error=brief(error)))
        return True


class InProcessExecutor(ThreadedExecutor):
    """A job with one worker, or one run's folds on threads, needs no Ray and has the same result without it."""

    closing_seconds = 0.2  # an epoch in progress is left to end by itself

    def __init__(self, groups: int, threads: int, wait_seconds: float, say: Callable[[str], None]) -> None:
        super().__init__(wait_seconds, say)
        self._groups, self._engine_threads = groups, threads

    def capacity(self) -> int:
        return self._groups

    def share(self, data: Dataset) -> Dataset:
        return data

    def worker_group(self, closing: threading.Event) -> AbstractContextManager[WorkerGroup]:
        return nullcontext(lambda task, data: perform(task, data, None, self._engine_threads))
