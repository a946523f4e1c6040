"""Driving a job from its folder to its result in MLflow."""

import errno
import threading
from contextlib import closing
from importlib import import_module

from bp_pipelines.cluster.pool import Pool
from bp_pipelines.cluster.sites import open_site
from bp_pipelines.config.schema import Config
from bp_pipelines.display import Display
from bp_pipelines.errors import JobError, brief
from bp_pipelines.jobs import recording
from bp_pipelines.jobs.conclusion import conclude, outcome
from bp_pipelines.jobs.inputs import check_unchanged
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.results import Interrupted, RunResult, SweepResult
from bp_pipelines.jobs.runner import Runner, SharedFault
from bp_pipelines.search.program import Program
from bp_pipelines.tracking.location import sqlite_file
from bp_pipelines.tracking.tracker import Tracker

_MARKING_SECONDS = 4.0


def _train(job: Job, config: Config, tracker: Tracker, display: Display) -> None:
    check_unchanged(job.inputs)
    planner = Planner(display.data, job.spec.moved, job.folder / "start")
    program = Program(job, planner)
    # Loaded while Ray or the store opens, when this process has nothing else to do.
    threading.Thread(target=import_module, args=["bp_pipelines.pictures"], daemon=True).start()
    if not sqlite_file(config.tracking.uri):  # a file seldom refuses, so Ray may start meanwhile
        tracker.wait_until_open()
    with (
        open_site(config.cluster, program.demand, display.say) as site,
        closing(Pool(site, config.cluster.wait_seconds, display.say)) as pool,
        display.meter(job, program.trials, program.work, program.metric_of) as meter,
    ):
        tracker.wait_until_open()
        if not job.begun:
            job.record_inputs(planner.inputs)
            if job.root is None:
                job.log(None, name=program.name, tags=recording.root_tags(job), params=recording.sweep_params(job))
        runner = Runner(job, planner, pool, meter, config.cluster.checkpoint_seconds)
        try:
            rankings, fault = program.run(runner), None
        except SharedFault as shared:
            rankings, fault = [], str(shared)
    conclude(runner, rankings, fault)


def drive(job: Job, config: Config, tracker: Tracker, display: Display) -> RunResult | SweepResult:
    """Closes the job and stops the tracker, whatever happens."""
    error, interrupted, delivered = None, False, False
    try:
        tracker.wait_until_open() if job.conclusion else _train(job, config, tracker, display)
        if failure := tracker.deliver(job.journal.size, display.say):
            error = f"MLflow does not hold everything yet ({failure}). The results are safe in {job.folder}"
        delivered = not failure
    except KeyboardInterrupt:
        error, interrupted = "interrupted", True
    except JobError as failure:
        error = str(failure)
    except OSError as failure:
        full = failure.errno in (errno.ENOSPC, errno.EDQUOT)
        error = f"the disk that holds {job.folder} is full" if full else brief(failure)
    finally:
        tracker.stop(_MARKING_SECONDS if job.begun and not delivered else 0)
        if delivered or (job.is_new and not job.begun):
            job.remove()
        job.close()
    if error and job.begun:
        error += f"\nTo finish it: bp resume {tracker.receipts.run_ids.get(job.root, job.folder.name)}"
    result = outcome(job, tracker.receipts, error)
    if interrupted:
        raise Interrupted(result)
    return result
