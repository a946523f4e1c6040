"""A report's pictures. Their settings come best first, and have the same colours in both."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from bp.objectives import Scores
from bp_pipelines.assessment.paired import Difference
from bp_pipelines.reporting.figures import by_epoch, drawing, logarithmic, panels

_LONGEST_NAME = 48
COLOURED = 8  # settings


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


@drawing
def differences(names: Sequence[str], by_metric: Mapping[str, Sequence[Difference | None]]) -> Figure:
    names = list(map(_short, names))
    margin, count = 0.3 + 0.072 * max(map(len, names)), len(by_metric)
    figure, each_axes = panels(
        count, 7 / (count + 0.4), 0.3 + 0.26 * len(names), left=0.35, first_left=margin, above=0.1
    )
    for axes, (metric, found) in zip(each_axes, by_metric.items(), strict=True):
        axes.axvline(0, color="0.6", linewidth=0.8)
        for place, each in enumerate(found):
            colour = f"C{place}" if place < COLOURED else "0.4"
            if each:
                axes.plot(np.array([each.low, each.high], float), [place, place], color=colour)
                axes.plot(each.difference, place, "o", color=colour, markersize=5)
        axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"{metric}, less the best setting's")
        axes.set_yticks(range(len(names)), names if axes is each_axes[0] else [])
        axes.locator_params("x", nbins=5)
    return figure


@drawing
def curves(repeats: Sequence[tuple[str, Sequence[Sequence[Scores]]]], metrics: Sequence[str]) -> Figure:
    """Each setting has its name, and a curve for each repeat. Its line ends where the shortest of those does."""
    figure, each_axes = panels(len(metrics), 3.3, 2.8, above=0.1)
    for axes, metric in zip(each_axes, metrics, strict=True):
        for place, (name, own) in enumerate(repeats):
            epochs = min(map(len, own))
            values = np.array([[each.get(metric, np.nan) for each in curve[:epochs]] for curve in own])
            x, mean, style = np.arange(1, epochs + 1), values.mean(axis=0), {"color": f"C{place}", "zorder": 20 - place}
            label = textwrap.fill(f"{place + 1}. {name}", 36, max_lines=3)
            axes.plot(x, mean, label=label, linewidth=1.2, marker="." if epochs < 3 else "", **style)  # type: ignore[arg-type]
            if len(own) > 1:
                spread = values.std(axis=0, ddof=1)
                axes.fill_between(x, mean - spread, mean + spread, alpha=0.18, linewidth=0, **style)  # type: ignore[arg-type]
        axes.set_ylabel(metric)
        by_epoch(axes)
        if metric.endswith("loss"):
            logarithmic(axes, "y")
    each_axes[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    return figure
