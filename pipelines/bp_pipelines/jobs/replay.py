"""A new job from the record of a finished one, to reproduce or extend it. It uses none of today's defaults."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from bp_pipelines.config.schema import Config, Data, RunConfig, Sweep
from bp_pipelines.data.decisions import Decisions
from bp_pipelines.data.tables.frames import cells_digest
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.plan.inputs import adopt_decisions, check_unchanged
from bp_pipelines.jobs.plan.planner import with_moved_paths
from bp_pipelines.records import events
from bp_pipelines.records.folder import OUTPUTS
from bp_pipelines.records.job import JobOnDisk
from bp_pipelines.records.kept import Kept, Places
from bp_pipelines.records.spec import Past, Record, provenance
from bp_pipelines.records.stored import STARTING_WEIGHTS, Stored
from bp_pipelines.storage import checksums, file_sha256, moved, write_atomically
from bp_pipelines.tracking.catalog import Catalog, is_sweep, jobs_of, own_tags
from bp_pipelines.tracking.store import MlflowRun
from bp_pipelines.version import build


def _adopt(job: JobOnDisk, record: Record, stored: dict[int, Stored]) -> None:
    """Gives the job these trials' starting weights, and their decisions about the data."""
    configs, results, decisions = record.configs(), record.history.results, Decisions(job.folder.decisions)
    # Of the trials on one kind of data, those with weights have stored most, and only a refitted one has the refit's.
    numbers = sorted(configs.keys() & stored, key=lambda number: (results[number].status.has_weights, number))
    for start, number in {configs[n].model.init_from or configs[n].model.init_weights: n for n in numbers}.items():
        if start:
            write_atomically(job.folder.copy_of_weights(start), stored[number].read(STARTING_WEIGHTS))
    for number in {(configs[n].data, results[n].refitted): n for n in numbers}.values():
        adopt_decisions(decisions, with_moved_paths(configs[number].data, job.spec.moved), stored[number])


def _moves(configs: list[RunConfig], given: Data) -> dict[str, str]:
    """Old paths to new. A validation or test file that has gone is looked for beside the new data file."""
    moves = {}
    for key in ("path", "valid_path", "test_path"):
        old, new = {getattr(config.data, key) for config in configs} - {None}, getattr(given, key)
        if new and len(old) != 1:
            raise InputError(f"data.{key} can only point at one moved file, and this read {len(old)}")
        for path in old:
            beside = Path(given.path).with_name(Path(path).name) if given.path else Path(path)
            is_beside = beside.exists() and str(beside) != given.path and not Path(path).exists()
            moves[path] = new or (str(beside) if is_beside else path)
    return moves


def _of_frames_given_again(moves: dict[str, str]) -> dict[str, str]:
    """A kept frame is named for its content, while its bytes also depend on the release of the Parquet library."""
    again = [new for old, new in moves.items() if cells_digest(old) and cells_digest(old) == cells_digest(new)]
    return {path: file_sha256(Path(path)) for path in again if path not in moves and Path(path).exists()}


def _data_of_a_bundle(original: Kept, record: Record) -> Places:
    """It is kept as a data frame is, so that the new job can be resumed and its run can be reproduced."""
    name = hashlib.sha256(repr(sorted(record.outline.inputs.values())).encode()).hexdigest()[:16]
    try:
        with original.data_files(OUTPUTS / "bundled" / name) as places:
            return places
    except InputError as error:
        raise InputError(f"{error}: give the file with --data") from None


def reproduction(original: Kept, config: Config, say: Callable[[str], None]) -> JobOnDisk:
    """`config.data` says where files have moved to. Changed data is refused."""
    record = original.record()
    moves = _moves(list(record.configs().values()), config.data)
    if not config.data.path:
        moves |= _data_of_a_bundle(original, record)
    inputs = {moved(path, moves): digest for path, digest in record.outline.inputs.items()}
    check_unchanged(
        inputs | _of_frames_given_again(moves),
        "give its new place with --data, data.valid_path or data.test_path, or from Python its data frame",
    )
    if (version := record.spec.provenance["bp"]) != build():
        say(f"bp's version differs: it was {version}, and is now {build()}")
    places = moves | {old: moves.get(new, new) for old, new in record.spec.moved.items()}
    spec = record.spec.model_copy(update={"provenance": provenance(), "moved": places})
    past = Past(record.events, original.label.run_id, False, [])
    with JobOnDisk.create(spec, config, past=past).being_filled() as job:
        _adopt(job, record, {number: each.stored for number, each in original.trials().items()})
    return job


def extension(catalog: Catalog, run: MlflowRun, config: Config) -> JobOnDisk | None:
    """`config.sweep` has the new budget. None if the search already has that many trials."""
    run_id, given = run.info.run_id, config.sweep
    if not is_sweep(run):
        parent = run.data.tags.get("mlflow.parentRunId") if run.data.tags["bp.kind"] == "trial" else None
        hint = f"its sweep is {parent}" if parent else "bp runs lists the sweeps"
        raise InputError(f"{run_id} is not a sweep, so it cannot be extended: {hint}")
    record = catalog.stored(run).sweep
    history, trials = record.history, record.spec.sweep.trials if given.trials == "auto" else given.trials
    spec = record.spec.with_budget(Sweep(trials=trials, minutes=given.minutes))
    if (count := int(trials) * spec.sweep.repeats) <= len(history.results):
        return None
    check_unchanged(record.outline.inputs)
    runs = catalog.trials(run, with_deleted=True)
    if gone := history.results.keys() - runs.keys():
        raise InputError(f"MLflow no longer has trial {min(gone)} of {run_id}, so it cannot be extended")
    # The earlier trials do not go through their rungs again, so the proposer is told their last scores.
    lag = spec.lag.model_copy(update={"to_first_rung": False, "glimpsed": 0.0})
    spec = spec.model_copy(update={"lag": lag, "provenance": provenance()})
    tracking = config.tracking.model_copy(update={"tags": own_tags(run) | config.tracking.tags})
    config, past = config.model_copy(update={"tracking": tracking}), Past(record.events, run_id, True, jobs_of(run))
    with JobOnDisk.create(spec, config, past=past).being_filled() as job:
        folders = {number: job.folder.latest_files(number) for number in sorted(history.results)}
        for number, folder in folders.items():
            catalog.download(runs[number], "", folder)
        _adopt(job, record, {number: Stored.in_folder(folder) for number, folder in folders.items()})
        starts = checksums(job.folder.starting_weights)
        job.begin(record.outline.model_copy(update={"trials": count, "starting_weights": starts}))
        for event in history.events:
            if isinstance(event, events.DataDescribed | events.WaveProposed | events.TimeRanOut):
                job.log(event)
        for number, folder in folders.items():
            job.log(history.started[number])
            if curve := catalog.curve(runs[number]):
                job.log(events.EpochsTrained(number, 1, curve))
            # Its own result, since an extension that was given up may have refitted it.
            job.log(events.TrialEnded(number, Stored.in_folder(folder).run.result, checksums(folder)))
    return job
