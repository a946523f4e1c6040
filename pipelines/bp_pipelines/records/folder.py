"""Where things lie in a job's folder under outputs/, and what state the folder is in. Nothing here changes it."""

import copy
import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bp_pipelines.errors import Damaged
from bp_pipelines.records import events, journal
from bp_pipelines.records.lines import LineReader
from bp_pipelines.records.spec import Header
from bp_pipelines.serial import from_json
from bp_pipelines.storage import FORMAT, Json, checksums, unseal
from bp_pipelines.upgrades import chain

OUTPUTS = Path("outputs")
JOB_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def place_of(event: events.Event) -> str | None:
    """Of the files that go with it, if any do."""
    match event:
        case events.TrialEnded():
            return f"trials/{event.trial}"
        case events.TrialPaused() if event.files:
            return f"paused/{event.trial}"
        case events.TrialCompleted():
            return f"completed/{event.trial}"
        case events.LayersShown() if event.files:
            return "layers"
    return {events.WinnerScored: "winner", events.EnsembleChosen: "ensemble", events.JobEnded: "sweep"}.get(type(event))


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self.header = path / "job.json"
        self.journal = path / "journal.jsonl"
        self.receipts = path / "receipts.jsonl"
        self.driver_lock = path / "driver.lock"
        self.sender_lock = path / "sender.lock"
        self.marked = path / "marked"  # it exists once the runs of a damaged or older job have been marked as killed
        self.decisions = path / "data"  # how the data is read, split and encoded
        self.starting_weights = path / "start"

    def copy_of_weights(self, original: str) -> Path:
        return self.starting_weights / f"{hashlib.sha256(original.encode()).hexdigest()[:16]}.safetensors"

    def checkpoints(self, trial: int) -> Path:
        return self.path / "checkpoints" / str(trial)

    def files_of(self, event: events.Event) -> Path | None:
        """Where the files that go with an event are staged."""
        place = place_of(event)
        ends_a_run = isinstance(event, events.JobEnded) and not event.files and not (self.path / "sweep").exists()
        return None if place is None or ends_a_run else self.path / place

    def latest_files(self, trial: int) -> Path:
        """A trial that is to be completed has a second folder, and is completed before its model is used."""
        completed = self.path / "completed" / str(trial)
        return completed if completed.exists() else self.path / "trials" / str(trial)

    def has_whole_files(self, event: events.Event) -> bool:
        staged = self.latest_files(event.trial) if isinstance(event, events.WinnerChosen) else self.files_of(event)
        return staged is None or (staged.is_dir() and getattr(event, "files", {}).items() <= checksums(staged).items())


@dataclass(frozen=True)
class FoundHeader:
    header: Header | None  # None if no copy of it is whole
    is_damaged: bool  # whether job.json is
    older: Json | None = None  # as it is stored, if the folder is yet to be upgraded

    @property
    def has_begun(self) -> bool:
        """Without a header, it may have."""
        return self.header is None or self.header.outline is not None


def job_folders() -> list[JobFolder]:
    """Those in the working folder. Other programs keep things under outputs/ too, so the name must be one of ours."""
    found = sorted(
        {path.parent.absolute() for name in ("job.json", "journal.jsonl") for path in OUTPUTS.glob(f"*/{name}")}
    )
    return [JobFolder(path) for path in found if JOB_NAME.fullmatch(path.name)]


def find_header(folder: JobFolder) -> FoundHeader:
    """From job.json, or else from the journal's first event."""
    own, first_line = None, next(LineReader(folder.journal).new(), None)
    with suppress(Damaged, FileNotFoundError):
        own = unseal(folder.header.read_bytes())
    for preferred in (own, None):
        with suppress(KeyError, ValidationError):
            if stored := chain.stored_header(preferred, first_line):
                current = chain.upgraded("job", copy.deepcopy(stored) | {"events": []}, str(folder.header))
                current.pop("events")
                older = stored if stored["format"] < FORMAT else None
                return FoundHeader(from_json(Header, current), preferred is None, older)
    return FoundHeader(None, is_damaged=True)


def damaged_files(folder: JobFolder, found: FoundHeader, sent: int) -> list[str]:
    """Their names. Staged files are checked only for the events after byte `sent`, which MLflow does not have yet."""
    damaged = [path.name for path in (folder.journal, folder.receipts) if None in LineReader(path).new()]
    if found.is_damaged:
        damaged.insert(0, folder.header.name)
    if found.older:
        return damaged
    if found.has_begun and not any(LineReader(folder.journal).raw()):
        damaged.append(folder.journal.name)
    unsent = filter(None, map(journal.parse, LineReader(folder.journal, sent).new()))
    if not all(folder.has_whole_files(entry.event) for entry in unsent):
        damaged.append("results that were yet to be sent")
    return damaged
