"""What trials are ranked by."""

from collections.abc import Sequence
from dataclasses import dataclass

from bp.objectives import RANKING_METRICS, Objective
from bp_pipelines.errors import InputError, suggest


@dataclass(frozen=True)
class Likeness:
    """What all of a job's trials have in common."""

    loss: bool = True  # their losses are on one scale, and lower is better on it
    class_weights: bool = True


def choose_metric(
    asked: str, data_name: str, likeness: Likeness, objective: Objective, formulas: Sequence[str], has_valid_rows: bool
) -> str:
    """`formulas` are the names of the user's own metrics."""
    fitting, own = ([f"valid_{name}" for name in names] for names in (objective.ranking_scores, formulas))
    if asked not in (known := ["auto", *RANKING_METRICS, *own]):
        hint = f"did you mean valid_{asked}?" if f"valid_{asked}" in known else suggest(asked, known)
        raise InputError(f"sweep.metric={asked} is not valid: {hint}")
    if not has_valid_rows:
        if asked != "auto":
            raise InputError(f"sweep.metric={asked} needs validation rows, and {data_name} has none")
        return "train_loss"
    if asked == "auto" and not likeness.class_weights:  # plain accuracy would always choose to have none
        return "valid_balanced_accuracy"
    if asked == "auto":
        return "valid_loss" if likeness.loss else fitting[0]
    if asked not in ("valid_loss", *fitting, *own):
        raise InputError(f"sweep.metric={asked} does not fit {data_name}: use valid_loss, {', '.join(fitting)}")
    return asked
