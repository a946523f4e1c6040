"""exp, log, cos and sums that give the same bits on every processor.

libm and NumPy's SIMD versions differ in the last place from machine to machine. These use only operations that
IEEE 754 rounds exactly (+, -, *, /, rounding to an integer, scaling by a power of two), in a fixed order.
"""

import math
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace

import numpy as np

from bp.arrays import Array, ArrayModule, HostArray

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.1219444005469058e-4
_LOG2_E = 1.4426950408889634
_EXP_SERIES = [1 / math.factorial(n + 1) for n in range(13)]


def _horner(x: Array, coefficients: Sequence[float]) -> Array:
    value = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        value *= x
        value += coefficient
    return value


def _is_single(x: Array) -> bool:
    return bool(x.dtype == np.float32)


def _reduce(xp: ArrayModule, x: Array) -> tuple[Array, Array]:
    """(k, p) with e^x = 2^k (1 + p)."""
    k = xp.rint(x * _LOG2_E)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    return k.astype(np.int32), r * _horner(r, _EXP_SERIES[: 7 if _is_single(x) else 13])


def exp(xp: ArrayModule, x: Array) -> Array:
    """e^x for x <= 88, and in float64 for x <= 709. Results near the denormal range are 0."""
    floor = -80.0 if _is_single(x) else -700.0
    k, p = _reduce(xp, xp.maximum(x, floor))
    return xp.where(x < floor, 0.0, xp.ldexp(p + 1.0, k))


def tanh(xp: ArrayModule, x: Array) -> Array:
    k, p = _reduce(xp, xp.maximum(-2.0 * xp.abs(x), -40.0))
    power = xp.ldexp(xp.ones_like(p), k)
    less_one = power * p + (power - 1.0)  # e^(-2|x|) - 1, without cancellation near 0
    return xp.copysign(less_one / (less_one + 2.0), x)


def log(xp: ArrayModule, x: Array) -> Array:
    """ln x for normal x > 0."""
    fraction, exponent = xp.frexp(x)
    low = fraction < 0.7071067811865476
    fraction = xp.where(low, fraction + fraction, fraction)
    k = xp.where(low, exponent.astype(x.dtype) - 1.0, exponent.astype(x.dtype))
    s = (fraction - 1.0) / (fraction + 1.0)
    series = s * _horner(s * s, [2 / (2 * n + 1) for n in range(5 if _is_single(x) else 11)])
    return k * _LN2_HIGH + (series + k * _LN2_LOW)


def cos_pi(x: HostArray) -> HostArray:
    """cos(πx) for x in [0, 1]."""
    angle = (0.5 - x) * math.pi
    sine: HostArray = angle * _horner(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])
    return sine


def total(values: HostArray) -> float:
    """The float64 sum, taken strictly from first to last."""
    return float(values.cumsum(dtype=np.float64)[-1]) if values.size else 0.0


def mean(values: HostArray, weights: HostArray | None = None) -> float:
    """`weights` has one for each row."""
    if weights is None:
        return total(values) / values.size
    return mean(column_means(values.reshape(len(values), -1), weights))


def row_sums(values: HostArray) -> HostArray:
    """Each row's sum as a column, taken strictly from first to last."""
    return np.cumsum(values, axis=1)[:, -1:]


def column_means(values: HostArray, weights: HostArray | None = None) -> HostArray:
    if weights is not None:
        return np.asarray(np.cumsum(values * weights[:, None], axis=0)[-1] / total(weights))
    return np.asarray(np.cumsum(values, axis=0, dtype=np.float64)[-1] / len(values))


# NumPy with our exp, log and tanh. Scores are worked out with it, since a near-tie may pick a winner.
PORTABLE = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in ("abs", "broadcast_to", "equal", "full_like", "maximum", "sign", "sqrt", "where")
    },
    **{function.__name__: partial(function, np) for function in (exp, log, tanh)},
)
