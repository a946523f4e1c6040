"""Made-up tables in compact form, and what they stand for."""

import numpy as np

from bp import randomness
from bp.tables import Expansion, Table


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
    return Table(np.hstack(cells), Expansion(tuple(inputs[: len(bins)]), tuple(inputs[len(bins) :]), centres))


def expanded(x):
    """Written from the definition, apart from bp's own code."""
    if not isinstance(x, Table):
        return x
    about, cells = x.expansion, x.cells.astype(float)
    matrix, plain = np.zeros((len(x), about.width)), len(about.plain)
    matrix[:, about.plain] = cells[:, :plain]
    for cell, inputs in enumerate((*about.ramps, *about.levels), plain):
        for place, number in enumerate(inputs):
            is_ramp = inputs in about.ramps
            matrix[:, number] = np.clip(cells[:, cell] - place, 0, 1) if is_ramp else cells[:, cell] == place
    return matrix - about.centres
