"""Typed records to JSON values and back. Reading checks every field against its type."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def to_json(record: object) -> Any:
    return _adapter(type(record)).dump_python(record, mode="json")


def from_json(kind: type[T], stored: Any) -> T:
    record: T = _adapter(kind).validate_python(stored)
    return record
