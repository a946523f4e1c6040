"""`${...}` references between a config's keys, and the helper keys that a user adds only to refer to them."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from bp_pipelines.config.schema import KEYS, flatten, is_known
from bp_pipelines.errors import InputError
from bp_pipelines.storage import Json

_MOST_COPIES = 10_000
_SECTIONS = {key.partition(".")[0] for key in KEYS}
# The dots that make it relative, and its path as far as that is fixed. `oc.select` and its kin also name a key.
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.(?:select|dict\.\w+):\s*)?(\.*)([\w.-]*)(?![\w.-]*:)")


def check_expansion(tree: Json) -> None:
    """Values that each refer several times to the next grow exponentially."""
    counts = (max(1, repr(value).count("${")) for _, value in flatten(tree, depth=100))
    if math.prod(counts) > _MOST_COPIES:
        raise InputError(
            f"the config's ${{...}} references could expand over {_MOST_COPIES:,} times, which is the limit"
        )


def texts(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Each text that may hold a reference, with the keys and places that lead to it."""
    if isinstance(tree, Mapping | list | tuple):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from texts(value, (*path, key))
    elif isinstance(tree, str) and "${" in tree:
        yield path, tree


def with_texts(tree: Any, change: Callable[[tuple[Any, ...], str], Any], path: tuple[Any, ...] = ()) -> Any:
    if isinstance(tree, Mapping):
        return {key: with_texts(value, change, (*path, key)) for key, value in tree.items()}
    if isinstance(tree, list):
        return [with_texts(value, change, (*path, place)) for place, value in enumerate(tree)]
    return change(path, tree) if isinstance(tree, str) and "${" in tree else tree


def overlap(one: str, other: str) -> bool:
    """Whether one of these dotted keys is the other, or lies within it."""
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _targets(path: tuple[Any, ...], text: str) -> Iterator[str]:
    for dots, rest in _REFERENCE.findall(text):
        if target := _dotted((*(path[: -len(dots)] if dots else ()), *filter(None, rest.split(".")))):
            yield target


def reached(tree: Json, roots: Collection[str]) -> set[str]:
    """These keys, and all that they refer to, however indirectly."""
    found, unseen = set(roots), dict(texts(tree))
    while taken := [path for path in unseen if any(overlap(_dotted(path), key) for key in found)]:
        found |= {target for path in taken for target in _targets(path, unseen.pop(path))}
    return found


def own_keys(tree: Json) -> list[str]:
    """Those that are not bp's: whole sections, and single keys within bp's sections."""
    known = {name: value for name, value in tree.items() if name in _SECTIONS}
    return [
        *(str(name) for name in tree.keys() - _SECTIONS),
        *(key for key, _ in flatten(known, 2) if "." in key and not is_known(key)),
    ]


def helpers(tree: Json) -> set[str]:
    """The user's own keys that something refers to. Any other is taken for a slip."""
    targets = {target for path, text in texts(tree) for target in _targets(path, text)}
    return {key for key in own_keys(tree) if any(overlap(key, target) for target in targets)}


def only(tree: Json, keys: Collection[str], prefix: str = "") -> Json:
    """The part of the tree that lies within these keys, or on the way to them."""
    kept = {name: value for name, value in tree.items() if any(overlap(f"{prefix}{name}", key) for key in keys)}
    return {
        name: only(each, keys, f"{prefix}{name}.") if isinstance(each, dict) else each for name, each in kept.items()
    }


def without(tree: Json, keys: Collection[str]) -> Json:
    """`keys` are sections, or keys directly within one."""
    return {
        name: {key: each for key, each in value.items() if f"{name}.{key}" not in keys}
        if isinstance(value, dict)
        else value
        for name, value in tree.items()
        if name not in keys
    }
