"""Pictures of how a model did on some labelled rows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bp.arrays import HostArray
from bp_pipelines.assessment.importance import Importances
from bp_pipelines.assessment.scoring import Outcomes
from bp_pipelines.reporting.figures import panels, picture

_MOST_CLASSES, _MOST_CURVES, _MOST_TARGETS, _MOST_COLUMNS = 30, 10, 9, 25
_MOST_POINTS, _CALIBRATION_BINS = 5000, 10


@picture
def confusion(outcomes: Outcomes, rows: str) -> Figure:
    """Of the commonest classes, if there are very many. Weights are scaled to average 1."""
    actual, predicted, labels = outcomes.actual, outcomes.predicted, outcomes.target.labels
    weights = np.ones(len(actual)) if outcomes.weights is None else outcomes.weights / outcomes.weights.mean()
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(labels)), kind="stable")[:_MOST_CLASSES])
    counts = np.array(
        [np.bincount(predicted[actual == label], weights[actual == label], len(labels))[shown] for label in shown]
    )
    names, side = [labels[label][:18] for label in shown], max(2.5, 0.36 * len(shown))
    margin = 0.55 + 0.075 * max(map(len, names))
    figure, (axes,) = panels(1, side, side, margin, margin)
    shares = counts / np.maximum(1e-300, counts.sum(axis=1, keepdims=True))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="actual", title=f"Confusion matrix\n{rows}")
    return figure


def _classes_shown(outcomes: Outcomes) -> dict[str, int]:
    """The positive class, or else the commonest. A class needs rows both in and out of it."""
    labels, positive = outcomes.target.labels, outcomes.decision.positive
    counts = np.bincount(outcomes.actual, minlength=len(labels))
    wanted = np.argsort(-counts, kind="stable")[:_MOST_CURVES].tolist() if positive is None else [positive]
    return {labels[label][:24]: label for label in sorted(wanted) if 0 < counts[label] < len(outcomes.actual)}


def _for_each_class(title: str, x: str, y: str, curves: dict[str, tuple[HostArray, HostArray]]) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1, 3.6, 3.6, right=0.9 + 0.075 * max(20, *map(len, curves)))
    for xs, ys in curves.values():
        step = len(xs) // _MOST_POINTS + 1
        axes.plot([*xs[::step], xs[-1]], [*ys[::step], ys[-1]], marker="." if len(xs) <= _CALIBRATION_BINS else "")
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _with_legend(figure: Figure, axes: Axes, names: list[str]) -> Figure:
    """Names are given to the legend itself, which would leave out a line's label that starts with `_`."""
    axes.legend(axes.lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _mark_decision(axes: Axes, outcomes: Outcomes, x: str, y: str) -> list[str]:
    if (positive := outcomes.decision.positive) is None:
        return []
    found, threshold = outcomes.thresholds(positive), outcomes.decision.threshold
    threshold = 0.5 if threshold is None else threshold
    if not (taken := np.count_nonzero(found.values >= threshold)):
        return []
    axes.plot(getattr(found, x)[taken - 1], getattr(found, y)[taken - 1], "o", color="C3")
    return [f"threshold {threshold:.3g}"]


@picture
def roc(outcomes: Outcomes, rows: str) -> Figure:
    found = {name: outcomes.thresholds(label) for name, label in _classes_shown(outcomes).items()}
    curves = {name: (np.r_[0, each.false_alarm_rate], np.r_[0, each.recall]) for name, each in found.items()}
    figure, axes = _for_each_class(f"ROC curve, {rows}", "false positive rate", "recall (true positive rate)", curves)
    marks = _mark_decision(axes, outcomes, "false_alarm_rate", "recall")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    return _with_legend(figure, axes, [*curves, *marks, "chance"])


@picture
def precision_and_recall(outcomes: Outcomes, rows: str) -> Figure:
    found = {name: outcomes.thresholds(label) for name, label in _classes_shown(outcomes).items()}
    curves = {name: (each.recall, each.precision) for name, each in found.items()}
    figure, axes = _for_each_class(f"Precision and recall, {rows}", "recall", "precision", curves)
    return _with_legend(figure, axes, [*curves, *_mark_decision(axes, outcomes, "recall", "precision")])


@picture
def calibration(outcomes: Outcomes, rows: str) -> Figure:
    """Rows are put into bins of equal size by their probability."""

    def curve(label: int) -> tuple[HostArray, HostArray]:
        said, weights = outcomes.answers[:, label], outcomes.weights
        bins = np.array_split(np.argsort(said, kind="stable"), min(_CALIBRATION_BINS, len(said) // 10 + 1))
        means = [
            [np.average(values[each], weights=None if weights is None else weights[each]) for each in bins]
            for values in (said, outcomes.actual == label)
        ]
        return np.array(means[0]), np.array(means[1])

    curves = {name: curve(label) for name, label in _classes_shown(outcomes).items()}
    figure, axes = _for_each_class(f"Calibration, {rows}", "predicted probability", "share that are the class", curves)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    return _with_legend(figure, axes, [*curves, "perfect"])


def _for_each_target(outcomes: Outcomes, title: str) -> tuple[Figure, list[tuple[Axes, str, HostArray, HostArray]]]:
    """Each target's panel, its name, and a sample of its actual and predicted values."""
    count, step = min(outcomes.actual.shape[1], _MOST_TARGETS), len(outcomes.actual) // _MOST_POINTS + 1
    name = outcomes.target.name
    names = outcomes.target.several or ([f"{name}[{at}]" for at in range(count)] if count > 1 else [name])
    figure, each_axes = panels(count, 4, 4, left=0.9)
    each_axes[0].set_title(title)
    columns = outcomes.actual[::step].T, outcomes.predicted[::step].T
    return figure, list(zip(each_axes, (name[:40] for name in names), *columns, strict=False))


@picture
def predicted_against_actual(outcomes: Outcomes, rows: str) -> Figure:
    figure, targets = _for_each_target(outcomes, f"Predictions, {rows}")
    for axes, name, actual, predicted in targets:
        axes.plot(actual, predicted, ".", alpha=0.35, markersize=4)
        axes.axline((float(actual.mean()),) * 2, slope=1, color="grey", linestyle=":")
        axes.set(xlabel=f"actual {name}", ylabel=f"predicted {name}")
    return figure


@picture
def residuals(outcomes: Outcomes, rows: str) -> Figure:
    figure, targets = _for_each_target(outcomes, f"Residuals, {rows}")
    for axes, name, actual, predicted in targets:
        axes.plot(predicted, actual - predicted, ".", alpha=0.35, markersize=4)
        axes.axhline(0, color="grey", linestyle=":")
        axes.set(xlabel=f"predicted {name}", ylabel="actual minus predicted")
    return figure


@picture
def column_importances(found: Importances, rows: str) -> Figure:
    shown = found.columns[:_MOST_COLUMNS][::-1]
    names = [each.name[:40] for each in shown]
    figure, (axes,) = panels(1, 4.5, 0.3 + 0.25 * len(shown), left=0.35 + 0.075 * max(map(len, names)), right=0.4)
    axes.barh(range(len(shown)), [each.importance for each in shown], xerr=[each.spread for each in shown])
    axes.set_yticks(range(len(shown)), names)
    axes.set(
        title=f"Columns that matter, {rows}",
        xlabel=f"rise in {found.score} when the column is shuffled",
        ylabel="column",
    )
    return figure


def of_outcomes(outcomes: Outcomes, rows: str) -> dict[str, bytes]:
    """By their files' names. `rows` says which they are."""
    if not outcomes.target.labels:
        return {f"{draw.__name__}.png": draw(outcomes, rows) for draw in (predicted_against_actual, residuals)}
    rows += "" if outcomes.weights is None else ", weighted"
    curves = {"roc": roc, "precision_recall": precision_and_recall, "calibration": calibration}
    drawn = {f"{name}.png": draw(outcomes, rows) for name, draw in curves.items() if _classes_shown(outcomes)}
    return {"confusion_matrix.png": confusion(outcomes, rows)} | drawn
