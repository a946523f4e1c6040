"""What trials are ranked by."""

from bp_pipelines.errors import InputError


def choose_metric(asked: str, data_name: str, *, has_classes: bool, has_valid_rows: bool, losses_compare: bool) -> str:
    """`losses_compare` says whether all the trials' losses are on one scale."""
    fitting = ["valid_accuracy", "valid_auc"] if has_classes else ["valid_rmse", "valid_mae", "valid_r2"]
    if not has_valid_rows:
        if asked != "auto":
            raise InputError(f"sweep.metric={asked} needs validation rows, and {data_name} has none")
        return "train_loss"
    if asked == "auto":
        return "valid_loss" if losses_compare else fitting[0]
    if asked not in ("valid_loss", *fitting):
        raise InputError(f"sweep.metric={asked} does not fit {data_name}: use valid_loss, {', '.join(fitting)}")
    return asked
