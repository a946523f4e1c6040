"""Where things lie in a job's folder under outputs/, and what state the folder is in. Nothing here changes it."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bp_pipelines.errors import Damaged
from bp_pipelines.records import events, format1, journal
from bp_pipelines.records.lines import LineReader
from bp_pipelines.records.serial import from_json
from bp_pipelines.records.spec import Header
from bp_pipelines.storage import FORMAT, checksums, format_of, unseal

OUTPUTS = Path("outputs")
JOB_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def header(self) -> Path:
        return self.path / "job.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def receipts(self) -> Path:
        return self.path / "receipts.jsonl"

    @property
    def driver_lock(self) -> Path:
        return self.path / "driver.lock"

    @property
    def sender_lock(self) -> Path:
        return self.path / "sender.lock"

    @property
    def marked(self) -> Path:
        """It exists once the runs of a damaged or older job have been marked as killed."""
        return self.path / "marked"

    @property
    def decisions(self) -> Path:
        """How the data is read, split and encoded."""
        return self.path / "data"

    @property
    def starting_weights(self) -> Path:
        return self.path / "start"

    def copy_of_weights(self, original: str) -> Path:
        return self.starting_weights / f"{hashlib.sha256(original.encode()).hexdigest()[:16]}.safetensors"

    def checkpoints(self, trial: int) -> Path:
        return self.path / "checkpoints" / str(trial)

    def trial_files(self, trial: int) -> Path:
        return self.path / "trials" / str(trial)

    def completed_files(self, trial: int) -> Path:
        return self.path / "completed" / str(trial)

    def latest_files(self, trial: int) -> Path:
        """Only a trial that is to be completed ever has that folder, and is completed before its model is used."""
        return completed if (completed := self.completed_files(trial)).exists() else self.trial_files(trial)

    @property
    def winner_files(self) -> Path:
        return self.path / "winner"

    @property
    def ensemble_files(self) -> Path:
        return self.path / "ensemble"

    @property
    def sweep_files(self) -> Path:
        return self.path / "sweep"

    def files_of(self, event: events.Event) -> Path | None:
        """Where the files that go with an event are staged."""
        match event:
            case events.TrialEnded():
                return self.trial_files(event.trial)
            case events.TrialCompleted():
                return self.completed_files(event.trial)
            case events.WinnerScored():
                return self.winner_files
            case events.EnsembleChosen():
                return self.ensemble_files
            case events.JobEnded() if self.sweep_files.exists() or event.files:
                return self.sweep_files
        return None

    def has_whole_files(self, event: events.Event) -> bool:
        staged = self.latest_files(event.trial) if isinstance(event, events.WinnerChosen) else self.files_of(event)
        return staged is None or (staged.is_dir() and getattr(event, "files", {}).items() <= checksums(staged).items())


@dataclass(frozen=True)
class FoundHeader:
    header: Header | None  # None if no copy of it is whole
    format: int
    is_damaged: bool  # whether job.json is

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
    first = journal.parse(next(LineReader(folder.journal).new(), None))
    spare = first.event.header if first and isinstance(first.event, events.JobStarted) else None
    number, stored = FORMAT, None
    with suppress(Damaged, FileNotFoundError):
        stored = unseal(folder.header.read_bytes())
    if stored and "format" in stored:
        number = format_of(stored, str(folder.header))
        del stored["format"]
        if number == 1 and spare:  # a migration was cut short, after it had written the journal
            return FoundHeader(spare, FORMAT, is_damaged=True)
        with suppress(KeyError, ValueError):
            return FoundHeader(from_json(Header, format1.header(stored) if number == 1 else stored), number, False)
    return FoundHeader(spare, FORMAT, is_damaged=True)


def damaged_files(folder: JobFolder, found: FoundHeader, sent: int) -> list[str]:
    """Their names. Staged files are checked only for the events after byte `sent`, which MLflow does not have yet."""
    damaged = [folder.header] * found.is_damaged
    damaged += [path for path in (folder.journal, folder.receipts) if None in LineReader(path).new()]
    if found.format > 1 and found.has_begun and not any(LineReader(folder.journal).raw()):
        damaged.append(folder.journal)
    unsent = filter(None, map(journal.parse, LineReader(folder.journal, sent).new()))
    has_spoilt_results = not all(folder.has_whole_files(entry.event) for entry in unsent)
    return [path.name for path in damaged] + ["results that were yet to be sent"] * has_spoilt_results
