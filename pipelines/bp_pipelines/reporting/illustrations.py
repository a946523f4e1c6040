"""The pictures and tables that are stored with a winner or a sweep. Matplotlib is slow to load, so it comes late."""

import io
from collections.abc import Callable, Collection

import pandas as pd

from bp.objectives import Scores
from bp.readings import Readings
from bp_pipelines.assessment.importance import Importances
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.records.results import SweepResult, trial_name
from bp_pipelines.reporting import explanation
from bp_pipelines.reporting.writers import write_delimited
from bp_pipelines.storage import document

_MOST_CURVES, _MOST_RANKINGS = 60, 10


def importance_files(found: Importances, rows: str) -> dict[str, bytes]:
    from bp_pipelines.reporting import model_pictures

    write_delimited(iter([pd.DataFrame(found.columns)]), text := io.BytesIO())
    return {"columns.csv": text.getvalue(), "columns.png": model_pictures.column_importances(found, rows)}


def winner_files(curve: list[Scores], kept_epoch: int, outcomes: Outcomes, part: str) -> dict[str, bytes]:
    from bp_pipelines.reporting import model_pictures, pictures

    files = {"convergence.png": pictures.convergence(curve, kept_epoch)} if curve else {}
    return files | model_pictures.of_outcomes(outcomes, f"{part} rows")


def layer_files(readings: Readings) -> dict[str, bytes]:
    from bp_pipelines.reporting import pictures

    return {"layers.png": pictures.layers(readings)}


def sweep_files(
    sweep: SweepResult, curves_of: Callable[[Collection[int]], dict[int, list[Scores]]]
) -> dict[str, bytes]:
    from bp_pipelines.reporting import pictures

    table, keys = explanation.ranking_table(sweep), sweep.ranked_keys()
    write_delimited(iter([table]), text := io.BytesIO())
    files = {"ranking.csv": text.getvalue()}
    names = {trial.trial: trial_name(trial.trial, {key: trial.varied[key] for key in keys}) for trial in sweep.trials}
    for number, ranking in enumerate(sweep.rankings[:_MOST_RANKINGS], 1):
        if not ranking.places:
            continue
        folder, metric = f"validation set {number}/" if len(sweep.rankings) > 1 else "", ranking.metric
        curves = curves_of({place.trial for place in ranking.places[:_MOST_CURVES]})
        if shown := [place.trial for place in ranking.places if place.trial in curves]:
            drawn = metric if metric in curves[shown[0]][0] else "valid_loss"  # some scores are taken only at the end
            lines = {names[trial]: [scores[drawn] for scores in curves[trial] if drawn in scores] for trial in shown}
            files[f"{folder}curves.png"] = pictures.overlaid_curves(lines, drawn)
        ranked = table[(table["validation_set"] == number).fillna(False)]
        if varied := [key for key in keys if ranked[key].nunique() > 1]:
            shares = explanation.importances(ranked, varied)
            files[f"{folder}importances.json"] = document({"importances": shares})
            files |= {f"{folder}importances.png": pictures.importances(shares)} if shares else {}
            files[f"{folder}params.png"] = pictures.params_against_score(ranked, varied, metric)
    return files
