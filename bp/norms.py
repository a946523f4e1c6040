"""Layer norm and RMS norm. `mean` takes the mean over a row's units, in whatever way an engine sums a row."""

from collections.abc import Callable

from bp.arrays import Array, ArrayModule

Mean = Callable[[Array], Array]
NORMS = ("layer", "rms")
_EPSILON = 1e-5


def normalise(xp: ArrayModule, norm: str, mean: Mean, z: Array, gain: Array) -> tuple[Array, Array]:
    """The normalised z, and for `pass_back` the gain over the row's spread."""
    centred = z - mean(z) if norm == "layer" else z
    inverse_spread = 1.0 / xp.sqrt(mean(centred * centred) + _EPSILON)
    return centred * inverse_spread, gain * inverse_spread


def pass_back(norm: str, mean: Mean, error: Array, normalised: Array, factor: Array) -> Array:
    """From the error of `gain * normalised` to that of z. Each z also moves its row's mean and spread."""
    direct = error * factor
    through_spread = direct - normalised * mean(direct * normalised)
    return through_spread - mean(direct) if norm == "layer" else through_spread
