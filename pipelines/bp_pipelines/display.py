"""Progress, on standard error: a live bar on a terminal, and a line now and then anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from bp.training import Scores
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.data.summary import describe
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Trial
from bp_pipelines.jobs.recording import short
from bp_pipelines.jobs.results import RunResult
from bp_pipelines.search.scoring import cost
from bp_pipelines.terminal import plain_console, printable

_LINE_SECONDS = 5.0


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.console = plain_console(stderr=True, quiet=quiet)

    def say(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    def data(self, data: Prepared) -> None:
        if not self.console.quiet:
            self.say("\n".join(describe(data)))

    @contextmanager
    def meter(self, job: Job, trials: int, work: float, metric_of: Callable[[Trial], str]) -> Iterator["Meter"]:
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal) as bar:
            yield Meter(self, bar, job, trials, work, metric_of)


class Meter:
    """Work is counted in whole trials, so that an estimate of the time left allows for pruning."""

    def __init__(
        self, display: Display, bar: Progress, job: Job, trials: int, work: float, metric_of: Callable[[Trial], str]
    ) -> None:
        self.say, self._bar, self._metric_of = display.say, bar, metric_of
        self._sweeping, self._trials = job.root is None, trials
        self._ended = sum(bool(record.result) for record in job.records.values())
        self._work, self._done = work * (1 - self._ended / trials), 0.0
        self._best: dict[str, tuple[float, int]] = {}  # by league
        self._leader = ""
        self._started = self._last_line = time.monotonic()
        self._task = bar.add_task("starting", total=1)

    def trained(self, trial: Trial, epoch: int, fresh: list[Scores]) -> None:
        epochs = trial.plan.epochs
        self._done += len(fresh) / epochs
        if self._sweeping:
            self._show_sweep()
        else:
            self._work = self._done + 1 - epoch / epochs
            scores = "  ".join(f"{name} {value:.4g}" for name, value in list(fresh[-1].items())[:3])
            self._show(f"epoch {epoch}/{epochs}", scores, is_last=epoch == epochs)

    def ended(self, trial: Trial, result: RunResult) -> None:
        if not self._sweeping:
            return
        if result.error:
            prefix = "failed: " if result.status == "failed" else ""
            self.say(f"trial {result.trial} ({short(result.varied)}) {prefix}{result.error}")
        metric, league = self._metric_of(trial), trial.data.league
        if metric in result.metrics:
            standing = cost(metric, result.metrics[metric]), result.trial
            if standing <= self._best.setdefault(league, standing):
                self._best[league] = standing
                self._leader = f"best so far: {metric} {result.metrics[metric]:.4g} (trial {result.trial})"
        self._ended += 1
        self._show_sweep()

    def _show_sweep(self) -> None:
        leader = self._leader if len(self._best) == 1 else ""
        self._show(f"{self._ended}/{self._trials} trials done", leader, is_last=self._ended == self._trials)

    def _show(self, count: str, note: str, is_last: bool) -> None:
        now, share = time.monotonic(), min(1, self._done / max(self._work, 1e-9))
        left = f", about {(now - self._started) * (1 / share - 1):,.0f} s left" if share and not is_last else ""
        self._bar.update(self._task, completed=share, description=f"{count}{left}  {note}")
        if self._bar.disable and (is_last or now - self._last_line > _LINE_SECONDS):
            self._last_line = now
            self.say(f"{count}{left}  {note}")
