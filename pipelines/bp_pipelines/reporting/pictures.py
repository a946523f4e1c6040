"""The pictures that go to MLflow, as PNG bytes."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from bp.arrays import HostArray
from bp.training import Scores

P = ParamSpec("P")
# Labels and column names are users' text, in which `$` is only a character.
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_MOST_CLASSES = 30
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _picture(draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def png(*arguments: P.args, **options: P.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            FigureCanvasAgg(draw(*arguments, **options)).print_png(
                file := io.BytesIO(), pil_kwargs={"compress_level": 2}
            )
        return file.getvalue()

    return png


def _panels(
    count: int, width: float, height: float, left: float = 0.7, below: float = 0.55, right: float = 0.15
) -> tuple[Figure, list[Axes]]:
    """Sizes are in inches. Margins are fixed, since Matplotlib's own layouts draw everything twice."""
    columns = min(count, 3)
    rows = -(-count // columns)
    size = columns * (left + width) + right, rows * (below + height) + 0.3
    figure = Figure(size, dpi=110)
    corners = [
        (place % columns * (left + width) + left, (rows - 1 - place // columns) * (below + height) + below)
        for place in range(count)
    ]
    return figure, [figure.add_axes((x / size[0], y / size[1], width / size[0], height / size[1])) for x, y in corners]


def _by_epoch(axes: Axes) -> None:
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))


@_picture
def convergence(curve: list[Scores], kept_epoch: int) -> Figure:
    groups = [[name for name in curve[0] if name.endswith("_loss")]]
    groups += [[name] for name in ("valid_accuracy", "valid_rmse") if name in curve[0]]
    figure, panels = _panels(len(groups), 4, 3)
    for axes, names in zip(panels, groups, strict=True):
        for name in names:
            axes.plot(
                range(1, len(curve) + 1), [each[name] for each in curve], label=name, marker="." * (len(curve) < 10)
            )
        axes.axvline(kept_epoch, color="grey", linestyle=":", label="weights kept")
        axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
        _by_epoch(axes)
    return figure


@_picture
def confusion(actual: HostArray, predicted: HostArray, labels: list[str], title: str) -> Figure:
    """Of the commonest classes, if there are very many."""
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(labels)), kind="stable")[:_MOST_CLASSES])
    counts = np.array([np.bincount(predicted[actual == label], minlength=len(labels))[shown] for label in shown])
    names, side = [labels[label][:18] for label in shown], max(2.5, 0.36 * len(shown))
    margin = 0.55 + 0.075 * max(map(len, names))
    figure, (axes,) = _panels(1, side, side, margin, margin)
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    for row, column in np.argwhere(counts):
        axes.text(
            column, row, counts[row, column], ha="center", va="center", color="w" if shares[row, column] > 0.5 else "k"
        )
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="actual", title=title)
    return figure


@_picture
def predicted_against_actual(actual: HostArray, predicted: HostArray, target: str, title: str) -> Figure:
    figure, (axes,) = _panels(1, 4, 4, left=0.9)
    step = actual.size // 5000 + 1
    axes.plot(actual.ravel()[::step], predicted.ravel()[::step], ".", alpha=0.35, markersize=4)
    axes.axline((float(actual.mean()),) * 2, slope=1, color="grey", linestyle=":")
    axes.set(xlabel=f"actual {target}", ylabel="predicted", title=title)
    return figure


@_picture
def overlaid_curves(curves: dict[str, list[float]], metric: str) -> Figure:
    """Best first. The first few are named, and the rest are grey."""
    figure, (axes,) = _panels(1, 5.5, 4, right=0.3 + 0.062 * max(map(len, list(curves)[:8])))
    for rank, (name, values) in enumerate(curves.items()):
        style = (
            {"label": name, "linewidth": 1.2 + 1.3 * (rank == 0)} if rank < 8 else {"color": "0.8", "linewidth": 0.7}
        )
        axes.plot(range(1, len(values) + 1), values, marker="." * (len(values) < 3), zorder=200 - rank, **style)  # type: ignore[arg-type]
    if metric.endswith("loss") and min(map(min, curves.values())) > 0:
        _logarithmic(axes, "y")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7.5)
    axes.set_ylabel(metric)
    _by_epoch(axes)
    return figure


def _logarithmic(axes: Axes, which: str) -> None:
    """Only where it spans more than a decade. Matplotlib's own labels would need `$`."""
    low, high = getattr(axes.dataLim, f"interval{which}")
    if low > 0 and high > 9 * low:
        getattr(axes, f"set_{which}scale")("log")
        axis = getattr(axes, f"{which}axis")
        axis.set_major_formatter(_PLAIN)
        axis.set_minor_formatter(NullFormatter())


@_picture
def params_against_score(ranked: pd.DataFrame, keys: list[str], metric: str) -> Figure:
    figure, panels = _panels(len(keys), 2.9, 2.4, below=0.8)
    pruned = (ranked["status"] == "pruned").to_numpy()
    for axes, key in zip(panels, keys, strict=True):
        x, y = ranked[key], ranked["score"].to_numpy()
        if x.dtype.kind not in "if":
            x, names = pd.factorize(x.astype(str), sort=True)
            axes.set_xticks(range(len(names)), [name[-16:] for name in names], rotation=20 * (len(names) > 3))
        x = np.asarray(x)
        if pruned.any():
            axes.plot(x[pruned], y[pruned], "o", markerfacecolor="none", color="0.6", markersize=4, label="pruned")
        axes.plot(x[~pruned], y[~pruned], "o", markersize=4, label="finished")
        axes.plot(x[:1], y[:1], "*", color="C3", markersize=12, label="best")
        axes.set(xlabel=key, ylabel=metric)
        _logarithmic(axes, "y")
        if np.median(x) < x.min() + 0.3 * np.ptp(x):  # crowded at the low end, as a log interval is
            _logarithmic(axes, "x")
    panels[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    return figure


@_picture
def importances(shares: dict[str, float]) -> Figure:
    figure, (axes,) = _panels(1, 4, 0.2 + 0.35 * len(shares), left=0.3 + 0.075 * max(map(len, shares)))
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    axes.set(xlim=(0, 1), xlabel="share of the variance in rank that the key explains alone")
    return figure
