"""From format 3 to 4, which added thresholds, several targets, an inner split and a lag."""

from bp_pipelines.storage import Json
from bp_pipelines.upgrades.parts import CONFIGS, DEFAULTS, add, fill

_REGULARISATION = {"columns_for_full_l1": 1, "most_l1_with_class_weights": 0.0}
_DEFAULTS = {
    **dict.fromkeys(["inner_fraction", "fewest_rows_for_inner_split", "fewest_days_for_month"], 0),
    **dict.fromkeys(["weighs_valid_classes", "counts_mistakes"], False),
    **dict.fromkeys(["outlier_gap", "fewest_bins_with_class_weights"]),
    **dict.fromkeys(["strong", "mild"], _REGULARISATION),
}


def upgrade(kind: str, document: Json) -> Json:
    add(document, CONFIGS, {"data": {"positive": None}, "model": {"threshold": None, "init_from": None}})
    add(document, DEFAULTS, _DEFAULTS)
    add(document, ("spec",), {"lag": {"least": 0, "share": 0.0, "to_first_rung": False}})
    return fill(document, {"decision": {}, "residuals": {}}) if kind == "model" else document
