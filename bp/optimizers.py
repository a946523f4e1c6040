"""Optimizers and learning-rate schedules. An optimizer is explicit moments and an elementwise step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bp import exact
from bp.arrays import Array, ArrayModule, HostArray
from bp.formulas import Formula

# A dead unit's moments and weights decay towards denormals, which are very slow on some processors.
FLUSH_BELOW = 1e-30


@dataclass(frozen=True)
class Optimizer:
    name: str = "adam"
    lr: float = 0.003
    l2: float = 0.0
    momentum: float = 0.0
    weight_decay: float = 0.0
    schedule: str | Formula = "constant"
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    l1: float = 0.0
    warmup: float = 0.0  # the share of the updates over which the rate rises to `lr`, before its schedule begins
    clip: float | None = None  # the largest norm of a batch's gradient

    @property
    def rule(self) -> str:
        return "momentum" if self.name == "sgd" and self.momentum else self.name


class Step(NamedTuple):
    """The numbers that one update needs."""

    scale: Array  # 1 for summed updates, 1/m for averaged ones
    l2: Array
    rate: Array
    decay: Array  # rate * weight_decay
    momentum: Array
    gain1: Array  # 1 - β1
    gain2: Array  # 1 - β2
    unbias1: Array
    unbias2: Array
    epsilon: Array
    shrinkage: Array  # rate * l1


Moments = Sequence[Array]


def _flush(xp: ArrayModule, x: Array) -> Array:
    return xp.where(xp.abs(x) < FLUSH_BELOW, 0.0, x)


def _sgd(xp: ArrayModule, g: Array, moments: Moments, step: Step) -> tuple[Array, Moments]:
    return g, ()


def _momentum(xp: ArrayModule, g: Array, moments: Moments, step: Step) -> tuple[Array, Moments]:
    velocity = _flush(xp, step.momentum * moments[0] + g)
    return velocity, (velocity,)


def _adam(xp: ArrayModule, g: Array, moments: Moments, step: Step) -> tuple[Array, Moments]:
    first = _flush(xp, moments[0] + step.gain1 * (g - moments[0]))
    second = _flush(xp, moments[1] + step.gain2 * (g * g - moments[1]))
    return first * step.unbias1 / (xp.sqrt(second) * step.unbias2 + step.epsilon), (first, second)


@dataclass(frozen=True)
class Rule:
    moments: int  # at most two
    direction: Callable[[ArrayModule, Array, Moments, Step], tuple[Array, Moments]]
    settings: tuple[str, ...]  # the fields of `Optimizer` that matter to it, beside those that matter to all


RULES = {
    "sgd": Rule(0, _sgd, ("momentum",)),
    "momentum": Rule(1, _momentum, ("momentum",)),
    "adam": Rule(2, _adam, ("beta1", "beta2", "epsilon")),
}
NAMES = tuple(sorted(RULES.keys() - {"momentum"}))  # which is asked for as sgd with a momentum


def unused_settings(name: str) -> dict[str, float]:
    """Those that have no effect on this optimizer, at their defaults."""
    unused = [each for rule in RULES.values() for each in rule.settings if each not in RULES[name].settings]
    return {each: getattr(Optimizer(), each) for each in unused}


def update(
    xp: ArrayModule, rule: Rule, w: Array, gradient: Array, is_weight: Array, moments: Moments, step: Step
) -> tuple[Array, Moments]:
    """Equations (6) and (7). `gradient` is summed over the batch; `is_weight` is 1, or 0 for a bias."""
    direction, moments = rule.direction(xp, gradient * step.scale + is_weight * step.l2 * w, moments, step)
    return _flush(xp, w - is_weight * step.decay * w - step.rate * direction), moments


def shrink(xp: ArrayModule, w: Array, amount: Array) -> Array:
    """What `l1` does to the first layer's weights after each update: towards 0, and never past it."""
    return xp.where(xp.abs(w) < amount, 0.0, w - xp.where(w < 0.0, -amount, amount))


# From the share of training that is done, to the share of the learning rate.
SCHEDULES: dict[str, Callable[[HostArray], HostArray]] = {
    "constant": np.ones_like,
    "cosine": lambda done: 0.5 + 0.5 * exact.cos_pi(done),
    "linear": lambda done: 1.0 - done,
}


def shares_of_the_rate(optimizer: Optimizer, updates: HostArray, total_updates: int) -> HostArray:
    given, rising = optimizer.schedule, min(math.floor(optimizer.warmup * total_updates + 0.5), total_updates - 1)
    schedule = given.as_schedule if isinstance(given, Formula) else SCHEDULES[given]
    shares = schedule(np.maximum(updates - rising, 0) / (total_updates - rising))
    return shares * np.minimum((updates + 1) / rising, 1) if rising else shares


def steps(optimizer: Optimizer, updates: HostArray, total_updates: int, scale: HostArray) -> HostArray:
    """A `Step` in each row, for the given update numbers (from 0)."""
    rate = optimizer.lr * shares_of_the_rate(optimizer, updates, total_updates)
    logs = exact.log(np, np.maximum([[optimizer.beta1], [optimizer.beta2]], 1e-300))
    bias1, bias2 = 1.0 - exact.exp(np, (updates + 1.0) * logs)
    step = Step(
        scale=scale,
        l2=optimizer.l2,
        rate=rate,
        decay=rate * optimizer.weight_decay,
        momentum=optimizer.momentum,
        gain1=1.0 - optimizer.beta1,
        gain2=1.0 - optimizer.beta2,
        unbias1=1.0 / bias1,
        unbias2=1.0 / np.sqrt(bias2),
        epsilon=optimizer.epsilon,
        shrinkage=rate * optimizer.l1,
    )
    return np.stack(np.broadcast_arrays(*step), axis=1)
