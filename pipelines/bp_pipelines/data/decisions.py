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
from bp_pipelines.errors import Damaged, InputError
from bp_pipelines.storage import Json, seal, unseal, write_atomically

Kind = Literal["reading", "split", "encoder", "refit"]  # a refit has a split and an encoder of its own
OF_A_TRIAL: tuple[Kind, ...] = ("reading", "split", "encoder")

_FILES = ("name", "path", "valid_path", "test_path")
_COLUMNS = ("target", "task", "rename_labels", "ignore", "categorical", "text", "numeric", "split_by_group")
_READING = (*_FILES, *_COLUMNS, "weight", "exposure", *READING_KEYS)
_SPLIT = (*_READING, "split_by_time", "valid_fraction", "test_fraction", "seed")
_ENCODER = (*_SPLIT, "scale", "scale_target", "bins", "trend", "max_categories")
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
    """Each has an id, by which a trial names it. A config finds it by its key, until some trial has named another."""

    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder, they are kept in memory."""
        self._folder, self._held, self._paths = folder, dict[str, Json](), dict[str, Path]()
        self._ids: dict[tuple[str, str], str] = {}  # by kind and key
        self._named: dict[tuple[str, str], str] = {}
        for path in folder.glob("*.json") if folder else ():
            kind, key, own_id = path.stem.split("-")
            self._ids[kind, key], self._paths[own_id] = own_id, path

    def ids(self, config: Data) -> dict[str, str]:
        """Of a trial's decisions, by their kinds."""
        return {kind: found for kind in OF_A_TRIAL if (found := self._ids.get((kind, key_of(kind, config))))}

    def expect(self, config: Data, ids: dict[str, str]) -> None:
        """A trial with this config has begun on these decisions, so no others will do for it."""
        named = {(str(kind), key_of(kind, config)): ids[kind] for kind in OF_A_TRIAL if kind in ids}
        self._named |= named
        self._ids |= named

    def find(self, kind: Kind, config: Data) -> Json | None:
        if path := self._paths.get(wanted := self._ids.get((kind, key_of(kind, config)), "")):
            with suppress(FileNotFoundError, Damaged):
                return unseal(path.read_bytes())
        return self._held.get(wanted)

    def keep(self, kind: Kind, config: Data, decision: Json, own_id: str | None = None) -> None:
        """A new one's id is a hash of it. So one whose file was lost may be made again, if it comes out the same."""
        content, place = seal(decision), (kind, key := key_of(kind, config))
        own_id = own_id or hashlib.sha256(key.encode() + content).hexdigest()[:20]
        if self._named.get(place, own_id) != own_id:
            raise InputError(f"this job has lost its {kind} of the data, and this bp makes another: start it again")
        if replaced := self._paths.pop(self._ids.get(place, ""), None):
            replaced.unlink(missing_ok=True)
        self._ids[place] = own_id
        if self._folder:
            self._paths[own_id] = self._folder / f"{kind}-{key}-{own_id}.json"
            write_atomically(self._paths[own_id], content)
        else:
            self._held[own_id] = decision

    def once(self, kind: Kind, config: Data, decide: Callable[[], Json]) -> Json:
        if (decision := self.find(kind, config)) is None:
            self.keep(kind, config, decision := decide())
        return decision

    def adopt(self, config: Data, data: Json, encoder: Json) -> None:
        """Takes over the decisions of a stored run, from its data.json and encoder.json."""
        if (reading := data["reading"]) and not reading["main"] and (known := self.find("reading", config)):
            # It names only the columns that it used, and another run of its sweep may have used more.
            reading = known | {"columns": reading["columns"] | known["columns"]}
        for kind, decision in zip(OF_A_TRIAL, (reading, data["split"], encoder), strict=True):
            if decision:
                own_id = data["decisions"].get(kind) or self._named.get((kind, key_of(kind, config)))
                self.keep(kind, config, decision, own_id)
