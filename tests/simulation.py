"""Whole jobs in one thread, with no Ray, MLflow or terminal. The test chooses the order of reports, and each fault."""

import json
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from bp_pipelines.api import launching
from bp_pipelines.cluster.placement import open_executor
from bp_pipelines.cluster.work import Report, perform_here
from bp_pipelines.config.request import Request
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.driver import outcome, work
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.stored import Stored
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.tracking.receipts import Receipts

EVERY_EPOCH = "cluster.checkpoint_seconds=1e-9"
_AS_USUAL = "cluster.checkpoint_seconds=5"  # for a job that nothing interrupts


class Crash(BaseException):
    """The driver dies."""


class SimulatedExecutor:
    """It really trains, an epoch at a time. `choose(n)` picks which of n running tasks reports next.

    The worker that would make report number k dies if k is in `deaths`, and the driver dies at `crash_at`.
    """

    def __init__(self, room=1, choose=lambda count: 0, deaths=(), crash_at=None):
        self.room, self.choose, self.deaths, self.crash_at = room, choose, deaths, crash_at
        self.running, self.reported, self.epochs_trained = [], 0, 0

    def share(self, data):
        return data

    def has_room(self):
        return len(self.running) < self.room

    def submit(self, task, data):
        self.running.append((task, perform_here(task, data)))

    def expect(self, tasks):
        pass

    def reports(self):
        self.reported += 1
        if self.reported == self.crash_at:
            raise Crash
        place = self.choose(len(self.running))
        task, stream = self.running[place]
        has_died = self.reported in self.deaths
        report = (
            Report(task.trial, task.fold, done=True, error="a worker died", worker_lost=True)
            if has_died
            else next(stream)
        )
        self.epochs_trained += len(report.curve)
        if report.done:
            del self.running[place]
        yield report


def create(outputs, *overrides, kind="sweep", **request):
    """Returns the folder of a job that has not begun."""
    with closing(
        JobOnDisk.create(*launching.new_spec(Request([EVERY_EPOCH, *overrides], **request), kind), outputs)
    ) as job:
        return job.folder


def carry_on(folder, executor=None):
    """Like `bp resume`. Returns the job's result so far."""
    with closing(JobOnDisk.open(folder)) as job:
        try:
            if not job.history.conclusion:
                work(job, lambda demand: nullcontext(executor or SimulatedExecutor()), Observer())
        except Crash:
            pass
        return outcome(job, Receipts(folder.receipts), None)


def simulate(outputs, *overrides, **request):
    return carry_on(create(outputs, _AS_USUAL, *overrides, **request))


def trained(outputs, *overrides, kind="run", **request):
    """A finished job's result, and its model."""
    folder = create(outputs, _AS_USUAL, *overrides, kind=kind, **request)
    result = carry_on(folder)
    place = folder.path / "ensemble" if kind == "sweep" else folder.latest_files(0)
    stored = Stored.in_folder(place)
    return result, Predictor.load(stored.document, stored.read)


def everything(folder):
    """All of a finished job that may depend on nothing but its spec and its data."""
    result = carry_on(folder)
    assert result.status == "finished"
    with closing(JobOnDisk.open(folder)) as job:
        curves = job.curves(job.history.started.keys())
    trials = [replace(trial, train_seconds=0) for trial in result.trials]
    weights = {path.parent.name: path.read_bytes() for path in folder.path.glob("trials/*/weights.safetensors")}
    return trials, result.best.trial, result.rankings, result.ensemble, result.metrics, dict(curves), weights


def main():
    """`python tests/simulation.py run|sweep OVERRIDE...` is a job on its real executor, but without MLflow."""
    kind, *overrides = sys.argv[1:]
    with closing(JobOnDisk.create(*launching.new_spec(Request(overrides), kind))) as job:
        work(job, lambda demand: open_executor(job.header.cluster, demand, partial(print, flush=True)), Observer())
        print(json.dumps(outcome(job, Receipts(job.folder.receipts), None).to_json()))
        job.remove()


if __name__ == "__main__":
    main()
