"""The tasks that wait for a worker group. A group whose tasks are quick takes several at once."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bp_pipelines.cluster.work import Task

_WAIT_SECONDS = 1.0


@dataclass(frozen=True)
class Queued:
    task: Task
    data: Any
    goes_alone: bool = False

    def goes_with(self, other: "Queued") -> bool:
        return self.data is other.data and not (self.goes_alone or other.goes_alone)


class TaskQueue:
    def __init__(self) -> None:
        self._waiting, self._changed, self._is_closed = deque[Queued](), threading.Condition(), False

    def put(self, queued: Queued) -> None:
        with self._changed:
            self._waiting.append(queued)
            self._changed.notify()

    def put_back(self, last_first: Iterable[Queued]) -> None:
        """Ahead of those that wait."""
        with self._changed:
            for queued in last_first:
                self._waiting.appendleft(queued)
                self._changed.notify()

    def take(self, most: int, groups: int) -> list[Queued]:
        """No more than one group's share, so that the others have some too. It gives none after waiting a while."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting or self._is_closed, _WAIT_SECONDS) or self._is_closed:
                return []
            most, taken = min(most, len(self._waiting) // max(1, groups)), [self._waiting.popleft()]
            while len(taken) < most and self._waiting[0].goes_with(taken[0]):
                taken.append(self._waiting.popleft())
            return taken

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
