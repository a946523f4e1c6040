"""What trials are ranked by."""

from dataclasses import dataclass

from bp.objectives import Objective
from bp_pipelines.errors import InputError


@dataclass(frozen=True)
class Likeness:
    """What all of a job's trials have in common."""

    loss: bool = True  # their losses are on one scale, and lower is better on it
    class_weights: bool = True


def choose_metric(asked: str, data_name: str, likeness: Likeness, objective: Objective, has_valid_rows: bool) -> str:
    fitting = [f"valid_{name}" for name in objective.ranking_scores]
    if not has_valid_rows:
        if asked != "auto":
            raise InputError(f"sweep.metric={asked} needs validation rows, and {data_name} has none")
        return "train_loss"
    if asked == "auto" and not likeness.class_weights:  # plain accuracy would always choose to have none
        return "valid_balanced_accuracy"
    if asked == "auto":
        return "valid_loss" if likeness.loss else fitting[0]
    if asked not in ("valid_loss", *fitting):
        raise InputError(f"sweep.metric={asked} does not fit {data_name}: use valid_loss, {', '.join(fitting)}")
    return asked
