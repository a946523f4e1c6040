"""A run's name and its description, which a person may edit. bp changes one only while it is as bp left it."""

import zlib
from collections.abc import Mapping

from bp_pipelines.records.results import Status

NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
_SIGNATURES = {NAME: "bp.wrote.name", DESCRIPTION: "bp.wrote.description"}


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def given_name(name: str) -> dict[str, str]:
    """The tags for a name that the user has asked for. It replaces any other, and is then the user's own."""
    return {NAME: name, _SIGNATURES[NAME]: "no"}


def writable(tags: Mapping[str, str], held: Mapping[str, str]) -> dict[str, str]:
    """These tags, signed, and without any text that would replace an edited one among those that the run holds."""
    kept = dict(tags)
    for text, signature in _SIGNATURES.items():
        if text not in tags or signature in tags:
            continue
        if signature in held:
            is_unedited = held[signature] == _checksum(held.get(text, ""))
        else:  # there is no telling, and people mostly edit runs that have ended
            is_unedited = text not in held or not Status(held.get("bp.status", Status.RUNNING)).has_ended
        if is_unedited:
            kept[signature] = _checksum(tags[text])
        else:
            del kept[text]
    return kept
