"""From format 2 to 3, which added folds, row weights, lookups and ensembles."""

from bp_pipelines.storage import Json
from bp_pipelines.upgrades.parts import CONFIGS, DEFAULTS, add

_KEYS = {
    "data": {"folds": "auto", "lookup": "auto", "weight": None},
    "optimizer": {"l1": "auto"},
    "train": {"updates": "auto"},
}
_REGULARISATION = {"lr": 0.003, "l1": 0.0, "beta2": 0.999}
_DEFAULTS = {
    **dict.fromkeys(["table_updates", "folds"], 1),
    **dict.fromkeys(["most_epochs", "patience", "scale_of_alike_arrays", "fewest_looked_up"]),
    **dict.fromkeys(["most_rows_for_folds", "ensemble_candidates", "ensemble_picks", "ensemble_trials"], 0),
    **dict.fromkeys(["strong", "mild"], _REGULARISATION),
    "recurrence": 10,
    "ramps_for_any_table": 2048,
}


def upgrade(kind: str, document: Json) -> Json:
    add(document, CONFIGS, _KEYS)
    add(document, DEFAULTS, _DEFAULTS)
    add(document, ("spec",), {"spares_first_setting": False})
    return document
