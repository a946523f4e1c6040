"""The commands, from Python. Heavy modules are imported once the sender has been started, and load beside it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import TYPE_CHECKING, TypeAlias, cast

from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.inheriting import inherit
from bp_pipelines.config.overrides import escaped, literal, parse
from bp_pipelines.config.request import RUN_MODE, Request, build_space
from bp_pipelines.config.schema import READING_KEYS, Config, Tracking
from bp_pipelines.errors import InputError, paths_explained, redact
from bp_pipelines.jobs import recovery
from bp_pipelines.records.folder import OUTPUTS, JobFolder
from bp_pipelines.records.job import Job
from bp_pipelines.records.results import SweepResult
from bp_pipelines.records.spec import Kind, Lag, Spec, provenance
from bp_pipelines.reporting.terminal import say
from bp_pipelines.returned import Run, Sweep, returned, store_of
from bp_pipelines.storage import write_atomically
from bp_pipelines.tracking.location import is_new_store
from bp_pipelines.tracking.tracker import Tracker
from bp_pipelines.version import build

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

    from bp_pipelines.assessing import Assessor
    from bp_pipelines.data.tables.frames import Origin
    from bp_pipelines.inference.predictor import Predictor
    from bp_pipelines.reporting.assessments import Evaluation, Explanation
    from bp_pipelines.tracking.catalog import Catalog

File = str | PathLike[str]
Table: TypeAlias = "File | IntoFrame"  # a data frame of pandas, Polars or Arrow
Overrides = str | Sequence[str]
Result = Run | Sweep
_FOR_LABELLED_ROWS = ["data.rename_labels", *(f"data.{key}" for key in READING_KEYS)]


def _flat(overrides: Sequence[Overrides]) -> list[str]:
    return [text for each in overrides for text in ([each] if isinstance(each, str) else each)]


def _name_of(run: "str | Result") -> str:
    if not isinstance(name := getattr(run, "run_id", run), str):
        raise InputError("a run is given by its id, by a model's URI, or as a result that MLflow has")
    return name


def _in_its_store(run: "str | Result", overrides: Sequence[Overrides]) -> list[str]:
    """The overrides, after one that names the store which a result came from."""
    uri = "" if isinstance(run, str) else store_of(run)
    return [f"tracking.uri={literal(uri)}", *_flat(overrides)] if uri else _flat(overrides)


def _text(path: File | None) -> str | None:
    return None if path is None else fspath(path)


def _file_of(data: "Table | None") -> str | None:
    """A data frame is kept as a file, so that its run can be resumed and reproduced."""
    if data is None or isinstance(data, str | PathLike):
        return _text(data)
    from bp_pipelines.data.tables import frames

    with paths_explained():
        return str(frames.keep(data, OUTPUTS / "frames"))


def _origin_of(data: Table) -> "Origin":
    from bp_pipelines.data.source import existing
    from bp_pipelines.data.tables import frames

    return existing(fspath(data)) if isinstance(data, str | PathLike) else frames.Held(frames.as_table(data))


def _create(spec: Spec, config: Config, fill: Callable[[JobFolder], None]) -> Job:
    """`fill` gives the job what it takes from earlier runs."""
    is_new_store(config.tracking.uri)  # which refuses a place that cannot hold a store
    job = Job.create(spec, config)
    try:
        fill(job.folder)
    except BaseException:
        job.remove()
        job.close()
        raise
    return job


def _drive(job: Job, config: Config, quiet: bool) -> Result:
    tracker = Tracker(job.folder, config.tracking)
    from bp_pipelines.jobs.driver import drive
    from bp_pipelines.reporting import illustrations
    from bp_pipelines.reporting.progress import TerminalObserver

    return returned(drive(job, tracker, TerminalObserver(quiet), illustrations), config.tracking)


def open_catalog(config: Config, quiet: bool = False) -> "Catalog":
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    from bp_pipelines.tracking.catalog import Catalog

    return Catalog(config.tracking)


def new_spec(request: Request, kind: Kind) -> tuple[Spec, Config]:
    config, space = build_space(request, sweeping=kind == "sweep")
    command = request.train_command() + [RUN_MODE] * space.asks_for_a_sweep
    spec = Spec(
        kind=kind,
        space=space,
        sweep=config.sweep,
        defaults=DEFAULTS,
        command=command,
        provenance=provenance(),
        lag=Lag.of(config.sweep),
        spares_first_setting=config.sweep.minutes is not None,
    )
    return spec, config


def _going_on_from(name: str, request: Request, kind: Kind, config: Config) -> Job:
    """The job names its earlier run by the whole id, and keeps a copy of all that it needs of it."""
    from bp_pipelines.jobs.starting import start_of_run
    from bp_pipelines.tracking.catalog import Catalog

    catalog = Catalog(Tracking(uri=config.tracking.uri))
    run = catalog.trained(name)
    run_id, stored = run.info.run_id, catalog.stored_run(run)
    others = [text for text in request.overrides if parse(text).key_or_group != "model.init_from"]
    request = replace(request, overrides=[*others, f"model.init_from={run_id}"])
    spec, config = new_spec(request, kind)
    space = inherit(spec.space, {override.key_or_group for override in request.parsed()}, stored.record.config)
    spec, start = spec.model_copy(update={"space": space}), start_of_run(stored)
    return _create(spec, config, lambda folder: write_atomically(folder.copy_of_weights(run_id), start))


def launch(request: Request, kind: Kind, quiet: bool = False) -> Result:
    spec, config = new_spec(request, kind)
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    earlier = config.model.init_from
    job = _going_on_from(earlier, request, kind, config) if earlier else _create(spec, config, lambda folder: None)
    return _drive(job, config, quiet)


def _launch_and_remark(request: Request, kind: Kind, quiet: bool) -> Result:
    result = launch(request, kind, quiet)
    for note in result.notes:
        say(note, quiet)
    return result


def train(
    *overrides: Overrides,
    data: "Table | None" = None,
    target: str | Sequence[str] | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> Run:
    """`bp train`. Wrong input raises `InputError`; a run that diverges or fails says so in `status` and `error`."""
    request = Request(_flat(overrides), _file_of(data), target, _text(config_dir), config_name)
    return cast(Run, _launch_and_remark(request, "run", quiet))


def sweep(
    *overrides: Overrides,
    data: "Table | None" = None,
    target: str | Sequence[str] | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
) -> Sweep:
    """`bp sweep`."""
    request = Request(_flat(overrides), _file_of(data), target, _text(config_dir), config_name)
    return cast(Sweep, _launch_and_remark(request, "sweep", quiet))


def open_model(run: str, overrides: Sequence[str], also: Sequence[str] = ()) -> tuple["Predictor", "Catalog", Config]:
    """The overrides may be `tracking.*`, `model.threshold`, and the keys in `also`."""
    config = settings_only(overrides, ["tracking", "model.threshold", *also])
    if isinstance(threshold := config.model.threshold, str):
        raise InputError(f"model.threshold={threshold} is chosen in training, on validation rows: give a number here")
    catalog = open_catalog(config)
    model = catalog.predictor(run)
    return model.with_threshold(threshold) if config.model.model_fields_set else model, catalog, config


def load_model(run: str | Result = "last", *overrides: Overrides) -> "Predictor":
    """A run's or a trial's model, a sweep's ensemble or else its winner, or the model at a `model_uri`.

    `overrides` are `tracking.*` and `model.threshold`.
    """
    return open_model(_name_of(run), _in_its_store(run, overrides))[0]


def _assessor(run: str | Result, overrides: Sequence[Overrides]) -> tuple["Assessor", Config]:
    from bp_pipelines.assessing import Assessor

    model, catalog, config = open_model(_name_of(run), _in_its_store(run, overrides), _FOR_LABELLED_ROWS)
    run_id = catalog.find(_name_of(run)).info.run_id
    return Assessor(model, catalog.stored_run(catalog.trained(run_id)), run_id), config


def evaluate(run: str | Result, data: Table, *overrides: Overrides, interval: float | None = None) -> "Evaluation":
    """`bp evaluate`."""
    origin, (assessor, config) = _origin_of(data), _assessor(run, overrides)
    return assessor.evaluate(origin, config.data, interval)


def explain(run: str | Result = "last", data: "Table | None" = None, *overrides: Overrides) -> "Explanation":
    """`bp explain`. Without data, it takes the rows that the run held out."""
    origin, (assessor, config) = None if data is None else _origin_of(data), _assessor(run, overrides)
    return assessor.explain(origin, config.data)


def _resume_finished(run: str, config: Config, quiet: bool) -> Result:
    catalog = open_catalog(config, quiet)
    result = returned(catalog.result(found := catalog.find(run)), config.tracking)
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
    hint, is_search = "", found.data.params.get("sweep.method") != "grid"
    if isinstance(result, SweepResult) and is_search and result.ran_out_of_time:
        hint = ". It ran out of time: to go on with it, give sweep.minutes"
    elif isinstance(result, SweepResult) and is_search:
        hint = f". To extend it, give a sweep.trials above {len(result.trials)}"
    say(f"{result.run_id} is already {result.status}: there is nothing to resume{hint}", quiet)
    return result


def resume(run: str | Result = "last", *overrides: Overrides, quiet: bool = False) -> Result:
    """`bp resume`. `overrides` are `cluster.*`, `tracking.*`, `sweep.trials` and `sweep.minutes`.

    Without them, the job goes on as it was started. A higher `sweep.trials` also extends a finished search.
    """
    texts, allowed = _in_its_store(run, overrides), ["cluster", "tracking", "sweep.trials", "sweep.minutes"]
    run = _name_of(run)
    given = settings_only(texts, allowed)
    folders = recovery.matching(run, given.tracking.uri if "uri" in given.tracking.model_fields_set else None)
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
        if config.sweep.model_fields_set and not job.is_sweep:
            key = min(config.sweep.model_fields_set)
            raise InputError(f"{job.folder.name} is unfinished and is a single run, so sweep.{key} does not apply")
        if (began_in := job.header.tracking.uri) != redact(config.tracking.uri):
            say(f"note: {job.folder.name} began in {began_in}, and goes on in {redact(config.tracking.uri)}", quiet)
        job.remember_settings(config)
    except BaseException:
        job.close()
        raise
    if job.has_lost_work:
        say(f"note: some of what {job.folder.path} held was damaged, and will be done again", quiet)
    if job.spec.provenance["bp"] != build():
        say(f"note: this was started by bp {job.spec.provenance['bp']}, and this is {build()}", quiet)
    return _drive(job, config, quiet)


def reproduce(
    run: str | Result = "last", *overrides: Overrides, data: "Table | None" = None, quiet: bool = False
) -> Result:
    """`bp reproduce`. `data`, `data.valid_path` and `data.test_path` point at moved files. See `identical`."""
    texts = _in_its_store(run, overrides) + ([f"data.path={literal(path)}"] if (path := _file_of(data)) else [])
    config = settings_only(texts, ["cluster", "tracking", "data.path", "data.valid_path", "data.test_path"])
    catalog = open_catalog(config, quiet)
    from bp_pipelines.jobs.reproduction import rebuild

    reproduction = rebuild(catalog, _name_of(run), config.data)
    original = reproduction.spec.original
    assert original
    if original.version != build():
        say(f"bp's version differs: it was {original.version}, and is now {build()}", quiet)
    if "experiment" not in config.tracking.model_fields_set:
        beside = config.tracking.model_copy(update={"experiment": catalog.experiment_of(original.run_id)})
        config = config.model_copy(update={"tracking": beside})
    result = _drive(_create(reproduction.spec, config, partial(reproduction.fill, catalog=catalog)), config, quiet)
    for difference in reproduction.platform_changes(result.trials if isinstance(result, SweepResult) else [result]):
        say(difference, quiet)
    return result
