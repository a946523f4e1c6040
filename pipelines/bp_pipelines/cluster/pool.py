"""Crews take tasks from one queue and put reports on another. A crew is the workers of one run.

Each crew is served by a thread of the driver, so workers stay busy while the main thread writes to disk.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from bp.problem import Dataset
from bp_pipelines.cluster.work import Report, Task
from bp_pipelines.errors import JobError, brief

POLL_SECONDS = 0.2
_FAILED_STARTS = 5

Crew = Callable[[Task, Any], Iterator[Report]]


class CrewLost(Exception):
    """A worker died, so the crew cannot be used again."""


class CrewBroken(Exception):
    """A trial raised in one worker and left the others waiting, so the crew cannot be used again."""


class Site(Protocol):
    """Where crews come from."""

    closing_seconds: float  # how long its crews are waited for at the end

    def capacity(self) -> int:
        """How many crews there may be at present."""

    def store(self, data: Dataset) -> Any:
        """Makes the data available to every crew, under the handle that is returned."""

    def crew(self, closing: threading.Event) -> AbstractContextManager[Crew]: ...


class Pool:
    def __init__(self, site: Site, wait_seconds: float, say: Callable[[str], None]) -> None:
        self.site, self._wait_seconds, self._say = site, wait_seconds, say
        self._tasks: queue.SimpleQueue[tuple[Task, Any] | None] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[Report | Exception] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self._ready: set[int] = set()
        self._outstanding = self._failed_starts = 0
        self._last_ready, self._said_waiting = time.monotonic(), False

    def has_room(self) -> bool:
        """A few tasks wait ahead of the crews, but not all: each may hold a state."""
        return self._outstanding < 2 * max(1, self.site.capacity())

    def submit(self, task: Task, data: Any) -> None:
        self._outstanding += 1
        self._tasks.put((task, data))

    def reports(self) -> Iterator[Report]:
        """Waits a moment for the next report."""
        self._hire()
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
        deadline = time.monotonic() + self.site.closing_seconds
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _hire(self) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(min(self.site.capacity(), self._outstanding) - len(self._threads)):
            self._threads.append(threading.Thread(target=self._serve, name="bp-crew", daemon=True))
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
            with self.site.crew(self._closing) as crew:
                self._ready.add(threading.get_ident())
                while (job := self._tasks.get()) and not self._closing.is_set() and self._perform(crew, *job):
                    pass
        except Exception as error:
            self._reports.put(error)
        finally:
            self._ready.discard(threading.get_ident())

    def _perform(self, crew: Crew, task: Task, data: Any) -> bool:
        """Whether the crew can take another task."""
        try:
            for report in crew(task, data):
                self._reports.put(report)
                if self._closing.is_set():
                    return False
        except (CrewLost, CrewBroken) as error:
            self._reports.put(Report(task.trial, done=True, error=str(error), worker_lost=isinstance(error, CrewLost)))
            return False
        except Exception as error:
            self._reports.put(Report(task.trial, done=True, error=brief(error)))
        return True
