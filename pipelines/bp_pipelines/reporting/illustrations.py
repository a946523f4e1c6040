"""The pictures and tables that are stored with a winner or a sweep. Matplotlib is slow to load, so it comes late."""

import io
import threading
from collections.abc import Callable, Collection
from importlib import import_module

from bp.arrays import HostArray
from bp.training import Scores
from bp_pipelines.inference.encoder import Target
from bp_pipelines.records.results import SweepResult, trial_name
from bp_pipelines.reporting import explanation
from bp_pipelines.reporting.writers import write_delimited
from bp_pipelines.storage import document

_MOST_CURVES, _MOST_RANKINGS = 60, 10


def warm_up() -> None:
    threading.Thread(target=import_module, args=["bp_pipelines.reporting.pictures"], daemon=True).start()


def winner_files(
    curve: list[Scores], kept_epoch: int, target: Target, part: str, actual: HostArray, predicted: HostArray
) -> dict[str, bytes]:
    from bp_pipelines.reporting import pictures

    files, title = {"convergence.png": pictures.convergence(curve, kept_epoch)}, f"{part} rows"
    if target.labels:
        files["confusion_matrix.png"] = pictures.confusion(actual, predicted, target.labels, title)
    else:
        files["predicted_against_actual.png"] = pictures.predicted_against_actual(actual, predicted, target.name, title)
    return files


def sweep_files(
    sweep: SweepResult, curves_of: Callable[[Collection[int]], dict[int, list[Scores]]]
) -> dict[str, bytes]:
    from bp_pipelines.reporting import pictures

    table, keys = explanation.ranking_table(sweep), sweep.varied_keys()
    write_delimited(iter([table]), text := io.BytesIO())
    files = {"ranking.csv": text.getvalue()}
    names = {trial.trial: trial_name(trial.trial, trial.varied)[:90] for trial in sweep.trials}
    for number, ranking in enumerate(sweep.rankings[:_MOST_RANKINGS], 1):
        if not ranking.places:
            continue
        folder, metric = f"validation set {number}/" if len(sweep.rankings) > 1 else "", ranking.metric
        shown = [place.trial for place in ranking.places[:_MOST_CURVES]]
        curves = curves_of(set(shown))
        lines = {names[trial]: [scores[metric] for scores in curves[trial] if metric in scores] for trial in shown}
        files[f"{folder}curves.png"] = pictures.overlaid_curves(lines, metric)
        ranked = table[(table["validation_set"] == number).fillna(False)]
        if varied := [key for key in keys if ranked[key].nunique() > 1]:
            shares = explanation.importances(ranked, varied)
            files[f"{folder}importances.json"] = document({"importances": shares})
            files[f"{folder}importances.png"] = pictures.importances(shares)
            files[f"{folder}params.png"] = pictures.params_against_score(ranked, varied, metric)
    return files
