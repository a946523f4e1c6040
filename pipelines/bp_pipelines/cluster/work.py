"""What a worker is asked to do, and what it says meanwhile. A worker imports little else, so it starts quickly."""

import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from bp.engines.interface import AllReduce
from bp.objectives import Scores
from bp.problem import Dataset, Plan
from bp.training import State, Trainer, Validation, initial_state

REPORT_SECONDS = 1.0
QUICK_SECONDS = 0.25  # a worker may be given as many tasks at once as it should end in this long


class TaskFailed(Exception):
    """An error in a worker, as text. The driver may lack the library that raised it, as it usually lacks CuPy."""


@dataclass(frozen=True)
class Task:
    trial: int
    fold: int  # 0 if the data has no folds
    plan: Plan
    state: State | None  # None starts from the plan's initial weights
    until: int | None  # a rung's epoch
    checkpoint_seconds: float


@dataclass(frozen=True)
class Report:
    """A task's first is empty, and says that it has begun. From there on, a death counts against its trial."""

    trial: int
    fold: int
    first_epoch: int = 1
    curve: list[Scores] = field(default_factory=list)
    state: State | None = None
    validation: Validation | None = None  # in a task's last report
    hosts: list[str] = field(default_factory=list)  # of each worker, by rank
    platform: str | None = None
    done: bool = False
    error: str | None = None
    worker_lost: bool = False


def perform_here(task: Task, data: Dataset, threads: int = 1) -> Iterator[Report]:
    """All its reports, without other workers."""
    yield Report(task.trial, task.fold)
    yield from perform(task, data, None, threads)


def perform(task: Task, data: Dataset, all_reduce: AllReduce | None, threads: int) -> Iterator[Report]:
    """Its reports after the first. Of several workers, only the first has any."""
    speaks = all_reduce is None or all_reduce.rank == 0
    plan, data = task.plan.for_fold(task.fold), data.fold(task.fold)
    trainer = Trainer(plan, data, task.state or initial_state(plan), all_reduce, threads)
    hosts = all_reduce.share(socket.gethostname()) if all_reduce else [socket.gethostname()]
    reported = saved = time.monotonic()
    first, curve = trainer.progress.epoch + 1, []
    for scores in trainer.run(task.until):
        if not speaks:
            continue
        curve.append(scores)
        now = time.monotonic()
        if now - reported >= min(REPORT_SECONDS, task.checkpoint_seconds) and not trainer.progress.stopped_by:
            state = trainer.state() if now - saved >= task.checkpoint_seconds else None
            yield Report(task.trial, task.fold, first, curve, state)
            first, curve, reported, saved = first + len(curve), [], now, now if state else saved
    has_weights = trainer.progress.stopped_by != "diverged"
    validation = trainer.validation() if has_weights and len(data.valid) else None
    if speaks:
        state, platform = trainer.state(), trainer.engine.platform
        yield Report(task.trial, task.fold, first, curve, state, validation, hosts, platform, done=True)
