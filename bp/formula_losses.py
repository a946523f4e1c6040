"""A user's formula in `a` and `y` as a loss. It is taken through the output and the target's scaling, back to z."""

from dataclasses import dataclass

import numpy as np

from bp import exact
from bp.activations import OUTPUTS
from bp.arrays import Array, ArrayModule, HostArray
from bp.formulas import OPERATIONS, Formula
from bp.targets import Target

_MARGIN = 1e-7  # about the least that float32 can tell from 1
_ERRORS = [sign / 2**halvings for halvings in range(20) for sign in (-1, 1)]  # a robust loss is flat for large ones


def short_of_certain(xp: ArrayModule, probability: Array) -> Array:
    """So that neither log(a) nor log(1 - a) is infinite."""
    return xp.where(probability > 1 - _MARGIN, 1 - _MARGIN, xp.maximum(probability, _MARGIN))


@dataclass(frozen=True)
class FormulaLoss:
    """Its parameters have a number for each unit.

    `a` is `offset + scale * output`, or with logarithms the exponential of that, less `shift`. The loss is multiplied
    by `share`, and δ by `gain`.
    """

    formula: Formula
    output: str
    is_for_classes: bool
    learns_logarithms: bool

    def __call__(self, xp: ArrayModule, z: Array, y: Array, *parameters: Array) -> tuple[Array, Array]:
        share, gain, offset, scale, shift = parameters
        f = OUTPUTS["identity" if self.output == "softmax" else self.output]  # after softmax, z is the probability
        output = short_of_certain(xp, f.value(xp, z)) if self.is_for_classes else f.value(xp, z)
        a, slope = output * scale + offset, f.slope(xp, z, output) * scale
        if self.learns_logarithms:
            power = OPERATIONS["exp"](xp, a)
            a, slope = power - shift, slope * power
        loss, by_a = (self.formula.run(xp, place, a=a, y=y) for place in (self.formula.value, self.formula.slope))
        return loss * share, by_a * slope * gain

    def of_outputs(self, xp: ArrayModule, a: Array, y: Array, share: Array, *_: Array) -> tuple[Array, None]:
        """`a` is in the formula's own terms."""
        return self.formula(a=short_of_certain(xp, a) if self.is_for_classes else a, y=y) * share, None

    def parameters_for_classes(self, classes: int, units: int, positive: int) -> HostArray:
        """Of two classes, each unit is turned into the probability of the positive one."""
        is_turned = (classes == 2) & (np.arange(classes)[-units:] != positive)
        share = 1 / units if classes == 2 else 1
        return np.array(np.broadcast_arrays(share, share, is_turned, 1 - 2 * is_turned, 0), np.float64)

    def parameters_for_numbers(self, target: Target) -> HostArray:
        """With a scaled target, the gain makes δ at most about 1 for errors within a standard deviation, in any units.

        Otherwise a learning rate, a penalty or Adam's ε would mean something else for grams than for tonnes.
        """
        parameters = np.array(np.broadcast_arrays(1, 1, target.offset, target.scale, target.log_shift or 0), np.float64)
        if set(target.scale) != {1} or any(target.offset):
            y = target.decode(np.outer(_ERRORS, np.ones(len(target.scale))))
            with np.errstate(all="ignore"):
                sizes = np.abs(self(exact.PORTABLE, np.zeros_like(y), y, *parameters)[1])
            each_way = (each[np.isfinite(each)] for each in sizes.reshape(len(_ERRORS) // 2, -1))
            if largest := max((exact.mean(each) for each in each_way if len(each)), default=0):
                parameters[1] = 1 / largest
        return parameters
