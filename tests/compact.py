"""Made-up tables in compact form, what they stand for, and plans to train on them."""

import numpy as np

import bp
from bp import randomness
from bp.objectives import Objective
from bp.tables import CompactRows, Expansion
from bp.targets import Target


def table(rows, plain, bins, levels, seed=0):
    """Inputs of the three kinds are interleaved. Some positions are at an edge, and some codes are of no level."""
    sizes = [*bins, *levels]
    ends = np.cumsum([size + (number < plain) for number, size in enumerate(sizes)], dtype=int).tolist()
    inputs = [range(end - size, end) for end, size in zip(ends, sizes, strict=True)]
    centres = np.zeros(plain + sum(sizes))
    for ramps in inputs[: len(bins)]:
        centres[ramps] = np.sort(randomness.uniform(0, "centres", len(ramps)))[::-1]
    draws = randomness.uniform(seed, "cells", rows * (plain + len(sizes))).reshape(rows, -1)
    values, positions, codes = np.split(draws, [plain, plain + len(bins)], axis=1)
    cells = [values * 4 - 2, np.clip(positions * 1.2 - 0.1, 0, 1) * bins, np.floor(codes * np.add(levels, 1))]
    return CompactRows(np.hstack(cells), Expansion(tuple(inputs[: len(bins)]), tuple(inputs[len(bins) :]), centres))


def expanded(x):
    """Written from the definition, apart from bp's own code."""
    if not isinstance(x, CompactRows):
        return x
    about, cells = x.expansion, x.cells.astype(float)
    matrix, plain = np.zeros((len(x), about.width)), len(about.plain)
    matrix[:, about.plain] = cells[:, :plain]
    for cell, inputs in enumerate((*about.ramps, *about.levels), plain):
        for place, number in enumerate(inputs):
            is_ramp = inputs in about.ramps
            matrix[:, number] = np.clip(cells[:, cell] - place, 0, 1) if is_ramp else cells[:, cell] == place
    return matrix - about.centres


def plan(widths, activation="relu", dropout=0.0, loss="auto", output="auto", norm=None, residual=False, **settings):
    """For as many classes as it has outputs."""
    objective = Objective.of(Target.classes(widths[-1]), loss, output, widths[-1])
    return bp.Plan(bp.Network.of(widths, activation, dropout, norm, residual), objective, **settings)
