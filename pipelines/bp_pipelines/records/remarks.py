"""What a person should be told of a result in words, since a table of scores would let it pass."""

from collections.abc import Iterator

from bp.training import Scores
from bp_pipelines.records.results import RunResult, SweepResult

RARE = 0.25  # a class with a smaller share of the rows


def has_baselines_loss(run: RunResult, own: Scores) -> bool:
    """A loss of another kind cannot be compared with theirs."""
    is_classes = any(name.endswith("accuracy") for name in own)
    return bool(run.params.get("model.loss") == ("cross_entropy" if is_classes else "squared"))


def baseline_that_wins(own: Scores, baselines: dict[str, Scores], run: RunResult, prefix: str = "") -> Iterator[str]:
    """`own` are the scores of the run, or of an ensemble that it leads, on the same rows as the baselines'."""
    is_classes, is_plain = f"{prefix}accuracy" in own, run.params.get("data.scale_target") != "log"
    has_one_target = not isinstance(run.params.get("data.target"), list)
    score = "accuracy" if is_classes else "mae" if run.params.get("model.loss") == "huber" else "rmse"
    if has_baselines_loss(run, own) and f"{prefix}loss" in own and (is_classes or not is_plain or not has_one_target):
        score = "loss"
    name, sign = prefix + score, -1 if score == "accuracy" else 1
    theirs = {model: scores[name] for model, scores in baselines.items() if name in scores}
    best = min(theirs, key=lambda model: sign * theirs[model], default=None)
    if best is None or name not in own or sign * theirs[best] >= sign * own[name]:
        return
    digits = next((each for each in range(3, 9) if f"{theirs[best]:.{each}g}" != f"{own[name]:.{each}g}"), 9)
    who = "A constant" if best == "constant" else "Logistic regression" if is_classes else "Least squares"
    advice = "The columns may say little about the target" if best == "constant" else "A linear model may be enough"
    if best == "linear" and run.params.get("data.split_by_time") and run.params.get("data.scale") == "quantile":
        advice = "To follow a trend beyond the training rows, try bp sweep, or data.scale=standard data.bins=0"
    yield (
        f"{who} beats this model: its {name.replace('_', ' ')} is {theirs[best]:.{digits}g}, "
        f"and the model's is {own[name]:.{digits}g}. {advice}."
    )


def about_the_threshold(own: Scores, threshold: float | None, run: RunResult, prefix: str = "") -> Iterator[str]:
    if run.positive is None or run.positive_share is None or f"{prefix}recall" not in own:
        return
    rows = {"train_": "those", "valid_": "such validation rows", "test_": "such test rows"}.get(prefix, "such rows")
    found = f"the model finds {own[f'{prefix}recall']:.0%} of {rows} (its recall)"
    if threshold is not None:
        yield f"A row is called {run.positive} from a probability of {threshold:.4g}, and so {found}."
    elif run.positive_share < RARE:
        yield (
            f"Only {run.positive_share:.1%} of the training rows are {run.positive}, and {found}.\nTo find more, "
            "set model.threshold to a probability below 0.5, or train with model.threshold=f1 or balanced_accuracy."
        )


def about_unseen_ids(own: Scores, run: RunResult, prefix: str) -> Iterator[str]:
    score = next((name for name in ("r2", "auc", "loss") if {prefix + name, f"unseen_{name}"} <= own.keys()), None)
    if column := score and run.repeated_id:
        how = "the later rows that have one" if run.params.get("data.split_by_time") else f"a split by {column}"
        yield (
            f"{column} repeats, so a row to predict may have a new {column} or a known one.\nFor new ones, the {score} "
            f"is {own[f'unseen_{score}']:.3g}, from {how}. On the {prefix[:-1]} rows, known ones included, it is "
            f"{own[prefix + score]:.3g}.\nTo train for new ones, add data.split_by_group={column}."
        )


def remarks(result: RunResult | SweepResult) -> list[str]:
    """A sweep's are about its model."""
    run = result.best if isinstance(result, SweepResult) else result
    if run is None or not run.metrics:
        return []
    own, said = result.metrics, []
    prefix = next((each for each in ("test_", "valid_") if any(name.startswith(each) for name in own)), "train_")
    if (target := run.params.get("train.target_loss")) is not None and run.stopped_by not in (None, "target_loss"):
        said.append(f"It did not converge: training ended before it reached train.target_loss={target:g}.")
    said += about_unseen_ids(own, run, prefix)
    if run.refitted:
        scores = "valid scores are" if run.params.get("data.test_path") else "scores are"
        said.append(
            f"The model was then refitted on all the rows, the held-out ones too. The {scores} from before that."
        )
    said += baseline_that_wins(own, run.baselines, run, prefix)
    return [*said, *about_the_threshold(own, result.threshold, run, prefix)]
