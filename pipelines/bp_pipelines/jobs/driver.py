"""Driving a job: it is planned, scheduled and concluded, and a job on disk is then delivered to MLflow."""

import errno
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from bp_pipelines.cluster.demand import Demand
from bp_pipelines.cluster.executor import Executor
from bp_pipelines.cluster.placement import open_executor
from bp_pipelines.config import default_space
from bp_pipelines.errors import JobError, brief, interrupts_unwrapped
from bp_pipelines.jobs.conclude import completion
from bp_pipelines.jobs.conclude.conclusion import conclude
from bp_pipelines.jobs.plan import inputs
from bp_pipelines.jobs.plan.planner import Planner
from bp_pipelines.jobs.plan.points import Points
from bp_pipelines.jobs.plan.survey import Survey, survey
from bp_pipelines.jobs.plan.trials import Trials
from bp_pipelines.jobs.schedule.budget import Budget
from bp_pipelines.jobs.schedule.dispatcher import Dispatcher, SharedFault
from bp_pipelines.jobs.schedule.scheduler import Scheduler
from bp_pipelines.records.events import DataDescribed
from bp_pipelines.records.job import Job, JobOnDisk
from bp_pipelines.records.results import Conclusion, Interrupted, RunResult, Status, SweepResult
from bp_pipelines.records.spec import Outline
from bp_pipelines.reporting.observer import Observer
from bp_pipelines.storage import checksums
from bp_pipelines.tracking import links
from bp_pipelines.tracking.receipts import Receipts
from bp_pipelines.tracking.tracker import Tracker

OpenExecutor = Callable[[Demand], AbstractContextManager[Executor]]
_MARKING_SECONDS = 4.0


def _plan(job: Job, planner: Planner) -> tuple[Survey, Trials]:
    if job.header.outline:
        inputs.check_as_it_began(job, planner)
    if (space := job.spec.space).extras:
        data = planner.trial(space.config(space.first_seed)).data
        kinds = default_space.kinds_of(data.config, data.rows["train"], data.columns, data.has_words)
        job.amend(spec=job.spec.model_copy(update={"space": space.fitted_to(kinds)}))
    surveyed = survey(job.spec, points := Points(job.spec.space, planner))
    if job.header.outline:
        inputs.check_starting_weights(job)
    return surveyed, Trials(job, points, surveyed.likeness)


def _begin(job: Job, planner: Planner, surveyed: Survey) -> None:
    if not job.history.has_begun:
        count = surveyed.settings * job.spec.sweep.repeats
        starts = checksums(job.folder.starting_weights) if job.folder else {}
        job.begin(Outline(data_name=surveyed.data_name, trials=count, inputs=surveyed.inputs, starting_weights=starts))
    for reading, summary in planner.summaries.items():
        if summary and reading not in job.history.data:
            job.log(DataDescribed(reading, summary))


def work(job: Job, executor_for: OpenExecutor, observer: Observer, planner: Planner | None = None) -> None:
    """Trains whatever the job's history lacks, and concludes it. This involves neither MLflow nor a terminal."""
    planner = planner or Planner(job, observer)
    (surveyed, trials), budget = _plan(job, planner), None

    @contextmanager
    def dispatching(demand: Demand) -> Iterator[Dispatcher]:
        with executor_for(demand) as executor:
            _begin(job, planner, surveyed)
            with observer.watching(job.header, job.history) as watcher:
                yield Dispatcher(job, trials, executor, watcher)

    def for_further_networks(count: int) -> AbstractContextManager[Dispatcher]:
        """They get an executor of their own, since the first may still be training trials that were cancelled."""
        return dispatching(replace(surveyed.demand, trials=1, first_trials=1, folds=count))

    if isinstance(job, JobOnDisk) and job.spec.sweep.minutes and not job.header.reproduces:
        budget = Budget(job, completion.is_needed(planner.data_of(surveyed.example)))
    observer.warm_up()
    with dispatching(surveyed.demand) as dispatcher:
        try:
            end = Conclusion(Status.FINISHED, Scheduler(job, trials, surveyed, dispatcher, budget).run())
        except SharedFault as shared:
            end = Conclusion(Status.FAILED, error=str(shared))
    conclude(job, trials, end, for_further_networks, observer.wants_pictures)


def outcome(job: Job, receipts: Receipts, error: str | None) -> RunResult | SweepResult:
    """What the job has come to so far. `error` is why it has not ended, or why MLflow does not hold all of it."""

    def linked(run: RunResult) -> RunResult:
        return replace(run, run_id=receipts.run_ids.get(run.trial), model_uri=receipts.model_uris.get(run.trial))

    sweep, page = job.history.sweep(linked), links.of_job(job.spec, receipts)
    if job.spec.is_sweep:
        uri = receipts.model_uris.get(None) if sweep.ensemble or not sweep.best else sweep.best.model_uri
        return replace(sweep, run_id=receipts.run_ids.get(None), model_uri=uri, error=error or sweep.error, page=page)
    run = linked(job.history.result(0))
    return replace(
        run, status=sweep.status, identical=sweep.identical, error=error or run.error or sweep.error, page=page
    )


def drive(job: JobOnDisk, tracker: Tracker, observer: Observer) -> RunResult | SweepResult:
    """Closes the job and stops the tracker, whatever happens."""

    @contextmanager
    def executor_for(demand: Demand) -> Iterator[Executor]:
        if not tracker.is_local:  # a file seldom refuses, so Ray may start while that is being opened
            tracker.wait_until_open()
        with open_executor(job.header.cluster, demand, observer.say) as executor:
            tracker.wait_until_open()
            yield executor

    error, interrupted, delivered, history = None, False, False, job.history
    try:
        with interrupts_unwrapped():
            if history.conclusion:
                tracker.wait_until_open()
            else:
                work(job, executor_for, observer)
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
        run_id = tracker.receipts.run_ids.get(None if job.spec.is_sweep else 0)
        error += f"\nTo finish it: bp resume {run_id or job.folder.name}"
    result = outcome(job, tracker.receipts, error)
    if interrupted:
        raise Interrupted(result)
    return result
