"""Rebuilding a job from what MLflow holds of it, without today's conf/."""

from pathlib import Path

from bp_pipelines.config.overrides import escaped
from bp_pipelines.config.schema import Data, Sweep
from bp_pipelines.errors import InputError
from bp_pipelines.jobs.inputs import check_unchanged
from bp_pipelines.jobs.job import Original, Spec, provenance, start_file
from bp_pipelines.jobs.results import RunResult
from bp_pipelines.search.space import Space
from bp_pipelines.storage import Json
from bp_pipelines.tracking.catalog import Catalog


def _moves(results: list[RunResult], given: Data) -> dict[str, str]:
    """Old paths to new. A validation or test file that has gone is looked for beside the new data file."""
    moves = {}
    for key in ("path", "valid_path", "test_path"):
        old, new = {result.params[f"data.{key}"] for result in results} - {None}, getattr(given, key)
        if new and len(old) != 1:
            raise InputError(f"data.{key} can only point at one moved file, and this read {len(old)}")
        for path in old:
            beside = Path(given.path).with_name(Path(path).name) if given.path else Path(path)
            moves[path] = new or (str(beside) if beside.exists() and not Path(path).exists() else path)
    return moves


def _moved(path: str, moves: dict[str, str]) -> str:
    folder = str(Path(path).parent)
    return moves.get(path) or (str(Path(moves[folder], Path(path).name)) if folder in moves else path)


def rebuild(catalog: Catalog, name: str, given: Data) -> tuple[Spec, dict[str, bytes], list[RunResult]]:
    """The spec, the files of starting weights that it needs, and the original trials. Refuses changed data."""
    run = catalog.find(name)
    run_id, tags = run.info.run_id, run.data.tags
    if tags["bp.status"] in ("running", "interrupted"):
        raise InputError(f"{run_id} is not finished, so there is nothing to compare with: bp resume {run_id}")
    fields: Json
    if tags["bp.kind"] == "sweep":
        stored = catalog.document(run, "sweep.json")
        results, best = [RunResult(**trial) for trial in stored["trials"]], stored["conclusion"]["best"]
        fields = stored["spec"] | {"waves": stored["waves"]}
        runs = {int(child.data.tags["bp.trial"]): child for child in catalog.trials(run)}
    else:
        stored = catalog.document(run, "run.json")
        results, best = [result := RunResult(**stored["result"])], None
        space = Space(bases={"[]": escaped(stored["config"])}, folder="/")
        fields = {
            "kind": "run",
            "space": space,
            "sweep": Sweep(method="grid", halving=False),
            "provenance": stored["provenance"],
        }
        fields["stop_at"], runs = result.epochs if result.status == "pruned" else None, {result.trial: run}

    moves = _moves(results, given)
    inputs = {_moved(path, moves): digest for path, digest in stored["inputs"].items()}
    starts = {result.params["model.init_weights"]: result.trial for result in results if result.trial in runs}
    check_unchanged(inputs, "give its new place with --data")
    files = {
        start_file(path): catalog.download(runs[trial], "init_weights.safetensors")
        for path, trial in starts.items()
        if path
    }
    original = Original(
        run_id=run_id,
        best=best,
        fingerprints=[result.fingerprint() for result in results],
        version=fields["provenance"]["bp"],
    )
    moved = moves | {old: moves.get(new, new) for old, new in fields.get("moved", {}).items()}
    return Spec(**fields | {"provenance": provenance(), "original": original, "moved": moved}), files, results


def platform_changes(before: list[RunResult], after: list[RunResult]) -> list[str]:
    platforms = {
        (old.platform, new.platform) for old, new in zip(before, after, strict=False) if old.platform and new.platform
    }
    return [
        f"the engine's platform differs: it was {old}, and is now {new}" for old, new in sorted(platforms) if old != new
    ]
