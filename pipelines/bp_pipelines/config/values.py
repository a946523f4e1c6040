"""The kinds of value that keys take, each with its check."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from bp.activations import ACTIVATIONS, OUTPUTS
from bp_pipelines.errors import refuse_undecodable, refuse_url, suggest


def one_of(*names: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names:
            raise ValueError(suggest(value, names))
        return value

    return AfterValidator(check)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("give an encoding that Python knows, such as utf-8, cp1251 or shift_jis") from None
    return name


def as_pairs(dates: Any) -> Any:
    """Takes a name, a list of names or of pairs, or a mapping from names to formats."""
    if isinstance(dates, Mapping):
        return list(dates.items())
    listed = dates if isinstance(dates, list | tuple) else [] if dates is None else [dates]
    return [each if isinstance(each, list | tuple) else (each, None) for each in listed]


def _date_format(pattern: str) -> str:
    directives = re.findall("%(.?)", pattern)
    is_strptime = (
        directives and set(directives) <= set("aAbBdfHIjmMpSUwWyYzZGuV%") and {"y", "Y", "G"} & set(directives)
    )
    if pattern not in ("excel", "unix") and not is_strptime:
        raise ValueError("a format is excel, unix, or one for strptime with a year, such as %d/%m/%Y")
    return pattern


def epochs_or_share(given: Any) -> Any:
    is_epochs, is_a_share = isinstance(given, int) and given >= 1, isinstance(given, float) and 0 < given < 1
    if not (is_epochs or is_a_share or given in ("auto", None)):
        raise ValueError("give a whole number of epochs, a share of them between 0 and 1, null or auto")
    return given


def can_be_an_output(name: str) -> str:
    if name in ACTIVATIONS.keys() - OUTPUTS.keys():
        raise ValueError("it dips before it rises, so it cannot be an output")
    return name


def one_or_several(names: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
    if not isinstance(names, tuple):
        return names
    distinct = tuple(dict.fromkeys(names))
    return distinct if len(distinct) > 1 else next(iter(distinct), None)


def fits_in_float32(number: float) -> float:
    if not 1e-30 <= number <= 1e30:
        raise ValueError("it must be from 1e-30 to 1e30, or null for none")
    return number


def rising(shares: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(set(shares)))


def with_home(path: str) -> Path:
    return Path(os.path.expanduser(refuse_url(path)))  # noqa: PTH111  (Path's own raises on a file named ~copy.csv)


Auto = Literal["auto"]
Flag = Annotated[bool, Field(strict=True)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Count = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
Fraction = Annotated[float, Field(strict=True, ge=0, lt=1)]
Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[tuple[Text, ...], BeforeValidator(lambda one: [one] if isinstance(one, str | int | float) else one)]
Levels = Annotated[
    tuple[Annotated[Fraction, Field(gt=0)], ...],
    BeforeValidator(lambda one: [one] if isinstance(one, float) else one),
    AfterValidator(rising),
]
DateFormat = Annotated[str, AfterValidator(_date_format)]
FilePath = Annotated[Text, AfterValidator(lambda path: refuse_undecodable(str(with_home(path).absolute())))]
