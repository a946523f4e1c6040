"""What the Python calls take: overrides as text, a run as its id or its result, and data as a path or a frame."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, TypeAlias

from bp_pipelines.api.returned import Run, Sweep, store_of
from bp_pipelines.config.overrides import literal
from bp_pipelines.errors import InputError

if TYPE_CHECKING:
    from narwhals.typing import IntoFrame

File = str | PathLike[str]
FileOrFrame: TypeAlias = "File | IntoFrame"  # a data frame of pandas, Polars or Arrow
Overrides = str | Sequence[str]
Result = Run | Sweep
Named = File | Result  # a run's id, a model's URI, a bundle's path, or a result


def flat(overrides: Sequence[Overrides]) -> list[str]:
    return [text for each in overrides for text in ([each] if isinstance(each, str) else each)]


def in_its_store(run: Named, overrides: Sequence[Overrides]) -> tuple[str, list[str]]:
    """The run's name, and the overrides after one that names the store which a result came from."""
    if not isinstance(name := fspath(run) if isinstance(run, PathLike) else getattr(run, "run_id", run), str):
        raise InputError("a run is given by its id, a model's URI or a bundle's path, or as a result that MLflow has")
    uri = "" if isinstance(run, str | PathLike) else store_of(run)
    return name, [f"tracking.uri={literal(uri)}", *flat(overrides)] if uri else flat(overrides)
