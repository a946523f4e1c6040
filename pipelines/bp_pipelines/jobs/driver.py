"""Driving a job from its folder to its result in MLflow."""

from contextlib import closing

from bp_pipelines.cluster.pool import Pool
from bp_pipelines.cluster.sites import open_site
from bp_pipelines.config.schema import Config
from bp_pipelines.display import Display
from bp_pipelines.errors import JobError, brief
from bp_pipelines.jobs import recording
from bp_pipelines.jobs.conclusion import conclude, outcome
from bp_pipelines.jobs.job import Job
from bp_pipelines.jobs.planning import Planner
from bp_pipelines.jobs.results import RunResult, SweepResult
from bp_pipelines.jobs.runner import Runner
from bp_pipelines.search.program import Program
from bp_pipelines.tracking.tracker import Tracker

_MARKING_SECONDS = 3.0


class Interrupted(KeyboardInterrupt):
    """A signal stopped the job. `result` is how far it had come."""

    def __init__(self, result: RunResult | SweepResult) -> None:
        super().__init__(result.error)
        self.result = result


def _train(job: Job, config: Config, tracker: Tracker, display: Display) -> None:
    planner = Planner(display.data)
    program = Program(job.spec, planner)
    tracker.wait_until_open()
    with (
        open_site(config.cluster, program.demand, display.say) as site,
        closing(Pool(site, config.cluster.wait_seconds, display.say)) as pool,
    ):
        if job.root is None and not job.begun:
            job.log(None, name=program.name, tags=recording.root_tags(job))
        runner = Runner(job, planner, pool, display)
        with display.progress(job, program.trials, program.metric):
            rankings = program.run(runner)
        conclude(runner, program.metric, rankings)


def drive(job: Job, config: Config, display: Display) -> RunResult | SweepResult:
    tracker, error, interrupted, delivered = None, None, False, False
    try:
        tracker = Tracker(job.folder, config.tracking)
        if not job.conclusion:
            _train(job, config, tracker, display)
        if failure := tracker.deliver(job.journal.size, display.say):
            error = f"MLflow does not hold everything yet ({failure}). The results are safe in {job.folder}"
        delivered = not failure
    except KeyboardInterrupt:
        error, interrupted = "interrupted", True
    except JobError as failure:
        error = str(failure)
    except OSError as failure:
        error = f"cannot write to {job.folder}: {failure.strerror or brief(failure)}"
    finally:
        if tracker:
            tracker.stop(_MARKING_SECONDS if job.begun and not delivered else 0)
        if delivered or not job.begun:
            job.remove()
        job.close()
    if tracker is None:
        raise KeyboardInterrupt if interrupted else JobError(error)
    result = outcome(job, tracker.receipts, error)
    if interrupted:
        raise Interrupted(result)
    return result
