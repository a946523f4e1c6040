"""A user's formula as data: a list of steps that any `xp` can run (see bp/arrays.py). No step is Python.

A step is the name of a variable, `number 0.5`, or an operation and the places of earlier steps, as in `multiply 0 2`.
The steps of the derivative are stored with the rest, since their shape decides how results are rounded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bp import exact
from bp.activations import ACTIVATIONS, Activation, sigmoid
from bp.arrays import Array, ArrayModule, HostArray

ACTIVATION, LOSS, SCHEDULE = "an activation", "a loss or a metric", "a schedule"
VARIABLES = {ACTIVATION: ("z",), LOSS: ("a", "y"), SCHEDULE: ("t",)}
_PROBES = np.array([sign * size for size in (0.0, 0.001, 0.1, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0) for sign in (1, -1)])


class FormulaError(ValueError):
    """A formula cannot be read, or does not suit its use."""


def _exp(xp: ArrayModule, x: Array) -> Array:
    """For any x, unlike the exp of bp/exact.py."""
    top = 88.0 if x.dtype == np.float32 else 709.0
    return xp.where(x > top, math.inf, xp.exp(xp.where(x > top, top, x)))


def _log(xp: ArrayModule, x: Array) -> Array:
    """For any x. The square root is NaN and infinite just where the logarithm is."""
    limits = np.finfo(x.dtype)
    is_tiny = x < float(limits.tiny)
    beyond = xp.where(is_tiny, xp.sqrt(x) - math.inf, x)
    return xp.where(is_tiny, beyond, xp.where(x < float(limits.max), xp.log(x), beyond))


def _chain(xp: ArrayModule, outer: Array, inner: Array) -> Array:
    """A product of the chain rule. An infinite slope times one of 0 is 0, as at the flat side of sqrt(max(z, 0))."""
    product = outer * inner
    return xp.where(xp.equal(product, product), product, 0.0)


OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": lambda xp, p, q: p + q,
    "subtract": lambda xp, p, q: p - q,
    "multiply": lambda xp, p, q: p * q,
    "divide": lambda xp, p, q: p / q,
    "power": lambda xp, p, q: _exp(xp, q * _log(xp, p)),
    "negative": lambda xp, x: -x,
    "chain": _chain,
    # A comparison is 1 or 0.
    "less": lambda xp, p, q: (p < q).astype(p.dtype),
    "at_least": lambda xp, p, q: (p >= q).astype(p.dtype),
    "equal": lambda xp, p, q: xp.equal(p, q).astype(p.dtype),
    "where": lambda xp, condition, p, q: xp.where(xp.equal(condition, 0.0), q, p),
    "exp": _exp,
    "log": _log,
    "sqrt": lambda xp, x: xp.sqrt(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "sigmoid": sigmoid,
    "softplus": lambda xp, x: xp.maximum(x, 0.0) + xp.log(1.0 + xp.exp(-xp.abs(x))),
    "abs": lambda xp, x: xp.abs(x),
}


@dataclass(frozen=True)
class Formula:
    name: str
    text: str
    steps: tuple[str, ...]
    value: int  # the place of the step that gives it
    slope: int  # and of the one that gives its derivative by z or by a

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Formula":
        return Formula(stored["name"], stored["text"], tuple(stored["steps"]), stored["value"], stored["slope"])

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> str:
        """Its variables tell. A plain number can only be a schedule."""
        return next((kind for kind, names in VARIABLES.items() if set(names) & set(self.steps)), SCHEDULE)

    @property
    def is_stepwise(self) -> bool:
        """Whether its slope is 0 everywhere, as that of a count of mistakes is."""
        return self.steps[self.slope] == "number 0.0"

    def run(self, xp: ArrayModule, place: int, **variables: Array) -> Array:
        """The result of one step. Both sides of a `where` are worked out, so NumPy's warnings would mean nothing."""
        like, results = next(iter(variables.values())), list[Array]()
        with np.errstate(all="ignore"):
            for operation, *operands in map(str.split, self.steps[: place + 1]):
                if operation == "number":
                    results.append(xp.full_like(like, float(operands[0]), shape=()))
                elif operands:
                    results.append(OPERATIONS[operation](xp, *(results[int(each)] for each in operands)))
                else:
                    results.append(variables[operation])
        return xp.broadcast_to(results[place], like.shape)

    def __call__(self, **variables: HostArray) -> HostArray:
        """The same numbers give the same bits on every processor."""
        return np.asarray(self.run(exact.PORTABLE, self.value, **variables))

    def check_is(self, kind: str) -> None:
        if self.kind != kind:
            own = " and ".join(name for name in VARIABLES[self.kind] if name in self.steps) or "numbers alone"
            raise FormulaError(
                f"the formula {self} is written in {own}, and {kind} is written in {' and '.join(VARIABLES[kind])}"
            )
        if kind == LOSS and "a" not in self.steps:
            raise FormulaError(f"the formula {self} does not depend on the prediction a")

    @lru_cache(256)  # noqa: B019  (formulas are small, and few)
    def as_activation(self) -> Activation:
        """How it starts and whether its zeros are worth skipping are judged by a few of its values."""
        self.check_is(ACTIVATION)
        values, slopes = self(z=_PROBES), self.run(exact.PORTABLE, self.slope, z=_PROBES)
        for what, found in (("value", values), ("slope", slopes)):
            if len(wrong := _PROBES[~np.isfinite(found)]):
                raise FormulaError(
                    f"the formula {self} has no finite {what} at z = {wrong[0]:g}, and an activation meets any z"
                )
        high, low = np.abs(values[-2:])
        return Activation(
            value=lambda xp, z: self.run(xp, self.value, z=z),
            slope=lambda xp, z, a: self.run(xp, self.slope, z=z),
            is_like_relu=bool(high > max(5.0, 2 * low)),
            is_often_zero=not (values[_PROBES < 0].any() or slopes[_PROBES < 0].any()),
            never_falls=False,
        )

    def as_schedule(self, done: HostArray) -> HostArray:
        self.check_is(SCHEDULE)
        shares = self(t=done)
        if len(wrong := np.flatnonzero(~(np.isfinite(shares) & (shares >= 0)))):
            raise FormulaError(
                f"the formula {self} is {shares[wrong[0]]:g} at t = {done[wrong[0]]:g}, and a share of the learning "
                "rate must be finite and not negative"
            )
        return shares


def activation_of(given: str | Formula) -> Activation:
    if isinstance(given, Formula):
        return given.as_activation()
    if given not in ACTIVATIONS:
        raise ValueError(f"unknown activation {given!r}: choose from {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[given]
