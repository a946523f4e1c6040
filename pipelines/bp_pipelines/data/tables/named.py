"""The columns that a config names, and the kinds that it gives them."""

from collections.abc import Sequence

from bp_pipelines.config.schema import Data
from bp_pipelines.errors import InputError, suggest
from bp_pipelines.inference.meaning import Meaning, loosely

IGNORED = Meaning("dropped", reason="in data.ignore")
WEIGHT = Meaning("dropped", reason="weighs the rows")
_EXPOSURE = Meaning("number", is_exposure=True)
_GROUPS = Meaning("dropped", reason="groups the split")


def named_column(name: str | None, names: Sequence[str], key: str, source: str) -> str:
    """By its name, exactly or but for case and spacing, or by its position from 1."""
    if name is not None:
        alike = [name] if name in names else [each for each in names if loosely(each) == loosely(name)]
        if len(alike) == 1:
            return alike[0]
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
    hint = suggest(name or "", names)
    if key == "--target" and not hint.endswith("?"):
        hint += f". If the file has no header, give a position, such as --target {len(names)}"
    raise InputError(f"{source} has no column {name} for {key}: {hint}" if name else f"{key} is needed: {hint}")


def is_given(dropped: Meaning) -> bool:
    """Whether it is the config that drops a column."""
    return dropped in (IGNORED, WEIGHT, _GROUPS)


def key_that_gives(meaning: Meaning) -> str:
    if meaning.is_exposure:
        return "data.exposure"
    by_kind = {"category": "categorical", "number": "numeric", "date": "dates", "text": "text"}
    return "data." + (
        by_kind.get(meaning.kind) or {IGNORED: "ignore", WEIGHT: "weight", _GROUPS: "split_by_group"}[meaning]
    )


def given_meanings(config: Data, names: list[str], targets: list[str], source: str) -> dict[str, Meaning]:
    groups = [config.split_by_group] if config.split_by_group else []
    asked = [
        *(("categorical", name, Meaning("category")) for name in config.categorical),
        *(("text", name, Meaning("text")) for name in config.text),
        *(("numeric", name, Meaning("number")) for name in config.numeric),
        *(("dates", name, Meaning("date", format=pattern)) for name, pattern in config.dates),
        *(("split_by_group", name, _GROUPS) for name in groups),
        *(("ignore", name, IGNORED) for name in config.ignore),
        *(("weight", name, WEIGHT) for name in [config.weight] if name),
        *(("exposure", name, _EXPOSURE) for name in [config.exposure] if name),
    ]
    meanings: dict[str, Meaning] = {}
    for key, name, meaning in asked:
        if (column := named_column(name, names, f"data.{key}", source)) in targets:
            raise InputError(
                f"data.{key} names the target, {column}: "
                + ("name another column" if key in ("weight", "exposure") else "data.task says what kind it is")
            )
        kinds = {meaning.kind, meanings.get(column, meaning).kind} - {"dropped"}
        if ("text" in kinds and len(kinds) > 1) or (key == "exposure" and meanings.get(column) in (WEIGHT, _GROUPS)):
            raise InputError(f"{key_that_gives(meanings[column])} and data.{key} both name {column}: leave one out")
        meanings[column] = meaning
    return meanings
