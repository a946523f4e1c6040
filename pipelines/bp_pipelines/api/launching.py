"""The calls that run a job. Heavy modules are imported once the sender has been started, and load beside it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import cast

from bp_pipelines.api.arguments import File, FileOrFrame, Named, Overrides, Result, flat, in_its_store
from bp_pipelines.api.finding import find, open_catalog
from bp_pipelines.api.returned import Run, Sweep, returned
from bp_pipelines.config import default_space
from bp_pipelines.config.composition import settings_only
from bp_pipelines.config.defaults import DEFAULTS
from bp_pipelines.config.inheriting import inherit
from bp_pipelines.config.overrides import escaped, literal, parse
from bp_pipelines.config.request import RUN_MODE, Request, build_space
from bp_pipelines.config.schema import Config, Tracking
from bp_pipelines.config.schema import Sweep as SweepKeys
from bp_pipelines.errors import InputError, paths_explained, redact
from bp_pipelines.jobs import recovery
from bp_pipelines.records.folder import OUTPUTS, JobFolder
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.results import SweepResult
from bp_pipelines.records.spec import SMALL_TABLE_RUNGS, Kind, Lag, Spec, provenance
from bp_pipelines.reporting.terminal import say
from bp_pipelines.storage import write_atomically
from bp_pipelines.tracking.location import is_new_store
from bp_pipelines.tracking.receipts import Receipts
from bp_pipelines.tracking.tracker import Tracker
from bp_pipelines.version import build

_FOR_A_RESUME = ["cluster", "tracking", "sweep.trials", "sweep.minutes"]


def _text(path: File | None) -> str | None:
    return None if path is None else fspath(path)


def _file_of(data: "FileOrFrame | None") -> str | None:
    """A data frame is kept as a file, so that its run can be resumed and reproduced."""
    if data is None or isinstance(data, str | PathLike):
        return _text(data)
    from bp_pipelines.data.tables import frames

    with paths_explained():
        return str(frames.keep(data, OUTPUTS / "frames"))


def _drive(job: JobOnDisk, config: Config, quiet: bool) -> Result:
    tracker = Tracker(job.folder, config.tracking)
    from bp_pipelines.jobs.driver import drive
    from bp_pipelines.reporting.progress import TerminalObserver

    return returned(drive(job, tracker, TerminalObserver(quiet)), config.tracking)


def _in_experiment(config: Config, name: str) -> Config:
    return config.model_copy(update={"tracking": config.tracking.model_copy(update={"experiment": name})})


def new_spec(request: Request, kind: Kind) -> tuple[Spec, Config]:
    config, space = build_space(request, sweeping=kind == "sweep")
    command = request.train_command() + ([RUN_MODE] if space.asks_for_a_sweep else [])
    races = default_space.races(config.sweep)
    spec = Spec(
        kind=kind,
        space=space,
        sweep=config.sweep,
        defaults=DEFAULTS,
        command=command,
        sweep_command=request.sweep_command() if kind == "sweep" else [],
        provenance=provenance(),
        lag=Lag.of(config.sweep),
        spares_first_setting=races or config.sweep.minutes is not None,
        races=races,
        small_table_rungs=(0, ()) if "rungs" in config.sweep.model_fields_set and not races else SMALL_TABLE_RUNGS,
    )
    return spec, config


def _going_on_from(name: str, request: Request, kind: Kind, config: Config) -> JobOnDisk:
    """The job names its earlier run by the whole id, and keeps a copy of all that it needs of it."""
    from bp_pipelines.jobs.plan.starting import start_of_run

    run = find(name, Config(tracking=Tracking(uri=config.tracking.uri)), quiet=True).trained()
    run_id, stored = run.label.run_id, run.stored
    others = [text for text in request.overrides if parse(text).key_or_group != "model.init_from"]
    request = replace(request, overrides=[*others, f"model.init_from={run_id}"])
    spec, config = new_spec(request, kind)
    space = inherit(spec.space, {override.key_or_group for override in request.parsed()}, stored.run.config)
    spec, start = spec.model_copy(update={"space": space}), start_of_run(stored)
    with JobOnDisk.create(spec, config).being_filled() as job:
        write_atomically(job.folder.copy_of_weights(run_id), start)
    return job


def _finish_twin(twin: JobFolder, spec: Spec, config: Config, quiet: bool) -> Result:
    """It takes the new command's cluster and store, and its budget where that differs."""
    job, tell = recovery.open_first_free([twin], twin.name), partial(say, quiet=quiet)
    tell(f"going on with the unfinished job {twin.name}")
    budget = {
        key: new for key in ("trials", "minutes") if (new := getattr(spec.sweep, key)) != getattr(job.spec.sweep, key)
    }
    with ExitStack() as unless_driven:
        unless_driven.callback(job.close)
        _take_settings(job, config.model_copy(update={"sweep": SweepKeys(**budget)}), tell)
        unless_driven.pop_all()
    return _drive(job, config, quiet)


def launch(request: Request, kind: Kind, quiet: bool = False, resume: bool = False) -> Result:
    spec, config = new_spec(request, kind)
    recovery.mark_abandoned(config.tracking, partial(say, quiet=quiet))
    is_new_store(config.tracking.uri)  # which refuses a place that cannot hold a store
    earlier = config.model.init_from
    job = _going_on_from(earlier, request, kind, config) if earlier else JobOnDisk.create(spec, config)
    if (twin := recovery.unfinished_twin(job.spec)) and resume:
        job.remove()
        job.close()
        return _finish_twin(twin, job.spec, config, quiet)
    if twin:
        ways = f"To finish that instead: bp resume {twin.name}, or add --resume"
        say(f"note: the same command has an unfinished job here. {ways}", quiet)
    return _drive(job, config, quiet)


def _launch_and_remark(request: Request, kind: Kind, quiet: bool, resume: bool) -> Result:
    result = launch(request, kind, quiet, resume)
    for note in result.notes:
        say(note, quiet)
    return result


def train(
    *overrides: Overrides,
    data: "FileOrFrame | None" = None,
    target: str | Sequence[str] | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
    resume: bool = False,
) -> Run:
    """`bp train`. Wrong input raises `InputError`; a run that diverges or fails says so in `status` and `error`."""
    request = Request(flat(overrides), _file_of(data), target, _text(config_dir), config_name)
    return cast(Run, _launch_and_remark(request, "run", quiet, resume))


def sweep(
    *overrides: Overrides,
    data: "FileOrFrame | None" = None,
    target: str | Sequence[str] | None = None,
    config_dir: File | None = None,
    config_name: str = "config",
    quiet: bool = False,
    resume: bool = False,
) -> Sweep:
    """`bp sweep`."""
    request = Request(flat(overrides), _file_of(data), target, _text(config_dir), config_name)
    return cast(Sweep, _launch_and_remark(request, "sweep", quiet, resume))


def _resume_finished(run: str, config: Config, quiet: bool) -> Result:
    catalog = open_catalog(config, quiet)
    result = returned(catalog.result(found := catalog.find(run)), config.tracking)
    if not result.status.has_ended:
        raise InputError(
            f"{result.run_id} is {result.status}, but not in outputs/ here: resume it where it was started"
        )
    if config.sweep.model_fields_set:
        from bp_pipelines.jobs.replay import extension

        config = _in_experiment(config, catalog.experiment_of(found))
        if job := extension(catalog, found, config):
            return _drive(job, config, quiet)
    hint, is_search = "", found.data.params.get("sweep.method") != "grid"
    if isinstance(result, SweepResult) and is_search and result.ran_out_of_time:
        hint = ". It ran out of time: to go on with it, give sweep.minutes"
    elif isinstance(result, SweepResult) and is_search:
        hint = f". To extend it, give a sweep.trials above {len(result.trials)}"
    say(f"{result.run_id} is already {result.status}: there is nothing to resume{hint}", quiet)
    return result


def _settings_to_resume(job: JobOnDisk, texts: list[str], given: Config) -> Config:
    """The job's own, under those that were given."""
    tracking = recovery.stored_tracking(job.header, given.tracking)
    if not tracking and "uri" not in given.tracking.model_fields_set:
        raise InputError(f"no password is stored, so give it again: tracking.uri={job.header.tracking.uri}")
    stored = {"cluster": job.header.cluster.model_dump(), "tracking": (tracking or given.tracking).model_dump()}
    return settings_only(texts, _FOR_A_RESUME, escaped(stored))


def _is_beyond(job: JobOnDisk, budget: Config) -> bool:
    """Whether it has proposed more settings than that allows."""
    cancelled = sum(len(cut.rungs_reached) for cut in job.history.cuts.values()) // job.spec.sweep.repeats
    return budget.sweep.trials != "auto" and budget.sweep.trials < job.history.proposed - cancelled


def _extended_run(job: JobOnDisk) -> str | None:
    """The finished search that the job extends. If its past names none, that is the run which it is sent to."""
    if not (past := job.header.past) or not past.extends:
        return None
    return past.run_id or Receipts(job.folder.receipts).run_ids.get(None)


def _take_settings(job: JobOnDisk, config: Config, tell: Callable[[str], None]) -> None:
    history, changed, name = job.history, config.sweep.model_fields_set, job.folder.name
    if changed and not job.spec.is_sweep:
        raise InputError(f"{name} is unfinished and is a single run, so sweep.{min(changed)} does not apply")
    if changed and (history.winner or history.ensemble or history.cuts.keys() - job.past.cuts.keys()):
        raise InputError(f"{name} has ended its search: finish it with bp resume, and then extend it")
    if _is_beyond(job, config):
        raise InputError(f"{name} has proposed over {config.sweep.trials} trials: to end it soon, give sweep.minutes")
    if (began_in := job.header.tracking.uri) != redact(config.tracking.uri):
        tell(f"note: {name} began in {began_in}, and goes on in {redact(config.tracking.uri)}")
    if job.has_lost_work:
        tell(f"note: some of what {job.folder.path} held was damaged, and will be done again")
    if job.spec.provenance["bp"] != build():
        tell(f"note: this was started by bp {job.spec.provenance['bp']}, and this is {build()}")
    job.remember_settings(config)


def resume(run: str | Result = "last", *overrides: Overrides, quiet: bool = False) -> Result:
    """`bp resume`. `overrides` are `cluster.*`, `tracking.*`, `sweep.trials` and `sweep.minutes`.

    Without them, the job goes on as it was started. A higher `sweep.trials` also extends a finished search.
    """
    name, texts = in_its_store(run, overrides)
    given, tell = settings_only(texts, _FOR_A_RESUME), partial(say, quiet=quiet)
    folders = recovery.matching(name, given.tracking.uri if "uri" in given.tracking.model_fields_set else None)
    if not folders:
        return _resume_finished(name, given, quiet)
    if len(folders) > 1 and name != "last":
        raise InputError(f"{name} starts the ids of several unfinished runs: give more of it")
    job = recovery.open_first_free(folders, name)
    extended = _extended_run(job)
    with ExitStack() as unless_driven:
        unless_driven.callback(job.close)
        config = _settings_to_resume(job, texts, given)
        if not (extended and _is_beyond(job, config)):
            recovery.mark_abandoned(given.tracking, tell)
            _take_settings(job, config, tell)
            unless_driven.pop_all()
            return _drive(job, config, quiet)
    tell(f"note: the unfinished extension had proposed more than {config.sweep.trials} trials, so it is given up")
    recovery.mark_abandoned(config.tracking, tell)
    job.remove()
    return _resume_finished(extended, config, quiet)


def reproduce(
    run: Named = "last", *overrides: Overrides, data: "FileOrFrame | None" = None, quiet: bool = False
) -> Result:
    """`bp reproduce`. `data`, `data.valid_path` and `data.test_path` point at moved files. See `identical`."""
    name, texts = in_its_store(run, overrides)
    texts += [f"data.path={literal(path)}"] if (path := _file_of(data)) else []
    config = settings_only(texts, ["cluster", "tracking", "data.path", "data.valid_path", "data.test_path"])
    original = find(name, config, quiet)
    from bp_pipelines.jobs.replay import reproduction

    if "experiment" not in config.tracking.model_fields_set and (experiment := original.experiment()):
        config = _in_experiment(config, experiment)
    job = reproduction(original, config, partial(say, quiet=quiet))
    result, before, now = _drive(job, config, quiet), job.past.results, job.history.results
    trained = [number for number in before.keys() & now.keys() if now[number].status.has_weights]
    for old, new in {(before[number].platform, now[number].platform) for number in trained}:
        if old and old != new:
            say(f"the engine's platform differs: it was {old}, and is now {new or 'that of any processor'}", quiet)
    return result
