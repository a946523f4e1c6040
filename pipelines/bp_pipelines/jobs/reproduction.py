"""Rebuilding a job from what MLflow holds of it. It uses neither today's conf/ nor today's defaults."""

from dataclasses import dataclass
from pathlib import Path

from bp_pipelines.config.overrides import escaped
from bp_pipelines.config.schema import Data, RunConfig, Sweep
from bp_pipelines.config.space import Space
from bp_pipelines.data.decisions import Decisions
from bp_pipelines.data.tables.frames import cells_digest
from bp_pipelines.errors import InputError
from bp_pipelines.jobs import starting
from bp_pipelines.jobs.inputs import adopt_decisions, check_unchanged
from bp_pipelines.jobs.planning import with_moved_paths
from bp_pipelines.records.folder import JobFolder
from bp_pipelines.records.results import Conclusion, RunResult, Status
from bp_pipelines.records.spec import Earlier, Original, Spec, provenance
from bp_pipelines.records.stored import SweepRecord
from bp_pipelines.storage import file_sha256, write_atomically
from bp_pipelines.tracking.catalog import Catalog, Run, is_sweep, status_of


def adopt(folder: JobFolder, catalog: Catalog, runs: list[tuple[RunConfig, Run]], moved: dict[str, str]) -> None:
    """Gives a new job these runs' starting weights, and their decisions about the data. Later runs count for more."""
    for start, run in {config.model.init_from or config.model.init_weights: run for config, run in runs}.items():
        if start:
            write_atomically(folder.copy_of_weights(start), catalog.download(run, starting.FILE_NAME))
    # Of the runs on one kind of data, only those that were refitted have the refit's encoder.
    for (data, _), run in {(config.data, "bp.refitted" in run.data.tags): run for config, run in runs}.items():
        adopt_decisions(Decisions(folder.decisions), with_moved_paths(data, moved), catalog.stored_run(run))


@dataclass(frozen=True)
class Reproduction:
    spec: Spec
    results: list[RunResult]  # of the original trials
    runs: list[tuple[RunConfig, Run]]  # those of them that MLflow still has; any with weights come last

    def fill(self, folder: JobFolder, catalog: Catalog) -> None:
        adopt(folder, catalog, self.runs, self.spec.moved)

    def platform_changes(self, again: list[RunResult]) -> list[str]:
        pairs = {(old.platform, new.platform) for old, new in zip(self.results, again, strict=False)}
        changed = sorted((old, new) for old, new in pairs if old and new and old != new)
        return [f"the engine's platform differs: it was {old}, and is now {new}" for old, new in changed]


def _moves(configs: list[RunConfig], given: Data) -> dict[str, str]:
    """Old paths to new. A validation or test file that has gone is looked for beside the new data file."""
    moves = {}
    for key in ("path", "valid_path", "test_path"):
        old, new = {getattr(config.data, key) for config in configs} - {None}, getattr(given, key)
        if new and len(old) != 1:
            raise InputError(f"data.{key} can only point at one moved file, and this read {len(old)}")
        for path in old:
            beside = Path(given.path).with_name(Path(path).name) if given.path else Path(path)
            moves[path] = new or (str(beside) if beside.exists() and not Path(path).exists() else path)
    return moves


def _moved(path: str, moves: dict[str, str]) -> str:
    """A file may also have moved with a folder that holds it."""
    for old in (Path(path), *Path(path).parents):
        if str(old) in moves:
            return str(moves[str(old)] / Path(path).relative_to(old))
    return path


def _of_frames_given_again(moves: dict[str, str]) -> dict[str, str]:
    """A kept frame is named for its content, while its bytes also depend on the release of the Parquet library."""
    again = [new for old, new in moves.items() if cells_digest(old) and cells_digest(old) == cells_digest(new)]
    return {path: file_sha256(Path(path)) for path in again if path not in moves and Path(path).exists()}


def _as_sweep_of_one(catalog: Catalog, run: Run) -> SweepRecord:
    record = catalog.stored_run(run).record
    spec = Spec(
        kind="run",
        space=Space(bases={"[]": escaped(record.config.model_dump(mode="json"))}, folder="/"),
        sweep=Sweep(method="grid", halving=False),
        defaults=record.defaults,
        provenance=record.provenance,
    )
    return SweepRecord(spec, record.inputs, [], Conclusion(record.result.status), [record.result], [record.config])


def rebuild(catalog: Catalog, name: str, given: Data) -> Reproduction:
    """`given` says where files have moved to. Changed data is refused."""
    run = catalog.find(name)
    run_id = run.info.run_id
    if status_of(run) == Status.CANCELLED:
        raise InputError(f"{run_id} was cancelled when its sweep ran out of time, so there is nothing to compare with")
    if not status_of(run).has_ended:
        raise InputError(f"{run_id} is not finished, so there is nothing to compare with: bp resume {run_id}")
    stored = catalog.stored_sweep(run) if is_sweep(run) else _as_sweep_of_one(catalog, run)
    numbers = [result.trial for result in stored.trials] if is_sweep(run) else [0]
    configs, runs = dict(zip(numbers, stored.configs, strict=True)), catalog.trials(run) if is_sweep(run) else {0: run}

    moves = _moves(stored.configs, given)
    inputs = {_moved(path, moves): digest for path, digest in stored.inputs.items()}
    inputs |= _of_frames_given_again(moves)
    check_unchanged(inputs, "give its new place with --data, or from Python its data frame")
    original = Original(
        run_id=run_id,
        version=stored.spec.provenance["bp"],
        best=stored.conclusion.best,
        fingerprints=[result.fingerprint() for result in stored.trials],
        configs=configs,
        waves=stored.waves,
        cuts=stored.cuts,
        ensemble=stored.conclusion.ensemble,
        completed=[number for number, result in zip(numbers, stored.trials, strict=True) if result.is_completed],
        pruned_at=(len(stored.trials[0].folds) or stored.trials[0].epochs) if status_of(run) == Status.PRUNED else None,
    )
    moved = moves | {old: moves.get(new, new) for old, new in stored.spec.moved.items()}
    changes = {"provenance": provenance(), "original": original, "moved": moved, "earlier": Earlier()}
    spec = stored.spec.model_copy(update=changes)
    kept = [(configs[number], each) for number, each in runs.items() if number in configs]
    return Reproduction(spec, stored.trials, sorted(kept, key=lambda pair: status_of(pair[1]).has_weights))
