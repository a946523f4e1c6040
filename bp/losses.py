"""Losses. A formula owns its output error: from the last layer's z and the target y it gives (loss, δL).

Both results are shaped (rows, units); a row's loss is the sum over its units. A new loss is a formula and an entry in
LOSSES, and is then trained, scored, ranked and ensembled by that formula. Any parameters follow y, with a number for
each unit. After softmax, an elementwise formula is given the probabilities in place of z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bp.activations import ACTIVATIONS, OUTPUTS, Activation, sigmoid, softmax
from bp.arrays import Array, ArrayModule
from bp.formulas import OPERATIONS

LossFormula = Callable[..., tuple[Array, Array]]
SMALLEST_PROBABILITY = 1e-300
_exp = OPERATIONS["exp"]


def squared(f: Activation, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    a = f.value(xp, z)
    error = a - y
    return 0.5 * error * error, error * f.slope(xp, z, a)  # (2), (3)


def huber(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    error = z - y
    clipped = xp.where(error > 1.0, 1.0, xp.maximum(error, -1.0))
    return clipped * (error - 0.5 * clipped), clipped


def pinball(xp: ArrayModule, z: Array, y: Array, level: Array) -> tuple[Array, Array]:
    slope = xp.where(z < y, -level, 1.0 - level)
    return slope * (z - y), slope


# The next three are half of a deviance, where the mean is exp(z).


def poisson(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    error = _exp(xp, z) - y
    return y * (_log_of_an_amount(xp, y) - z) + error, error


def gamma(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    log_of_ratio = _log_of_an_amount(xp, y) - z
    excess = _exp(xp, log_of_ratio) - 1.0
    return excess - log_of_ratio, -excess


def tweedie(xp: ArrayModule, z: Array, y: Array, *parameters: Array) -> tuple[Array, Array]:
    one, two, over_one, over_two = parameters  # 1 and 2, each less the power, and their inverses
    of_target = xp.where(y > 0.0, _exp(xp, two * _log_of_an_amount(xp, y)), 0.0)
    mixed, of_mean = y * _exp(xp, one * z), _exp(xp, two * z)
    return (of_target * over_two - mixed) * over_one + of_mean * over_two, of_mean - mixed


def _log_of_an_amount(xp: ArrayModule, amount: Array) -> Array:
    return xp.log(xp.maximum(amount, 1e-30))


def _of_the_mean(formula: LossFormula, xp: ArrayModule, mean: Array, *others: Array) -> tuple[Array, Array]:
    return formula(xp, _log_of_an_amount(xp, mean), *others)


def sigmoid_cross_entropy(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    return xp.maximum(z, 0.0) - z * y + xp.log(1.0 + xp.exp(-xp.abs(z))), sigmoid(xp, z) - y


def perceptron(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    margin = y * z  # y is ±1, and a margin of 0 is a mistake
    return xp.maximum(-margin, 0.0), xp.where(margin > 0.0, 0.0, -y)


def softmax_cross_entropy(xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
    shifted = z - z.max(axis=1, keepdims=True)
    powers = xp.exp(shifted)
    total = powers.sum(axis=1, keepdims=True)
    return y * (xp.log(total) - shifted), powers / total - y


def through_softmax(formula: LossFormula, xp: ArrayModule, z: Array, *others: Array) -> tuple[Array, Array]:
    a = softmax(xp, z)
    loss, error = formula(xp, a, *others)
    return loss, a * (error - (error * a).sum(axis=1, keepdims=True))


def _surprise(xp: ArrayModule, a: Array, y: Array) -> tuple[Array, None]:
    return -y * xp.log(xp.maximum(a, SMALLEST_PROBABILITY)), None


def _surprise_either_way(xp: ArrayModule, a: Array, y: Array) -> tuple[Array, None]:
    return _surprise(xp, a, y)[0] + _surprise(xp, 1 - a, 1 - y)[0], None


@dataclass(frozen=True)
class Loss:
    formula: LossFormula
    # A mean of networks has outputs but no z. This gives its loss from those, if the formula itself cannot.
    of_outputs: LossFormula | None = None
    is_elementwise: bool = True  # otherwise it sums across a row, and the cpu and gpu engines need code for it
    takes_shares: bool = False  # its targets are from 0 to 1
    takes_signs: bool = False  # they are ±1. It is 0 for weights of 0 too, so it is judged by its mistakes
    is_for_numbers: bool = False  # alone. It has an objective of its own, under which the baselines are fitted too
    nearest_score: str = "rmse"  # by which a regression is set beside the baselines

    @property
    def is_for_classes(self) -> bool:
        return self.takes_shares or self.takes_signs


_PLAIN_SQUARED = partial(squared, ACTIVATIONS["identity"])
# By the loss's name and the output's. A pair that is not here is refused.
LOSSES = {
    **{("squared", name): Loss(partial(squared, f), _PLAIN_SQUARED) for name, f in OUTPUTS.items()},
    ("squared", "softmax"): Loss(_PLAIN_SQUARED),
    ("cross_entropy", "sigmoid"): Loss(sigmoid_cross_entropy, _surprise_either_way, takes_shares=True),
    ("cross_entropy", "softmax"): Loss(softmax_cross_entropy, _surprise, is_elementwise=False, takes_shares=True),
    ("perceptron", "identity"): Loss(perceptron, _PLAIN_SQUARED, takes_signs=True),
    ("huber", "identity"): Loss(huber, nearest_score="mae"),
    ("quantile", "identity"): Loss(pinball, is_for_numbers=True, nearest_score="pinball"),
    **{
        (each.__name__, "exp"): Loss(each, partial(_of_the_mean, each), is_for_numbers=True, nearest_score="deviance")
        for each in (poisson, gamma, tweedie)
    },
}
NAMES = sorted({name for name, _ in LOSSES})
FOR_NUMBERS = [name for (name, _), each in LOSSES.items() if each.is_for_numbers]
DEVIANCES = [name for name, output in LOSSES if output == "exp"]
