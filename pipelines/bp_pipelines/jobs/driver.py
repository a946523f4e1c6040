"""Driving a job from its folder to its result in MLflow."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.cluster.placement import open_executor
from bp_pipelines.data.decisions import key_of
from bp_pipelines.data.prepared import Prepared
from bp_pipelines.errors import JobError, brief, interrupts_unwrapped
from bp_pipelines.jobs import inputs
from bp_pipelines.jobs.completing import Completer, OpenExecutor
from bp_pipelines.jobs.conclusion import conclude, outcome
from bp_pipelines.jobs.dispatcher import SharedFault
from bp_pipelines.jobs.naming import data_name
from bp_pipelines.jobs.observer import Illustrator, Observer
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.scheduler import Scheduler
from bp_pipelines.jobs.survey import survey
from bp_pipelines.records.data_summary import DataSummary
from bp_pipelines.records.events import DataDescribed
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import Interrupted, RunResult, SweepResult
from bp_pipelines.records.spec import Outline
from bp_pipelines.storage import checksums
from bp_pipelines.tracking.tracker import Tracker

_MARKING_SECONDS = 4.0


def work(job: Job, executor_for: OpenExecutor, observer: Observer, illustrator: Illustrator) -> None:
    """Trains whatever the job's history lacks, and concludes it. This involves neither MLflow nor a terminal."""
    if outline := job.header.outline:
        inputs.check_unchanged(outline.inputs)
        inputs.restore_decisions(job)
    summaries: dict[str, DataSummary] = {}

    def announce(data: Prepared) -> None:
        summary = illustrator.summarise(data, data_name(data.config, job.spec.space.folder))
        summaries[key_of("reading", data.config)] = summary
        observer.see_data(illustrator.with_examples(summary, data), data.encoder.inputs.width)

    planner = Planner.of_job(job.spec, job.folder, announce)
    by_time = None if job.history.has_begun or job.spec.original else job.spec.space.by_time
    if by_time and planner.trial(by_time.config({})).config.data.split_by_time:
        job.take_space(by_time)
    surveyed = survey(job.spec, planner)
    if outline:
        inputs.check_starting_weights(job, outline)
        inputs.check_checkpoints_of_format_1(job, planner)
    illustrator.warm_up()
    with executor_for(surveyed.demand) as executor:
        if not job.history.has_begun:
            trials, starts = surveyed.settings * job.spec.sweep.repeats, checksums(job.folder.starting_weights)
            job.begin(
                Outline(data_name=surveyed.data_name, trials=trials, inputs=surveyed.inputs, starting_weights=starts)
            )
        for reading in (reading for reading in summaries if reading not in job.history.data):
            job.log(DataDescribed(reading, summaries[reading]))
        with observer.watching(job.header, job.history):
            scheduler = Scheduler(job, planner, surveyed, executor, observer)
            try:
                rankings, fault = scheduler.run(), None
            except SharedFault as shared:
                rankings, fault = [], str(shared)
    completer = Completer(job, scheduler.trials, executor_for, surveyed.demand, observer)
    conclude(job, scheduler.trials, completer, rankings, fault, illustrator)


def _once_the_store_is_open(job: Job, tracker: Tracker, observer: Observer) -> OpenExecutor:
    @contextmanager
    def executor_for(demand: Demand) -> Iterator[Executor]:
        if not tracker.is_local:  # a file seldom refuses, so Ray may start while that is being opened
            tracker.wait_until_open()
        with open_executor(job.header.cluster, demand, observer.say) as executor:
            tracker.wait_until_open()
            yield executor

    return executor_for


def drive(job: Job, tracker: Tracker, observer: Observer, illustrator: Illustrator) -> RunResult | SweepResult:
    """Closes the job and stops the tracker, whatever happens."""
    error, interrupted, delivered, history = None, False, False, job.history
    try:
        with interrupts_unwrapped():
            if history.conclusion:
                tracker.wait_until_open()
            else:
                work(job, _once_the_store_is_open(job, tracker, observer), observer, illustrator)
            failure = tracker.deliver(job.journal.size, observer.say)
        if failure:
            error = f"MLflow does not hold everything yet ({failure}). The results are safe in {job.folder.path}"
        delivered = not failure
    except KeyboardInterrupt:
        error = "interrupted" if history.has_begun else "interrupted before training, so there is nothing to resume"
        interrupted = True
    except JobError as failure:
        error = str(failure)
    except OSError as failure:
        is_full = failure.errno in (errno.ENOSPC, errno.EDQUOT)
        error = f"the disk that holds {job.folder.path} is full" if is_full else brief(failure)
    finally:
        tracker.stop(_MARKING_SECONDS if history.has_begun and not delivered else 0)
        if delivered or (job.is_new and not history.has_begun):
            job.remove()
        job.close()
    if error and history.has_begun:
        run_id = tracker.receipts.run_ids.get(None if job.is_sweep else 0)
        error += f"\nTo finish it: bp resume {run_id or job.folder.name}"
    result = outcome(job, tracker.receipts, error)
    if interrupted:
        raise Interrupted(result)
    return result
