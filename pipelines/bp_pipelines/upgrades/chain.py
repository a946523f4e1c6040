"""Running a stored document, or a job's whole folder, through the steps from its format to today's."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bp_pipelines.errors import Damaged, InputError
from bp_pipelines.storage import FORMAT, Json, seal, unseal, write_atomically
from bp_pipelines.upgrades import format1, format2, format3, format4

Read = Callable[[str], bytes]  # from a file's name to its content. It raises InputError if there is no such file
_STEPS = {1: format1.upgrade, 2: format2.upgrade, 3: format3.upgrade, 4: format4.upgrade}


def upgraded(kind: str, stored: Json, name: str) -> Json:
    """`kind` is job, run, sweep, model, encoder, data, checkpoint or start. The result has no format number."""
    if (number := int(stored.pop("format"))) > FORMAT:
        raise InputError(f"{name} has format {number}, and this bp reads up to {FORMAT}: upgrade bp")
    for step in range(number, FORMAT):
        stored = _STEPS[step](kind, stored)
    return stored


def document(name: str, read: Read) -> Json:
    """One of the JSON files of a run, a sweep or a model."""

    def parsed(file: str) -> Json:
        content = read(file)
        try:
            return dict(json.loads(content))
        except ValueError:
            raise InputError(f"the stored {file} is damaged: it is not JSON") from None

    try:
        stored = parsed(name)
    except InputError as missing:
        stored = {}
        with suppress(KeyError, InputError):
            stored = parsed(format1.MADE_FROM[name])
        if stored.get("format") != 1:
            raise missing from None
    return upgraded(name.removesuffix(".json").partition("-")[0], stored, name)


def stored_header(own: Json | None, first_line: Json | None) -> Json | None:
    """From job.json or its copy in the journal, with the format from which the job's folder must be upgraded."""
    spare = first_line["header"] if first_line and first_line.get("event") == "JobStarted" else None
    if spare and (not own or own["format"] < spare.get("format", 2)):  # which an upgrade that was cut short leaves
        own = {"format": 2} | spare
    # Releases up to format 4 went on with an older journal under their own number. Their steps only add fields.
    return own | {"format": 2} if own and own["format"] in (3, 4) else own


def upgrade_job(header: Json, lines: list[Json | None], decisions: Path) -> tuple[Json, list[Json | None]]:
    """Returns its header and its journal's lines, in which a damaged one is None. Its decisions are renamed."""
    for path in (path for path in decisions.glob("*.json") if path.name.count("-") == 1):
        kind, key = path.stem.split("-")
        with suppress(Damaged):
            both = upgraded("data", {"format": 2, kind: unseal(path.read_bytes())}, path.name)
            write_atomically(path.with_stem(f"{kind}-{key}-{kind}{key}"), seal(both[kind]))
        path.unlink()
    job = upgraded("job", header | {"events": lines}, "job.json")
    return job, job.pop("events")
