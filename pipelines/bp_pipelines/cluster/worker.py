"""The Ray actor. It is reused from trial to trial, needs no shared disk and never imports MLflow."""

import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from bp.problem import Dataset
from bp_pipelines.cluster.all_reduce import Mailbox, RayAllReduce
from bp_pipelines.cluster.work import QUICK_SECONDS, Report, Task, TaskFailed, perform
from bp_pipelines.errors import brief


class Worker:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._all_reduce: RayAllReduce | None = None
        self._mailbox = Mailbox()
        self._reports: Iterator[Report] = iter(())

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def listen(self) -> str:
        """Makes this worker its node's leader. Only its own user can enter the socket's folder."""
        self._listener = Listener(str(Path(tempfile.mkdtemp(prefix="bp-")) / "socket"), "AF_UNIX", backlog=128)
        return str(self._listener.address)

    def join(self, rank: int, nodes: list[range], address: str, leaders: list[Any]) -> None:
        neighbours = next(ranks for ranks in nodes if rank in ranks)
        if rank == neighbours.start:
            with self._listener:
                accepted = [self._listener.accept() for _ in neighbours[1:]]
            shutil.rmtree(Path(address).parent)
            links = sorted(accepted, key=lambda link: int(link.recv()))
        else:
            links = [Client(address, "AF_UNIX")]
            links[0].send(rank)
        self._all_reduce = RayAllReduce(rank, nodes, links, leaders, self._mailbox)

    @ray.method(concurrency_group="mail")
    def deliver(self, round_number: int, node: int, value: Any) -> None:
        self._mailbox.put(round_number, node, value)

    @ray.method(concurrency_group="mail")
    def ping(self) -> None:
        """It is answered on another thread than the one that trains, so the length of an epoch plays no part."""

    def perform(self, tasks: Sequence[Task] = (), data: Dataset | None = None) -> list[Report]:
        """Trains up to the next report, of the first task or else of the last call's. One that has ended has no more.

        A call for each report costs the driver less than a stream of them does. While tasks end quickly, it goes on to
        the next. If one of those fails, it is left for the driver to give out again.
        """
        started, reports = time.monotonic(), self._next_report(tasks[0] if tasks else None, data)
        with suppress(TaskFailed):
            for task in tasks[1:]:
                if not reports[-1].done or time.monotonic() - started > QUICK_SECONDS:
                    break
                reports += self._next_report(task, data)
        return reports

    def _next_report(self, task: Task | None, data: Dataset | None) -> list[Report]:
        if task and data:
            self._reports = perform(task, data, self._all_reduce, self._threads)
        try:
            if (report := next(self._reports, None)) and report.done:
                self._reports = iter(())  # which lets go of its data
            return [report] if report else []
        except Exception as error:
            is_a_lost_peer = self._all_reduce and isinstance(error, EOFError | ConnectionError)
            if is_a_lost_peer or isinstance(error, RayError):
                raise
            raise TaskFailed(brief(error)) from None
