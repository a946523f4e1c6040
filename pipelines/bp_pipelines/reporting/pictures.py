"""Pictures of training and of sweeps."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from bp.objectives import Scores
from bp.readings import Readings
from bp_pipelines.reporting.figures import by_epoch, heading, logarithmic, panels, picture


@picture
def convergence(curve: list[Scores], kept_epoch: int) -> Figure:
    groups = [[name for name in curve[0] if name.endswith("_loss")]]
    groups += [[name] for name in ("valid_accuracy", "valid_rmse") if name in curve[0]]
    figure, each_axes = panels(len(groups), 4, 3)
    marker = "." if len(curve) < 10 else ""
    for axes, names in zip(each_axes, groups, strict=True):
        for name in names:
            axes.plot(range(1, len(curve) + 1), [each[name] for each in curve], label=name, marker=marker)
        axes.axvline(kept_epoch, color="grey", linestyle=":", label="weights kept")
        axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
        axes.set_ylabel(names[0].partition("_")[2])
        by_epoch(axes)
    heading(figure, "Convergence")
    return figure


@picture
def layers(readings: Readings) -> Figure:
    """Colours run from the first layer to the last. Of many layers, only some are named."""
    labels = {"gradient_norm": "gradient norm", "idle_units": "share of the units that are idle"}
    kinds = [kind for kind in labels if f"{kind}/1" in readings]
    figure, each_axes = panels(len(kinds), 4, 3, left=0.85)
    names = [name.partition("/")[2] for name in readings if name.startswith("gradient_norm/")]
    colours, every = colormaps["viridis"](np.linspace(0, 0.9, len(names))), len(names) // 10 + 1
    for axes, kind in zip(each_axes, kinds, strict=True):
        for number, (name, colour) in enumerate(zip(names, colours, strict=True)):
            if values := readings.get(f"{kind}/{name}"):
                values = (
                    [each or np.nan for each in values] if kind == "gradient_norm" else values
                )  # 0 has no logarithm
                label = f"layer {name}" if (len(names) - 1 - number) % every == 0 or not number else None
                axes.plot(readings["epoch"], values, color=colour, label=label, marker="." if len(values) < 10 else "")
        axes.set_ylabel(labels[kind])
        by_epoch(axes)
    logarithmic(each_axes[0], "y")
    if len(kinds) > 1:
        each_axes[1].set_ylim(-0.02, 1.02)
    each_axes[-1].legend(
        *each_axes[0].get_legend_handles_labels(), frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
    )
    heading(figure, "Each layer's gradient and idle units")
    return figure


@picture
def overlaid_curves(curves: dict[str, list[float]], metric: str) -> Figure:
    """Best first. The first few are named, and the rest are grey."""
    figure, (axes,) = panels(1, 5.5, 4.4, left=0.8, right=0.6)
    for rank, (name, values) in enumerate(curves.items()):
        named = {"label": textwrap.fill(name, 64, max_lines=3), "linewidth": 2.5 if rank == 0 else 1.2}
        style = named if rank < 8 else {"color": "0.8", "linewidth": 0.7}
        axes.plot(range(1, len(values) + 1), values, marker="." if len(values) < 3 else "", zorder=200 - rank, **style)  # type: ignore[arg-type]
    if metric.endswith("loss") and min(map(min, curves.values())) > 0:
        logarithmic(axes, "y")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7.5)
    axes.set(ylabel=metric, title="The trials' curves, with the best in colour")
    by_epoch(axes)
    return figure


@picture
def params_against_score(ranked: pd.DataFrame, keys: list[str], metric: str) -> Figure:
    figure, each_axes = panels(len(keys), 2.9, 2.4, below=0.8)
    pruned = (ranked["status"] == "pruned").to_numpy()
    for axes, key in zip(each_axes, keys, strict=True):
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
        logarithmic(axes, "y")
        if np.median(x) < x.min() + 0.3 * np.ptp(x):  # crowded at the low end, as a log interval is
            logarithmic(axes, "x")
    each_axes[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    heading(figure, "Scores by each swept key")
    return figure


@picture
def importances(shares: dict[str, float]) -> Figure:
    figure, (axes,) = panels(1, 4, 0.2 + 0.35 * len(shares), left=0.3 + 0.075 * max(map(len, shares)))
    axes.barh(list(shares)[::-1], list(shares.values())[::-1])
    axes.set(
        xlim=(0, 1),
        xlabel="share of the variance in rank that the key explains alone",
        ylabel="swept key",
        title="Keys that matter",
    )
    return figure
