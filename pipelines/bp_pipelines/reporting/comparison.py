"""`bp runs A B`: what differs between runs or sweeps."""

from collections.abc import Iterator, Sequence

from bp_pipelines.reporting.blocks import Block, Grid
from bp_pipelines.storage import Json

SECTIONS = ("facts", "params", "metrics")
_SPLIT_KEYS = ("target", "seed", "folds", "valid_fraction", "test_fraction", "split_by_time", "split_by_group")


def differences(runs: Sequence[Json]) -> Json:
    """Each run has its `run_id`, its `name` and the sections. The result has each differing key's values, in order."""

    def differing(section: str) -> Json:
        keys = sorted({key for run in runs for key in run[section]})
        values = {key: [run[section].get(key) for run in runs] for key in keys}
        return {key: each for key, each in values.items() if len(set(each)) > 1}

    named = [{key: run[key] for key in ("run_id", "name")} for run in runs]
    return {"runs": named} | {section: differing(section) for section in SECTIONS} | {"notes": list(_notes(runs))}


def _notes(runs: Sequence[Json]) -> Iterator[str]:
    """Scores on other rows differ by chance, and often by more than two models do."""
    for part, score in (("test", "test_loss"), ("valid", "best_valid_loss")):
        scored = [run for run in runs if score in run["metrics"]]
        digests = {run["scored_rows"].get(part) for run in scored}
        if len(digests - {None}) > 1:
            yield f"They were scored on different {part} rows, so their {part} scores cannot be compared."
        elif None in digests and len(set(map(_split_of, scored))) > 1:
            yield f"Their data or their splits differ, so their {part} scores cannot be compared."


def _split_of(run: Json) -> tuple[object, ...]:
    """The nearest there is to a digest of its rows, for a run that has none."""
    return run["facts"]["data_sha256"], *(run["params"].get(f"data.{key}") for key in _SPLIT_KEYS)


def blocks(found: Json) -> Iterator[Block]:
    yield from (f"{run['run_id'][:8]}  {run['name']}" for run in found["runs"])
    rows = [[key, *values] for section in SECTIONS for key, values in found[section].items()]
    yield ""
    yield Grid(["", *(run["run_id"][:8] for run in found["runs"])], rows) if rows else "They do not differ."
    if found["notes"]:
        yield from ("", *found["notes"], "To compare them, run bp evaluate for each on one file that none has learnt.")
