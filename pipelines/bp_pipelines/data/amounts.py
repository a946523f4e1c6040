"""Checks on a numeric target: values that would swamp all the others, and those that have no logarithm."""

from collections.abc import Iterator

import numpy as np

from bp.arrays import HostArray
from bp.objectives import Objective
from bp_pipelines.data.source import Part, Source
from bp_pipelines.errors import InputError

_FEWEST_VALUES = 10  # different ones, among which the rest can be called usual
_MOST_OUTLIERS = 0.02  # as a share of the rows
_FEW_ROWS, _MOST_OF_THE_VARIANCE = 3, 0.7


def _columns(source: Source) -> Iterator[tuple[Part, str, HostArray]]:
    for part in () if source.labels else (source.main, *source.others.values()):
        for place, values in enumerate(part.y.T):
            yield part, source.targets[min(place, len(source.targets) - 1)], values


def _named(part: Part, name: str, values: HostArray, places: HostArray) -> str:
    more = f" (and {len(places) - 1:,} more cells)" if len(places) > 1 else ""
    return f"{part.file}, row {part.row_number(places[0])}, column {name}: {values[places[0]]:.15g}{more}"


def log_shift(source: Source) -> float:
    """Amounts that may be 0 are learnt as log(1 + y)."""
    return float(any((values == 0).any() for _, _, values in _columns(source)))


def check_logarithms(source: Source, shift: float, is_inherited: bool) -> None:
    who = "the run in model.init_from" if is_inherited else "data.scale_target=log"
    for part, name, values in _columns(source):
        if len(places := np.flatnonzero((values < 0) | (values + shift == 0))):
            raise InputError(f"{_named(part, name, values, places)} has no logarithm, which {who} needs")


def check_suits(objective: Objective, part: Part, exposure: str | None) -> None:
    """Of labelled rows, as they were read from their file."""
    for name, values in zip(objective.target.names * part.y.shape[-1], part.y.T, strict=False):
        is_unsuitable, wanted = objective.unsuitable(values)
        if len(places := np.flatnonzero(is_unsuitable)):
            advice = ". For amounts that may be 0, use model.loss=tweedie" if not values[places].any() else ""
            raise InputError(
                f"{_named(part, name, values, places)} does not suit model.loss={objective.loss_name}, "
                f"which needs a target {wanted}{advice}"
            )
    if exposure and len(places := np.flatnonzero(part.x.by_name[exposure] == 0)):
        named = _named(part, exposure, part.x.by_name[exposure], places)
        raise InputError(f"{named} is no exposure at all, so that row can be neither learnt nor scored: leave it out")


def _furthest_first(values: HostArray) -> tuple[HostArray, HostArray]:
    """Places, and their distances from the median."""
    distances = np.abs(values - np.median(values))
    order = np.argsort(-distances, kind="stable")
    return order, distances[order]


def refuse_outliers(source: Source, gap: float) -> None:
    """A long tail has values all along it. A slip of the finger, or a code for a gap, stands alone."""
    for part, name, values in _columns(source):
        order, distances = _furthest_first(values)
        most = min(len(values) - 1, max(1, int(_MOST_OUTLIERS * len(values))))
        for count in np.flatnonzero(distances[:most] > gap * distances[1 : most + 1])[::-1] + 1:
            if len(np.unique(distances[count:])) >= _FEWEST_VALUES:
                rest, value = values[order[count:]], f"{values[order[0]]:.15g}"
                raise InputError(
                    f"{_named(part, name, values, order[:count])} would swamp the other values, which go from "
                    f"{rest.min():,.6g} to {rest.max():,.6g}.\nCorrect it, or leave its row out with "
                    f"'data.missing=[{value}]'. If it is real, add 'data.missing=[]' or data.scale_target=log"
                )


def dominating_rows(source: Source, is_scaled: bool) -> Iterator[str]:
    for part, name, values in _columns(source):
        order, distances = _furthest_first(values)
        shares = np.cumsum(distances[:_FEW_ROWS] ** 2) / max((distances**2).sum(), 1e-300)
        if len(values) >= 100 and shares[-1] > _MOST_OF_THE_VARIANCE:
            count = int((shares > _MOST_OF_THE_VARIANCE).argmax()) + 1
            yield (
                f"{_named(part, name, values, order[:count])} makes up {shares[count - 1]:.0%} of the target's "
                "variance, and will rule the scores" + ". See data.scale_target=log and model.loss=huber" * is_scaled
            )
