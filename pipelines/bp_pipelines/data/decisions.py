"""What was decided about the data, kept in a job's folder so that it is decided only once.

There are three kinds of decision, and each rests on the one before: how the files are read, how the rows are split,
and how the columns are encoded. A run stores its own in data.json and encoder.json.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from bp_pipelines.config.schema import READING_KEYS, Data
from bp_pipelines.errors import Damaged
from bp_pipelines.storage import Json, seal, unseal, write_atomically

Kind = Literal["reading", "split", "encoder", "refit"]  # a refit has a split and an encoder of its own

_FILES = ("name", "path", "valid_path", "test_path")
_COLUMNS = ("target", "task", "rename_labels", "ignore", "categorical", "numeric", "split_by_group")
_READING = (*_FILES, *_COLUMNS, "weight", *READING_KEYS)
_SPLIT = (*_READING, "split_by_time", "valid_fraction", "test_fraction", "seed")
_ENCODER = (*_SPLIT, "scale", "scale_target", "bins", "max_categories")
_DEPENDS_ON = {"reading": _READING, "split": _SPLIT, "encoder": _ENCODER, "refit": _ENCODER}


def key_of(kind: Kind, config: Data) -> str:
    """The same for configs that share this decision. Keys that are not set are left out, so new keys change nothing."""
    values = {key: value for key in _DEPENDS_ON[kind] if (value := getattr(config, key)) is not None and value != ()}
    values |= {"missing": []} if config.missing == () else {}  # which is not the same as leaving it unset
    values |= {"scale": "none"} if config.scale == "none" else {}  # which keeps row counters
    values |= {"lookup": True} if kind in ("encoder", "refit") and config.lookup is True else {}
    values |= {"folds": config.folds} if kind != "reading" and config.folds not in ("auto", 1) else {}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


class Decisions:
    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder, they are kept in memory."""
        self._folder, self._held = folder, dict[tuple[Kind, str], Json]()

    def find(self, kind: Kind, config: Data) -> Json | None:
        if self._folder:
            with suppress(FileNotFoundError, Damaged):
                return unseal((self._folder / f"{kind}-{key_of(kind, config)}.json").read_bytes())
        return self._held.get((kind, key_of(kind, config)))

    def keep(self, kind: Kind, config: Data, decision: Json) -> None:
        if self._folder:
            write_atomically(self._folder / f"{kind}-{key_of(kind, config)}.json", seal(decision))
        else:
            self._held[kind, key_of(kind, config)] = decision

    def once(self, kind: Kind, config: Data, decide: Callable[[], Json]) -> Json:
        if (decision := self.find(kind, config)) is None:
            self.keep(kind, config, decision := decide())
        return decision

    def adopt(self, config: Data, data: Json, encoder: Json) -> None:
        """Takes over the decisions of a stored run, from its data.json and encoder.json."""
        self.keep("encoder", config, encoder)
        if data["split"]:
            self.keep("split", config, data["split"])
        if reading := data["reading"]:
            # A run of format 1 names only the columns that it used, and another run of its sweep may have used more.
            known = self.find("reading", config) or reading
            self.keep("reading", config, known | {"columns": reading["columns"] | known["columns"]})
