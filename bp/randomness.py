"""Counter-based random bits: any draw is a pure function of (seed, purpose, position)."""

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from bp.arrays import Array, ArrayModule, HostArray

# From (units in, units out) to the limit of a uniform draw.
INITS: dict[str, Callable[[int, int], float]] = {
    "he": lambda fan_in, fan_out: math.sqrt(6 / fan_in),
    "by_column": lambda fan_in, fan_out: math.sqrt(6 / fan_in),  # but for the first layer (see columns.py)
    "glorot": lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out)),
    "fan_in": lambda fan_in, fan_out: math.sqrt(1 / fan_in),
    "zeros": lambda fan_in, fan_out: 0.0,
}


def _streams(seed: int, purposes: Sequence[str], count: int, start: int = 0) -> HostArray:
    """A row for each purpose, of SplitMix64."""
    keys = np.frombuffer(b"".join(hashlib.sha256(f"{seed}/{each}".encode()).digest()[:8] for each in purposes), "<u8")
    x = np.arange(start, start + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + keys[:, None]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return np.asarray(x ^ (x >> np.uint64(31)))


def bits(seed: int, purpose: str, count: int, start: int = 0) -> HostArray:
    """Draws `start` to `start + count` of the stream that the seed and purpose select."""
    return np.asarray(_streams(seed, [purpose], count, start)[0])


def uniform(seed: int, purpose: str, count: int) -> HostArray:
    """float64 in [0, 1)."""
    return (bits(seed, purpose, count) >> np.uint64(11)).astype(np.float64) / (1 << 53)


def starting_weights(init: str, seed: int, purpose: str, fan_out: int, fan_in: int) -> HostArray:
    draws = uniform(seed, purpose, fan_out * fan_in).reshape(fan_out, fan_in)
    return np.asarray((2 * draws - 1) * INITS[init](fan_in, fan_out))


def permutations(seed: int, purposes: Sequence[str], count: int) -> HostArray:
    """A row for each purpose."""
    # The mix is a bijection, so no two draws tie and every sorting algorithm agrees.
    draws, low = _streams(seed, purposes, count), np.uint64((1 << int(count).bit_length()) - 1)
    # Sorting the draws with their places in the low bits is much faster, and the same unless two high parts tie.
    marked = np.sort(draws & ~low | np.arange(count, dtype=np.uint64))
    return np.argsort(draws) if ((marked[:, 1:] ^ marked[:, :-1]) <= low).any() else (marked & low).view(np.int64)


def permutation(seed: int, purpose: str, count: int) -> HostArray:
    return np.asarray(permutations(seed, [purpose], count)[0])


def dropout_keys(seed: int, first_update: int, updates: int, layers: int) -> HostArray:
    """Two 32-bit keys for each update and hidden layer, shaped (updates, layers, 2)."""
    drawn = bits(seed, "dropout", updates * layers, first_update * layers)
    return drawn.astype("<u8").view("<u4").reshape(updates, layers, 2)


def dropout_threshold(rate: float) -> np.uint32:
    return np.uint32(int(rate * (1 << 32)))


def dropout_mask(xp: ArrayModule, place: Array, key0: Array, key1: Array, threshold: Array, scale: Array) -> Array:
    """0 for a dropped unit and `scale` for a kept one. `place` is row in the batch * width + unit, as uint32."""
    x = place + key0
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    x = ((x ^ (x >> np.uint32(13))) + key1) * np.uint32(0xC2B2AE35)
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x9E3779B1)
    return (x >= threshold).astype(scale.dtype) * scale
