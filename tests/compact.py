"""Made-up tables in compact form, what they stand for, and plans to train on them."""

from itertools import accumulate, pairwise, starmap

import numpy as np

import bp
from bp import randomness
from bp.columns import InputColumns
from bp.objectives import Objective
from bp.tables import Bags, CompactRows, Expansion
from bp.targets import Target


def table(rows, plain, bins, levels, bags=(), seed=0):
    """Inputs of the three kinds are interleaved. Some positions are at an edge, and some codes are of no level."""
    sizes = [*bins, *levels]
    ends = np.cumsum([size + (number < plain) for number, size in enumerate(sizes)], dtype=int).tolist()
    inputs = [range(end - size, end) for end, size in zip(ends, sizes, strict=True)]
    centres = np.zeros(plain + sum(sizes))
    for ramps in inputs[: len(bins)]:
        centres[ramps] = np.sort(randomness.uniform(0, "centres", len(ramps)))[::-1]
    draws = randomness.uniform(seed, "cells", rows * (plain + len(sizes))).reshape(rows, plain + len(sizes))
    values, positions, codes = np.split(draws, [plain, plain + len(bins)], axis=1)
    cells = [values * 4 - 2, np.clip(positions * 1.2 - 0.1, 0, 1) * bins, np.floor(codes * np.add(levels, 1))]
    in_bags = tuple(starmap(range, pairwise(accumulate(bags, initial=len(centres)))))
    expansion = Expansion(
        tuple(inputs[: len(bins)]), tuple(inputs[len(bins) :]), np.pad(centres, (0, sum(bags))), in_bags
    )
    # Later words are rarer, and some rows have none.
    chances = (
        randomness.uniform(seed, "words", rows * sum(bags)).reshape(rows, sum(bags)) * np.arange(3, 3 + sum(bags)) / 2
    )
    words = Bags.of((chances < 1).sum(axis=1), np.nonzero(chances < 1)[1], chances[chances < 1]) if bags else None
    return CompactRows(np.hstack(cells), expansion, words)


def columns_of(expansion):
    """Each run of ramps or levels goes with the plain input before it, if there is one, as does the first bag."""
    runs = sorted([*expansion.ramps, *expansion.levels, *expansion.bags], key=lambda each: each.start)
    within = {number for each in runs for number in each[each.start - 1 not in expansion.plain :]}
    within |= {expansion.bags[0].start} - {0} if expansion.bags else set()
    starts = [number for number in range(expansion.width) if number not in within]
    steps = tuple((each.start, each.stop) for each in (*expansion.ramps, *expansion.bags))
    return InputColumns(tuple(np.diff([*starts, expansion.width]).tolist()), steps)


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
    for row in range(len(x)) if x.bags else ():
        own = slice(x.bags.starts[row], x.bags.starts[row + 1])
        matrix[row, about.in_bags[x.bags.words[own]]] = x.bags.values[own]
    return matrix - about.centres


def plan(widths, activation="relu", dropout=0.0, loss="auto", output="auto", **settings):
    """For as many classes as it has outputs."""
    objective = Objective.of(Target.classes(widths[-1]), loss, output, widths[-1])
    shape = {
        key: settings.pop(key) for key in {"norm", "residual", "linear_path", "column_scale", "columns"} & {*settings}
    }
    return bp.Plan(bp.Network.of(widths, activation, dropout, **shape), objective, **settings)
