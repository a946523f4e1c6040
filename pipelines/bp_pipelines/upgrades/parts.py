"""Finding the parts of a stored document, and adding the fields that they lack."""

import copy
from collections.abc import Iterator
from typing import Any

from bp_pipelines.storage import Json

# Where these parts lie in any document of formats 2 to 4.
CONFIGS = ("config", "configs.*", "spec.space.bases.*", "spec.original.configs.*", "events.*.config")
DEFAULTS = ("defaults", "spec.defaults")


def parts(value: Any, *paths: str) -> Iterator[Json]:
    """The objects at these paths, in which * stands for every item. A path that leads nowhere gives none."""
    for path in paths:
        key, _, rest = path.partition(".")
        if isinstance(value, dict):
            found = list(value.values()) if key == "*" else [value.get(key)]
        else:
            found = value if isinstance(value, list) and key == "*" else []
        for each in found:
            if rest:
                yield from parts(each, rest)
            elif isinstance(each, dict):
                yield each


def fill(part: Json, fields: Json) -> Json:
    """Returns the same part. The fields that it has are kept."""
    for name, value in fields.items():
        if name not in part:
            part[name] = copy.deepcopy(value)
        elif isinstance(value, dict) and isinstance(part[name], dict):
            fill(part[name], value)
    return part


def add(document: Json, paths: tuple[str, ...], fields: Json) -> None:
    for part in parts(document, *paths):
        fill(part, fields)
