"""One run from a table in memory to its model, with no job folder, Ray or MLflow."""

from contextlib import AbstractContextManager

from bp import DivergedError
from bp_pipelines.cluster.placement import open_executor
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.schema import Cluster, RunConfig, Tracking
from bp_pipelines.data.tables.frames import Held
from bp_pipelines.errors import InputError, JobError
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.jobs.driver import work
from bp_pipelines.jobs.plan.planner import Planner
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult, Status
from bp_pipelines.records.spec import Header, Spec
from bp_pipelines.reporting.observer import Observer


def train(
    config: RunConfig, table: Held, threads: int, observer: Observer, while_reading: AbstractContextManager[object]
) -> tuple[RunResult, Predictor]:
    """Its networks are trained on up to this many threads."""
    if config.model.init_from or config.data.valid_path or config.data.test_path:
        raise InputError("model.init_from, data.valid_path and data.test_path need bp_pipelines.train")
    cluster = Cluster(address="local", threads=1, parallel_trials=threads)
    job = Job(Header(created=0, spec=Spec.of_one_run(config, DEFAULTS, {}), cluster=cluster, tracking=Tracking()))
    planner = Planner(job, observer, table)
    with while_reading:
        planner.data_of(planner.trial(config))
    work(job, lambda demand: open_executor(cluster, demand, observer.say), observer, planner)
    result, stored = job.history.result(0), job.stored_trial(0)
    if result.error:
        raise (JobError if result.status == Status.FAILED else DivergedError)(result.error)
    return result, Predictor.load(stored.document, stored.read)
