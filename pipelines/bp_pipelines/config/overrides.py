"""Command-line overrides: Hydra's grammar, except that names and paths need no quoting."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from itertools import accumulate, islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from bp_pipelines.config.schema import MAX_TRIALS
from bp_pipelines.errors import InputError

# Their values are names: `007` is not 7, and `CO(GT)` is not a call.
_NAME_KEYS = {
    "model.init_weights",
    *(f"data.{key}" for key in ("path", "valid_path", "test_path", "sheet", "positive")),
    *(f"data.{key}" for key in ("target", "weight", "split_by_time", "split_by_group")),
}
_NAME_LIST_KEYS = {
    f"data.{key}" for key in ("ignore", "categorical", "text", "numeric", "trend", "dates", "missing", "rename_labels")
}
TEXT_KEYS = (
    _NAME_KEYS | _NAME_LIST_KEYS | {"model.init_from", "tracking.experiment", "tracking.run_name", "tracking.tags"}
)
_NEVER_SWEPT = {"tracking.uri", "tracking.experiment", "tracking.run_name", "cluster.address", "model.init_from"}
_DEEPEST = 12
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def escaped(value: Any) -> Any:
    """So that no text in it is taken for a `${...}` reference."""
    if isinstance(value, dict):
        return {key: escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", value) if isinstance(value, str) else value


def literal(text: str) -> str:
    """An override value that means exactly this text."""
    return quote(escaped(text))


def render(value: Any) -> str:
    """A config value in Hydra's grammar."""
    if isinstance(value, str):
        needs_no_quotes = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w./-]*", value, re.A | re.I)
        return value if needs_no_quotes else literal(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(render, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{render(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value).lower()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else render(value)


def _quote_names(value: str, brackets: str = "") -> str:
    def quoted(found: re.Match[str]) -> str:
        item = found[0].strip()
        return item if item in ("null", "") or re.fullmatch(_QUOTED, item) else quote(item)

    return re.sub(rf"\s*(?:{_QUOTED})\s*|(?:\$\{{[^}}]*\}}|[^,{brackets}])+", quoted, value)


def _as_pairs(mapping: str) -> str:
    """`{a:b,c}` as `[[a,b],[c,null]]`."""
    items = re.findall(rf"\s*({_QUOTED}|[^:,]+)(?::\s*({_QUOTED}|[^,]+))?,?", mapping[1:].removesuffix("}"))
    return f"[{','.join('[' + name + ',' + (value or 'null') + ']' for name, value in items)}]"


def _quote_formulas(value: str) -> str:
    """A comma outside all brackets sweeps several formulas, as it does any values."""
    formulas, depth = [""], 0
    for part in re.findall(rf"{_QUOTED}|.", value, re.S):
        depth += (part in ("(", "{")) - (part in (")", "}"))
        if part == "," and depth == 0:
            formulas.append("")
        else:
            formulas[-1] += part
    stripped = map(str.strip, formulas)
    return ",".join(each if each == "null" or re.fullmatch(_QUOTED, each) else quote(each) for each in stripped)


def _check_nesting(text: str) -> None:
    """Hydra's parser takes very long over deeply nested brackets."""
    if max(accumulate((each in "[{(") - (each in "]})") for each in text), default=0) > _DEEPEST:
        raise InputError(f"{text[:40]}... has brackets more than {_DEEPEST} deep, which is the limit")


def _range(hydras_own: Callable[..., Any], *ends: Any, **named: Any) -> Any:
    """Hydra's own adds up binary fractions, so range(0.1,0.4,0.1) would reach 0.4. This one adds decimals."""
    given = hydras_own(*ends, **named)
    numbers = given.start, given.stop, given.step
    if all(isinstance(each, int) for each in numbers) or not given.step or not all(map(math.isfinite, numbers)):
        return given
    start, stop, step = (Decimal(repr(each)) for each in numbers)
    _check_range(count := math.ceil((stop - start) / step))
    return ChoiceSweep(list=[float(start + place * step) for place in range(count)])


def _check_range(count: int) -> None:
    if count > MAX_TRIALS:
        raise ValueError(f"the range has over {MAX_TRIALS:,} values, which is the limit")


def _sorted(hydras_own: Callable[..., Any], *values: Any, sweep: Any = None, **how: Any) -> Any:
    """Hydra's own `sort` turns a range round as if its end were a whole number of steps from its start."""
    given = sweep or (values[0] if len(values) == 1 else None)
    if not isinstance(given, RangeSweep) or not given.step:
        return hydras_own(*values, sweep=sweep, **how)
    listed = list(islice(given.range(), MAX_TRIALS + 1))
    _check_range(len(listed))
    return hydras_own(ChoiceSweep(tags=given.tags, list=listed), **how)


def parse(text: str) -> Override:
    name, equals, value = text.partition("=")
    key = name.lstrip("+~")
    is_formula = key.startswith("formulas.") and equals and not value.startswith("choice(")
    _check_nesting(name if is_formula else text)
    if not equals and not name.startswith("~"):
        raise InputError(f"{text} is not an override: write KEY=VALUE, or --data {text} for a file")
    if is_formula:
        text = f"{name}={_quote_formulas(value)}"
    elif (
        (key in _NEVER_SWEPT or key.startswith("tracking.tags."))
        and value != "null"
        and not re.fullmatch(_QUOTED, value)
    ):
        text = f"{name}={quote(value)}"
    elif key == "data.target" and value.startswith("[") and value.endswith("]"):
        text = f"{name}={_quote_names(value, re.escape('[]'))}"
    elif key in _NAME_KEYS and not value.startswith("choice("):
        text = f"{name}={_quote_names(value)}"
    elif key == "data.dates" and value.startswith("{"):  # as pairs, since Hydra cannot quote a mapping's keys
        text = f"{name}={_quote_names(_as_pairs(value), re.escape('[]'))}"
    elif key in _NAME_LIST_KEYS and not value.startswith("choice("):
        is_whole = value.startswith(("[", "${")) or value == "null"
        listed = value if is_whole else f"[{value}]"  # here a,b is a list and not a sweep
        text = f"{name}={_quote_names(listed, re.escape('[]'))}"
    try:
        parser = OverridesParser.create()
        for name, ours in (("range", _range), ("sort", _sorted)):
            parser.functions.functions[name] = partial(ours, parser.functions.functions[name])
        return parser.parse_override(text)
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"cannot read {text}: {reason}. Put 'single quotes' around a value that is text") from None
