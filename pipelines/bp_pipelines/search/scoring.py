"""What trials are ranked by, and which way is better."""

from bp_pipelines.errors import InputError
from bp_pipelines.jobs.planning import Trial

_HIGHER_IS_BETTER = ("valid_accuracy", "valid_auc", "valid_r2")


def cost(metric: str, score: float) -> float:
    return -score if metric in _HIGHER_IS_BETTER else score


def loss_scale(trial: Trial) -> tuple[object, ...]:
    """Losses can be compared only where all this is the same."""
    network, data = trial.plan.network, trial.data
    return network.loss, network.output, network.widths[-1], tuple(data.encoder.target.scale)


def metric_for(trial: Trial, asked: str, losses_compare: bool) -> str:
    fitting = ["valid_accuracy", "valid_auc"] if trial.data.source.labels else ["valid_rmse", "valid_mae", "valid_r2"]
    if not trial.data.count("valid"):
        if asked != "auto":
            raise InputError(f"sweep.metric={asked} needs validation rows, and {trial.data.name} has none")
        return "train_loss"
    if asked == "auto":
        return "valid_loss" if losses_compare else fitting[0]
    if asked not in ("valid_loss", *fitting):
        raise InputError(f"sweep.metric={asked} does not fit {trial.data.name}: use valid_loss, {', '.join(fitting)}")
    return asked
