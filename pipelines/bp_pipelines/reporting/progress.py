"""Progress, on standard error: a live bar on a terminal, and a line now and then anywhere else."""

import itertools
import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from bp.objectives import Scores, cost
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.history import History
from bp_pipelines.records.results import RunResult, Status, varied_text
from bp_pipelines.records.spec import Header, Spec
from bp_pipelines.reporting.data_summary import as_lines, summarise, with_examples
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.reporting.terminal import plain_console, printable

_LINE_SECONDS = 5.0


class TerminalObserver(Observer):
    wants_pictures = True

    def __init__(self, quiet: bool = False) -> None:
        self._console = plain_console(stderr=True, quiet=quiet)
        self._warming_up: threading.Thread | None = None

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def see_data(self, data: Prepared, name: str) -> DataSummary:
        summary = summarise(data, name)
        self.say("\n".join(as_lines(with_examples(summary, data), data.encoder.inputs.width)))
        return summary

    def warm_up(self) -> None:
        self._warming_up = threading.Thread(target=import_module, args=["bp_pipelines.reporting.pictures"], daemon=True)
        self._warming_up.start()

    @contextmanager
    def watching(self, header: Header, history: History) -> Iterator[Observer]:
        if self._warming_up:  # an import keeps Python's lock from the threads that train
            self._warming_up.join()
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=self._console, transient=True, disable=not self._console.is_terminal) as bar:
            yield _Meter(header, history, bar, self._console)


def _share_trained(spec: Spec, has_folds: bool) -> float:
    """The share of its epochs that the average trial trains before it is pruned or ends."""
    sweep = spec.sweep
    stretches = itertools.pairwise(
        [0, *(sweep.rungs if sweep.halving is True or (spec.races and has_folds) else ()), 1]
    )
    return float(sum((stop - start) / sweep.eta**passed for passed, (start, stop) in enumerate(stretches)))


class _Meter(TerminalObserver):
    """Work is counted in whole trials, so that an estimate of the time left allows for pruning."""

    def __init__(self, header: Header, history: History, bar: Progress, console: Console) -> None:
        self._history, self._bar, self._console = history, bar, console
        self._is_sweep, self._trials, minutes = header.spec.is_sweep, header.trials, header.spec.sweep.minutes
        if header.past and header.reproduces:  # it goes as far as its past did, however long that takes
            self._trials, minutes = len(header.past.history.results), None
        self._repeats = header.spec.sweep.repeats
        self._scores: dict[int, list[float]] = defaultdict(list)  # of settings that lack some, by their first trials
        self._counted: dict[int, float] = defaultdict(float)  # of each trial that has not ended
        self._ended = len(history.results)
        self._spec, self._to_train = header.spec, self._trials - self._ended
        self._work, self._done = float(self._to_train), 0.0
        self._best: dict[str | None, tuple[float, int]] = {}  # by validation set
        self._leader = ""
        for result in history.results.values():
            self._consider_for_the_lead(result)
        self._started = self._last_line = time.monotonic()
        self._deadline = self._started + 60 * (minutes or math.inf)
        self._task = bar.add_task("starting", total=1)

    def see_epochs(self, trial: int, fold: int, first_epoch: int, curve: list[Scores]) -> None:
        config, epoch = self._history.started[trial].config, first_epoch + len(curve) - 1
        epochs, folds = int(config.train.epochs), 1 if config.data.folds == "auto" else config.data.folds
        self._counted[trial] += len(curve) / epochs / folds
        self._done += len(curve) / epochs / folds
        if self._is_sweep:
            self._work = self._to_train * _share_trained(self._spec, folds > 1)
            self._show_sweep()
            return
        self._work = max(self._done, 1) if folds > 1 else self._done + 1 - epoch / epochs
        scores = "  ".join(f"{name} {value:.4g}" for name, value in list(curve[-1].items())[:3])
        which = f"fold {fold + 1}/{folds}, " if folds > 1 else ""
        self._show(f"{which}epoch {epoch}/{epochs}", scores, is_last=epoch == epochs and folds == 1)

    def see_side_network(self, doing: str, epoch: int, epochs: int) -> None:
        """Such networks are not counted in the work, so no time left is shown for them."""
        if not self._is_sweep or self._ended == self._trials:
            self._started = time.monotonic()
            self._show(f"{doing}, epoch {epoch}/{epochs}", "", is_last=False, knows_time=False)

    def see_result(self, result: RunResult) -> None:
        if not self._is_sweep:
            return
        if result.error:
            prefix = "failed: " if result.status == Status.FAILED else ""
            self.say(f"trial {result.trial} ({varied_text(result.varied)}) {prefix}{result.error}")
        counted = self._counted.pop(result.trial, 0)
        self._done += 0 if result.status == Status.PRUNED else max(0, 1 - counted)  # it may have stopped early
        self._consider_for_the_lead(result)
        self._ended += 1
        self._show_sweep()

    def _consider_for_the_lead(self, result: RunResult) -> None:
        """A setting leads by the mean of its repeats, once they have all finished."""
        started, first = self._history.started[result.trial], result.trial - result.trial % self._repeats
        if not (metric := started.metric) or metric not in result.metrics or result.status != Status.FINISHED:
            return
        self._scores[first].append(result.metrics[metric])
        if len(self._scores[first]) == self._repeats:
            score = statistics.fmean(self._scores.pop(first))
            standing = cost(metric, score), first
            if standing <= self._best.setdefault(started.validation_set, standing):
                self._best[started.validation_set] = standing
                self._leader = f"best so far: {metric} {score:.4g} (trial {first})"

    def _show_sweep(self) -> None:
        leader = self._leader if len(self._best) == 1 else ""
        self._show(f"{self._ended}/{self._trials} trials done", leader, is_last=self._ended == self._trials)

    def _show(self, count: str, note: str, is_last: bool, knows_time: bool = True) -> None:
        now, share = time.monotonic(), min(1, self._done / max(self._work, 1e-9))
        seconds = min((now - self._started) * (1 / (share or 1) - 1), max(0, self._deadline - now))
        left = f", about {seconds:,.0f} s left" if share and knows_time and not is_last else ""
        self._bar.update(self._task, completed=share, description=f"{count}{left}  {note}")
        if self._bar.disable and (is_last or now - self._last_line > _LINE_SECONDS):
            self._last_line = now
            self.say(f"{count}{left}  {note}")
