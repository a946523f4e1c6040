"""Progress, on standard error: a live bar on a terminal, and a line now and then anywhere else."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from bp.training import Scores
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.summary import describe
from bp_pipelines.errors import redact
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.recording import short
from bp_pipelines.jobs.results import RunResult
from bp_pipelines.search.space import Point

_LINE_SECONDS = 5.0


def printable(text: object) -> str:
    """Users' text may hold control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], redact(str(text)))


def plain_console(*, stderr: bool, quiet: bool = False) -> Console:
    console = Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    return console


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = plain_console(stderr=True, quiet=quiet)

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def data(self, data: Prepared) -> None:
        for line in describe(data):
            self.say(line)

    @contextmanager
    def progress(self, job: Job, trials: int, metric: str) -> Iterator[None]:
        self._sweeping, self._metric, self._trials = job.root is None, metric, trials
        self._done, self._best, self._last_line = 0, "", time.monotonic()
        self._best_score: float | None = None
        note = TextColumn("{task.fields[note]}", markup=False)
        columns = TextColumn("{task.description}"), BarColumn(24), MofNCompleteColumn(), TimeRemainingColumn(), note
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal)
        self._task = self._bar.add_task(
            "trial" if self._sweeping else "epoch", total=trials if self._sweeping else None, note=""
        )
        with self._bar:
            yield

    def epoch(self, epoch: int, epochs: int, scores: Scores) -> None:
        if not self._sweeping:
            self._update(epoch, epochs, "  ".join(f"{name} {value:.4g}" for name, value in list(scores.items())[:3]))

    def ended(self, result: RunResult, point: Point) -> None:
        if not self._sweeping:
            return
        if result.error:
            self.say(
                f"trial {result.trial} ({short(point)}) {'failed: ' if result.status == 'failed' else ''}{result.error}"
            )
        score = result.metrics.get(self._metric)
        if score is not None and (self._best_score is None or score < self._best_score):
            self._best_score, self._best = score, f"best {self._metric} {score:.4g} (trial {result.trial})"
        self._done += 1
        self._update(self._done, self._trials, self._best)

    def _update(self, done: int, total: int, note: str) -> None:
        self._bar.update(self._task, completed=done, total=total, note=note)
        if not self._console.is_terminal and (time.monotonic() - self._last_line > _LINE_SECONDS or done == total):
            self._last_line, task = time.monotonic(), self._bar.tasks[0]
            left = f"  {task.time_remaining:.0f} s left" if task.time_remaining else ""
            self.say(f"{task.description} {done}/{total}{left}  {note}")
