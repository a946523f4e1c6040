"""`bp runs A B`: what differs between runs or sweeps."""

from collections.abc import Iterator, Sequence

from bp_pipelines.reporting.blocks import Block, Grid
from bp_pipelines.storage import Json

SECTIONS = ("facts", "params", "metrics")


def differences(runs: Sequence[Json]) -> Json:
    """Each run has its `run_id`, its `name` and the sections. The result has each differing key's values, in order."""

    def differing(section: str) -> Json:
        keys = sorted({key for run in runs for key in run[section]})
        values = {key: [run[section].get(key) for run in runs] for key in keys}
        return {key: each for key, each in values.items() if len(set(each)) > 1}

    named = [{key: run[key] for key in ("run_id", "name")} for run in runs]
    return {"runs": named} | {section: differing(section) for section in SECTIONS}


def blocks(found: Json) -> Iterator[Block]:
    yield from (f"{run['run_id'][:8]}  {run['name']}" for run in found["runs"])
    rows = [[key, *values] for section in SECTIONS for key, values in found[section].items()]
    yield ""
    yield Grid(["", *(run["run_id"][:8] for run in found["runs"])], rows) if rows else "They do not differ."
