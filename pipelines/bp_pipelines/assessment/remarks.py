"""What a person should be told of a result in words, since a table of scores would let it pass."""

import re
from collections.abc import Iterator
from itertools import pairwise

from bp.losses import FOR_NUMBERS, LOSSES
from bp.objectives import Classification, Objective, Regression, Scores, cost
from bp_pipelines.records.results import RunResult, SweepResult

RARE = 0.25  # a class with a smaller share of the rows
_CLEARLY_WORSE = 1.05


def _kind(scores: Scores) -> type[Objective]:
    return (
        Classification if any(re.fullmatch("(train_|valid_|test_)?accuracy", name) for name in scores) else Regression
    )


def has_baselines_loss(run: RunResult, own: Scores) -> bool:
    """A loss of another kind cannot be compared with theirs."""
    return bool(run.params.get("model.loss") in (_kind(own).usual_loss, *FOR_NUMBERS))


def _score_beside_baselines(own: Scores, run: RunResult, prefix: str) -> str:
    """A regression's is in the target's own units, unless it learnt logarithms or several targets."""
    params = run.params
    if f"formulas.{params.get('model.loss')}" in params:
        return str(params["model.loss"])
    is_in_one_unit = params.get("data.scale_target") != "log" and not isinstance(params.get("data.target"), list)
    if has_baselines_loss(run, own) and f"{prefix}loss" in own and (_kind(own) is Classification or not is_in_one_unit):
        return "loss"
    loss = LOSSES.get((params.get("model.loss", ""), params.get("model.output", "")))
    return loss.nearest_score if loss and _kind(own) is Regression else _kind(own).ranking_scores[0]


def baseline_that_wins(own: Scores, baselines: dict[str, Scores], run: RunResult, prefix: str = "") -> Iterator[str]:
    """`own` are the scores of the run, or of an ensemble that it leads, on the same rows as the baselines'."""
    score = _score_beside_baselines(own, run, prefix)
    name = prefix + score
    theirs = {model: scores[name] for model, scores in baselines.items() if name in scores}
    best = min(theirs, key=lambda model: cost(score, theirs[model]), default=None)
    if best is None or name not in own or cost(score, theirs[best]) >= cost(score, own[name]):
        return
    digits = next((each for each in range(3, 9) if f"{theirs[best]:.{each}g}" != f"{own[name]:.{each}g}"), 9)
    linear_model = "A linear model" if run.params.get("model.loss") in FOR_NUMBERS else _kind(own).linear_model
    who = "A constant" if best == "constant" else linear_model
    advice = "The columns may say little about the target" if best == "constant" else "A linear model may be enough"
    if best == "linear" and run.params.get("data.split_by_time") and run.params.get("data.scale") == "quantile":
        advice += ", or bp sweep may follow a trend further"
    said = f"{who} beats this model: its {name.replace('_', ' ')} is {theirs[best]:.{digits}g}, "
    said += f"and the model's is {own[name]:.{digits}g}."
    yield said if run.diagnosis else f"{said} {advice}."  # a network that is in trouble says nothing of the data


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


def about_the_ensemble(sweep: SweepResult) -> Iterator[str]:
    """The winner's score is the best of many, so a small lead says nothing."""
    if not sweep.best or not sweep.rankings or cost(name := sweep.rankings[0].metric, 1) < 0:
        return
    if (ours := sweep.metrics.get(name, 0)) > _CLEARLY_WORSE * (winners := sweep.best.metrics.get(name, 0)) > 0:
        yield (
            f"The ensemble's {name} is {ours / winners - 1:.0%} above the winner's, so there may be too few rows to "
            "pick one well. To predict with the winner alone, give its run in place of the sweep."
        )


def remarks(result: RunResult | SweepResult) -> list[str]:
    """A sweep's are about its model."""
    run = result.best if isinstance(result, SweepResult) else result
    if run is None:
        return []
    own, said = result.metrics, list(run.diagnosis.values())
    if not run.metrics:
        return said
    used = repr([run.params.get(key) for key in ("model.activation", "optimizer.schedule")])
    for name in (key.removeprefix("formulas.") for key in run.params if key.startswith("formulas.")):
        if repr(name) not in used and not any(each.partition("_")[2] == name for each in own):
            said.append(f"The score {name} is left out, since its formula is not finite for some prediction.")
    hidden = run.params.get("model.hidden", [])
    if run.params.get("model.residual") and all(below != above for below, above in pairwise(hidden)):
        said.append("model.residual had no effect, since no hidden layer is as wide as the hidden layer before it.")
    prefix = next((each for each in ("test_", "valid_") if any(name.startswith(each) for name in own)), "train_")
    if (target := run.params.get("train.target_loss")) is not None and run.stopped_by not in (None, "target_loss"):
        said.append(f"It did not converge: training ended before it reached train.target_loss={target:g}.")
    said += about_unseen_ids(own, run, prefix)
    if run.refitted:
        scores = "valid scores are" if run.params.get("data.test_path") else "scores are"
        said.append(
            f"The model was then refitted on all the rows, the held-out ones too. The {scores} from before that."
        )
    said += about_the_ensemble(result) if isinstance(result, SweepResult) else ()
    said += baseline_that_wins(own, run.baselines, run, prefix)
    return [*said, *about_the_threshold(own, result.threshold, run, prefix)]
