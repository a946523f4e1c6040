"""A result's scores beside the baselines', as the terminal and MLflow both show them."""

from bp.training import Scores
from bp_pipelines.records.remarks import RARE, has_baselines_loss
from bp_pipelines.records.results import RunResult
from bp_pipelines.storage import Json

_LOSSES = {"valid_loss", "test_loss"}
_ALWAYS_SHOWN = ("loss", "accuracy", "auc", "rmse", "mae", "r2")


def score_table(
    run: RunResult, ensemble: Scores | None = None, ranked_by: str = ""
) -> tuple[list[str], list[list[object]]]:
    """Its header and its rows."""
    is_about_a_class = run.threshold is not None or (run.positive_share or RARE) < RARE
    shown = [*_ALWAYS_SHOWN, *("precision", "recall") * is_about_a_class, ranked_by.partition("_")[2]]
    names = [name for name in dict.fromkeys(shown) if any(each.partition("_")[2] == name for each in run.metrics)]
    others: list[tuple[str, Json]] = [(", ensemble", ensemble or {})]
    for model, scores in run.baselines.items():
        hidden = {} if has_baselines_loss(run, run.metrics) else dict.fromkeys(scores.keys() & _LOSSES)
        others.append((f", {model} model", scores | hidden))
    rows_of = {"train": "train", "valid": "valid", "test": "test", "unseen": f"unseen {run.repeated_id}"}
    rows: list[list[object]] = [
        [f"{rows_of[part]}{label}", *(scores.get(f"{part}_{name}") for name in names)]
        for label, scores in [("", run.metrics), *others]
        for part in rows_of
        if any(name.startswith(part) for name in scores)
    ]
    return ["", *names], rows
