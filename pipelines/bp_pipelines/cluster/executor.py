"""An executor takes tasks and gives back their reports. A worker group is the workers that train one task together."""

import math
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from bp.problem import Dataset
from bp_pipelines.cluster.task_queue import Queued, TaskQueue
from bp_pipelines.cluster.work import QUICK_SECONDS, Report, Task, TaskFailed, perform_here
from bp_pipelines.errors import JobError, brief

_TENDING_SECONDS = 0.05
_FAILED_STARTS = 5

# It performs the first of some tasks on the same data, and perhaps those that follow, in their order.
WorkerGroup = Callable[[list[Task], Any], Iterator[Report]]


class GroupLost(Exception):
    """A worker died or hangs, so its group cannot be used again."""


class GroupBroken(Exception):
    """A trial raised in one worker and left the others waiting, so their group cannot be used again."""


class Executor(Protocol):
    def share(self, data: Dataset) -> Any:
        """Makes the data available to every worker, until the returned handle and all its tasks are gone."""

    def has_room(self) -> bool:
        """Whether to submit another task now."""

    def submit(self, task: Task, data: Any) -> None: ...

    def expect(self, tasks: int) -> None:
        """This many more would be submitted now, if there were room. It is said before each wait for reports."""

    def reports(self) -> Iterator[Report]:
        """Waits a moment for news. Each task's reports come in order, and its last one is marked as done."""


def most_tasks(groups: int) -> int:
    """A few tasks wait ahead of the workers. Each may hold a training state, and none can be overtaken any more."""
    return max(2, groups + min(groups, 8 + groups // 16))


@dataclass
class _Served:
    """A worker group, as the main thread sees it."""

    thread: threading.Thread = field(init=False)
    has_started: bool = False
    is_busy: bool = False
    is_dismissed: bool = False  # it ends after the tasks that it has, if any
    together: int = 1  # how many it may take at once, which is more if its last ones were quick


class ThreadedExecutor(ABC):
    """Serves each worker group from a thread of the driver, so workers stay busy while the main thread writes."""

    closing_seconds: float  # how long the groups are waited for at the end
    most_together = 1  # tasks that a group is given at once

    @abstractmethod
    def share(self, data: Dataset) -> Any: ...

    @abstractmethod
    def new_groups(self, wanted: int) -> list[AbstractContextManager[WorkerGroup]]:
        """This many more could be used. Returns those that can be started now."""

    def __init__(self, most: float, idle_seconds: float, wait_seconds: float, say: Callable[[str], None]) -> None:
        """It has up to `most` groups, and gives back those that it has had no use for in `idle_seconds`."""
        self._most, self._idle_seconds, self._wait_seconds, self._say = most, idle_seconds, wait_seconds, say
        self._tasks, self._further_room = TaskQueue(), 0
        self._reports: queue.SimpleQueue[Report | Exception] = queue.SimpleQueue()
        self.closing = threading.Event()
        self._groups: list[_Served] = []
        self._outstanding = self._expected = self._failed_starts = self._most_needed = 0
        self._last_ready = self._window_began = time.monotonic()
        self._tended, self._said_waiting = -math.inf, False

    def has_room(self) -> bool:
        return self._outstanding < most_tasks(len(self._groups)) + self._further_room

    def submit(self, task: Task, data: Any) -> None:
        self._outstanding += 1
        self._tasks.put(Queued(task, data))

    def expect(self, tasks: int) -> None:
        self._expected = tasks
        self._most_needed = max(self._most_needed, self._outstanding + tasks)
        if time.monotonic() - self._tended > _TENDING_SECONDS:
            self._tend_groups()

    def reports(self) -> Iterator[Report]:
        with suppress(queue.Empty):
            report = self._reports.get(timeout=_TENDING_SECONDS)
            if isinstance(report, Exception):
                self._failed_starts += 1
                if self._failed_starts >= _FAILED_STARTS + len(self._groups) and not self._has_workers():
                    raise JobError(f"workers keep failing to start: {brief(report)}")
                return
            self._failed_starts = 0
            self._outstanding -= report.done
            yield report

    def close(self) -> None:
        self.closing.set()
        self._tasks.close()
        deadline = time.monotonic() + self.closing_seconds
        for group in self._groups:
            group.thread.join(max(0, deadline - time.monotonic()))

    def _has_workers(self) -> bool:
        return any(group.has_started for group in self._groups)

    def _tend_groups(self) -> None:
        self._groups = [group for group in self._groups if group.thread.is_alive()]
        self._further_room = 2 * sum(group.together - 1 for group in self._groups)
        wanted = int(min(self._most, self._outstanding + self._expected)) - len(self._groups)
        for starting in self.new_groups(max(0, wanted)):
            self._groups.append(group := _Served())
            group.thread = threading.Thread(target=self._serve, args=(starting, group), name="bp-group", daemon=True)
            group.thread.start()
        self._tended = time.monotonic()
        if self._tended - self._window_began > self._idle_seconds:
            self._dismiss_spare_groups()
        self._check_waiting()

    def _dismiss_spare_groups(self) -> None:
        """The latest go first, since they are on the latest nodes, which can then be given back whole."""
        kept = [group for group in self._groups if not group.is_dismissed]
        idle = [group for group in reversed(kept) if not group.is_busy]
        for group in idle[: max(0, len(kept) - self._most_needed)]:
            group.is_dismissed = True
        self._window_began, self._most_needed = time.monotonic(), 0

    def _check_waiting(self) -> None:
        if self._has_workers() or not self._outstanding:
            self._last_ready, self._said_waiting = time.monotonic(), False
        waited = time.monotonic() - self._last_ready
        if waited > self._wait_seconds:
            raise JobError(f"no workers were free for {self._wait_seconds:g} s (cluster.wait_seconds)")
        if waited > 15 and not self._said_waiting:
            self._said_waiting = True
            self._say("waiting for workers: the cluster is busy, or has lost its nodes")

    def _serve(self, starting: AbstractContextManager[WorkerGroup], served: _Served) -> None:
        try:
            with starting as group:
                served.has_started = True
                while not served.is_dismissed:
                    if not (taken := self._tasks.take(served.together, len(self._groups))):
                        if self.closing.is_set():
                            break
                        continue
                    served.is_busy = True
                    if not self._perform(group, taken, served):
                        break
                    served.is_busy, taken = False, []  # so that an idle group holds no data
        except Exception as error:
            self._reports.put(error)

    def _perform(self, group: WorkerGroup, taken: list[Queued], served: _Served) -> bool:
        """Whether the group can take more. The tasks that it does not get to are put back."""
        left, started, ended = deque(taken), time.monotonic(), 0
        try:
            for report in group([each.task for each in taken], taken[0].data):
                if report.done:
                    left.popleft()
                    ended += 1
                elif report.curve:  # so this one is not quick
                    self._tasks.put_back(left.pop() for _ in range(len(left) - 1))
                self._reports.put(report)
                if self.closing.is_set():
                    return False
        except (GroupLost, GroupBroken) as error:
            if (
                len(left) > 1 and not self.closing.is_set()
            ):  # any of them may be to blame, so none is until it has been tried alone
                self._say(f"{error}; its trials go on from their last checkpoints")
                left = deque(replace(each, goes_alone=True) for each in left)
            else:
                self._fail(left.popleft().task, str(error), isinstance(error, GroupLost))
            return False
        except Exception as error:
            self._fail(left.popleft().task, str(error) if isinstance(error, TaskFailed) else brief(error), False)
        finally:
            self._tasks.put_back(reversed(left))
        would_end = int(ended * QUICK_SECONDS / max(time.monotonic() - started, 1e-6))
        served.together = max(1, min(self.most_together, would_end))
        return True

    def _fail(self, task: Task, error: str, worker_lost: bool) -> None:
        self._reports.put(Report(task.trial, task.fold, done=True, error=error, worker_lost=worker_lost))


class InProcessExecutor(ThreadedExecutor):
    """A job with one worker, or one run's folds on threads, needs no Ray and has the same result without it."""

    closing_seconds = 0.2  # an epoch in progress is left to end by itself

    def __init__(self, groups: int, threads: int, wait_seconds: float, say: Callable[[str], None]) -> None:
        super().__init__(groups, math.inf, wait_seconds, say)
        self._engine_threads = threads

    def share(self, data: Dataset) -> Dataset:
        return data

    def new_groups(self, wanted: int) -> list[AbstractContextManager[WorkerGroup]]:
        return [nullcontext(lambda tasks, data: perform_here(tasks[0], data, self._engine_threads))] * wanted
