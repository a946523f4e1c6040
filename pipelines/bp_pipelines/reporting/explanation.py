"""Why the winner won: the ranking as a table, and how much each swept key mattered."""

import numpy as np
import pandas as pd

from bp_pipelines.config.overrides import as_text
from bp_pipelines.records.results import SweepResult

_BINS = 4


def ranking_table(sweep: SweepResult) -> pd.DataFrame:
    """A row for each ranked setting, with the means of its repeats. Then one for each trial that diverged or failed."""
    keys, rows = sweep.ranked_keys(), []
    ranked = []
    for number, ranking in enumerate(sweep.rankings, 1):
        for rank, (place, setting) in enumerate(zip(ranking.places, sweep.settings(ranking), strict=True), 1):
            among = {"validation_set": number, "rank": rank, "metric": ranking.metric}
            ranked.append((setting, among | {"score": place.score, "spread": place.spread, "repeats": ranking.repeats}))
    for trial, standing in [*ranked, *((trial, {}) for trial in sweep.trials if not trial.status.has_weights)]:
        values = {key: value if type(value := trial.varied[key]) in (int, float) else as_text(value) for key in keys}
        facts = {"trial": trial.trial, "status": trial.status, "epochs": trial.epochs}
        valid = {name: value for name, value in trial.metrics.items() if name.startswith("valid_")}
        rows.append(standing | facts | values | valid | {"weights_sha256": trial.weights_sha256})
    table = pd.DataFrame(rows)
    return table.astype({name: "Int64" for name in ("validation_set", "rank", "repeats") if name in table})


def importances(ranked: pd.DataFrame, keys: list[str]) -> dict[str, float]:
    """The share of the variance in rank that each key explains alone, less what chance would (epsilon squared).

    Ranks, unlike scores, mean the same for pruned trials and are not ruled by one bad trial. A key whose share
    cannot be estimated is left out.
    """
    ranks, shares = ranked["rank"].astype(float), {}
    for key in keys:
        values = ranked[key]
        if values.dtype.kind in "if" and values.nunique() > _BINS:
            values = np.ceil(values.rank(pct=True) * _BINS)
        groups, count = values.nunique(), len(ranks)
        if count > groups > 1:  # else every trial has a value of its own, and nothing is left to tell chance by
            left_over = ((ranks - ranks.groupby(values.astype(str)).transform("mean")) ** 2).sum()
            shares[key] = max(0.0, float(1 - left_over / (count - groups) / ranks.var()))
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
