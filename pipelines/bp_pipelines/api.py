"""The commands, from Python. Heavy modules are imported once the sender has been started, and load beside it."""

from collections.abc import Sequence
from functools import partial
from os import PathLike, fspath
from typing import TYPE_CHECKING, cast

from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.overrides import escaped, literal
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import Config
from bp_pipelines.errors import InputError
from bp_pipelines.jobs import recovery
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import RunResult, SweepResult
from bp_pipelines.records.spec import Kind, Spec, provenance
from bp_pipelines.reporting.terminal import say
from bp_pipelines.tracking.location import is_new_store
from bp_pipelines.tracking.tracker import Tracker
from bp_pipelines.version import build

if TYPE_CHECKING:
    from bp_pipelines.inference.predictor import Predictor
    from bp_pipelines.tracking.catalog import Catalog

File = str | PathLike[str]
Overrides = str | Sequence[str]
Result = RunResult | SweepResult


def _flat(overrides: Sequence[Overrides]) -> list[str]:
    return [text for each in overrides for text in ([each] if isinstance(each, str) else each)]


def _text(path: File | None) -> str | None:
    return None if path is None else fspath(path)


def _create(spec: Spec, config: Config) -> Job:
    is_new_store(config.tracking.uri)  # which refuses a place that cannot hold a store
    return Job.create(spec, config)


def _drive(job: Job, config: Config, quiet: bool) -> Result:
    tracker = Tracker(job.folder, config.tracking)
    from bp_pipelines.jobs.driver import drive
    from bp_pipelines.reporting import illustrations
    from bp_pipelines.reporting.progress import TerminalObserver

    return drive(job, tracker, TerminalObserver(quiet), illustrations)


def open_catalog(config: Config, quiet: bool = False) -> "Catalog":
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    from bp_pipelines.tracking.catalog import Catalog

    return Catalog(config.tracking)


def new_spec(request: Request, kind: Kind) -> tuple[Spec, Config]:
    config, space = build_space(request, sweeping=kind == "sweep")
    command = request.train_command()
    spec = Spec(
        kind=kind,
        space=space,
        sweep=config.sweep,
        defaults=DEFAULTS,
        command=command,
        provenance=provenance(),
        spares_first_setting=config.sweep.minutes is not None,
    )
    return spec, config


def launch(request: Request, kind: Kind, quiet: bool = False) -> Result:
    spec, config = new_spec(request, kind)
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    return _drive(_create(spec, config), config, quiet)


def train(
    *overrides: Overrides,
    data: File | None = None,
    target: str | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> RunResult:
    """`bp train`. Wrong input raises `InputError`; a run that diverges or fails says so in `status` and `error`."""
    request = Request(_flat(overrides), _text(data), target, _text(config_dir), config_name)
    return cast(RunResult, launch(request, "run", quiet))


def sweep(
    *overrides: Overrides,
    data: File | None = None,
    target: str | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> SweepResult:
    """`bp sweep`."""
    request = Request(_flat(overrides), _text(data), target, _text(config_dir), config_name)
    return cast(SweepResult, launch(request, "sweep", quiet))


def load_model(run: str = "last", *overrides: Overrides) -> "Predictor":
    """A finished run's or trial's model, or a sweep's ensemble or else its winner. `overrides` are `tracking.*`."""
    return open_catalog(settings_only(_flat(overrides), ["tracking"])).predictor(run)


def _resume_finished(run: str, config: Config, quiet: bool) -> Result:
    catalog = open_catalog(config, quiet)
    result = catalog.result(found := catalog.find(run))
    if not result.status.has_ended:
        raise InputError(
            f"{result.run_id} is {result.status}, but not in outputs/ here: resume it where it was started"
        )
    if config.sweep.model_fields_set:
        from bp_pipelines.jobs.extension import reopen

        beside = config.tracking.model_copy(update={"experiment": catalog.experiment_of(found.info.run_id)})
        config = config.model_copy(update={"tracking": beside})
        if job := reopen(catalog, found, config):
            return _drive(job, config, quiet)
    hint = (
        f". To extend a search, give a sweep.trials above {len(result.trials)}"
        if isinstance(result, SweepResult)
        else ""
    )
    say(f"{result.run_id} is already {result.status}: there is nothing to resume{hint}", quiet)
    return result


def resume(run: str = "last", *overrides: Overrides, quiet: bool = False) -> Result:
    """`bp resume`. `overrides` are `cluster.*`, `tracking.*`, `sweep.trials` and `sweep.minutes`.

    Without them, the job goes on as it was started. A higher `sweep.trials` also extends a finished search.
    """
    texts, allowed = _flat(overrides), ["cluster", "tracking", "sweep.trials", "sweep.minutes"]
    given, folders = settings_only(texts, allowed), recovery.matching(run)
    if not folders:
        return _resume_finished(run, given, quiet)
    if len(folders) > 1 and run != "last":
        raise InputError(f"{run} starts the ids of several unfinished runs: give more of it")
    job = recovery.open_first_free(folders, run)
    try:
        tracking = recovery.stored_tracking(job.header, given.tracking)
        if not tracking and "uri" not in given.tracking.model_fields_set:
            raise InputError(f"no password is stored, so give it again: tracking.uri={job.header.tracking.uri}")
        stored = {"cluster": job.header.cluster.model_dump(), "tracking": (tracking or given.tracking).model_dump()}
        config = settings_only(texts, allowed, escaped(stored))
        recovery.mark_abandoned(given.tracking, partial(say, quiet=quiet))
        if config.sweep.model_fields_set and (
            job.history.winner or job.history.ensemble or job.history.cuts.keys() - range(job.spec.earlier.waves)
        ):
            raise InputError(f"{job.folder.name} has ended its search: finish it with bp resume, and then extend it")
        job.remember_settings(config)
    except BaseException:
        job.close()
        raise
    if job.has_lost_work:
        say(f"note: some of what {job.folder.path} held was damaged, and will be done again", quiet)
    if job.spec.provenance["bp"] != build():
        say(f"note: this was started by bp {job.spec.provenance['bp']}, and this is {build()}", quiet)
    return _drive(job, config, quiet)


def reproduce(run: str = "last", *overrides: Overrides, data: File | None = None, quiet: bool = False) -> Result:
    """`bp reproduce`. `data`, `data.valid_path` and `data.test_path` point at moved files. See `identical`."""
    texts = _flat(overrides) + ([f"data.path={literal(fspath(data))}"] if data else [])
    config = settings_only(texts, ["cluster", "tracking", "data.path", "data.valid_path", "data.test_path"])
    catalog = open_catalog(config, quiet)
    from bp_pipelines.jobs.reproduction import rebuild

    reproduction = rebuild(catalog, run, config.data)
    original = reproduction.spec.original
    assert original
    if original.version != build():
        say(f"bp's version differs: it was {original.version}, and is now {build()}", quiet)
    if "experiment" not in config.tracking.model_fields_set:
        beside = config.tracking.model_copy(update={"experiment": catalog.experiment_of(original.run_id)})
        config = config.model_copy(update={"tracking": beside})
    job = _create(reproduction.spec, config)
    try:
        reproduction.fill(job.folder, catalog)
    except BaseException:
        job.remove()
        job.close()
        raise
    result = _drive(job, config, quiet)
    for difference in reproduction.platform_changes(result.trials if isinstance(result, SweepResult) else [result]):
        say(difference, quiet)
    return result
