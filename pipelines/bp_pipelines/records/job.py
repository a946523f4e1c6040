"""A job, held by the one process that drives it: its header, its journal, and the history that the journal tells."""

import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from bp.training import Scores
from bp_pipelines.config.schema import Config
from bp_pipelines.config.space import Space
from bp_pipelines.errors import InputError, redact
from bp_pipelines.records import events, format1, journal
from bp_pipelines.records.folder import JOB_NAME, OUTPUTS, FoundHeader, JobFolder, find_header
from bp_pipelines.records.history import History
from bp_pipelines.records.lines import LineReader, LineWriter
from bp_pipelines.records.serial import to_json
from bp_pipelines.records.spec import Header, Outline, Spec
from bp_pipelines.records.stored import StoredRun
from bp_pipelines.storage import FORMAT, Json, replacing, seal, write_atomically


class Busy(Exception):
    """Another process is driving this job."""


def take_lock(folder: JobFolder) -> FileLock:
    lock = FileLock(folder.driver_lock, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise Busy from None
    return lock


def _settings(config: Config) -> Json:
    tracking = config.tracking.model_copy(update={"uri": redact(config.tracking.uri)})
    return {"cluster": config.cluster, "tracking": tracking}


def _write_header(folder: JobFolder, header: Header) -> None:
    write_atomically(folder.header, seal({"format": FORMAT} | to_json(header)))


def _rewrite_journal(folder: JobFolder, entries: Iterable[journal.Entry | None], keep_old_as: str) -> None:
    with FileLock(folder.sender_lock):  # the last driver's sender may still be reading it
        shutil.copyfile(folder.journal, folder.path / keep_old_as)
        with replacing(folder.journal) as file:
            file.writelines(seal(entry.to_json()) for entry in entries if entry)


def _mend(folder: JobFolder, found: FoundHeader) -> tuple[Header, bool]:
    """Brings the folder to today's format and drops what is damaged. Also says whether anything was lost."""
    header = found.header
    if header is None:
        raise InputError(f"{folder.header} is damaged and has no copy, so the job cannot go on: start it again")
    if found.format == 1 and folder.journal.exists():
        header = format1.with_outline(header, folder.journal)
        _rewrite_journal(folder, format1.entries(header, folder.journal), "journal.format1.jsonl")
    if found.is_damaged or found.format < FORMAT:
        _write_header(folder, header)

    def salvaged() -> Iterable[journal.Entry | None]:
        first = journal.Entry(events.JobStarted(header), int(header.created * 1000), 0)
        return journal.salvage(first, map(journal.parse, LineReader(folder.journal).new()), folder.has_whole_files)

    if anything_lost := None in salvaged():
        _rewrite_journal(folder, salvaged(), "journal.damaged.jsonl")
    return header, anything_lost


class Job:
    def __init__(self, folder: JobFolder, header: Header, lock: FileLock) -> None:
        self.folder, self.header, self._lock = folder, header, lock
        self.opened = time.monotonic()
        self.is_new = self.has_lost_work = False
        self.history, self._numbering = History(), journal.Numbering()
        for entry in journal.entries(LineReader(folder.journal)):
            self._numbering.entry(entry.event, entry.time)
            self.history.add(entry.event)
        self.journal = LineWriter(folder.journal)

    @staticmethod
    def create(spec: Spec, config: Config, outputs: Path = OUTPUTS, name: str | None = None) -> "Job":
        folder = JobFolder(outputs.absolute() / (name or f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"))
        if folder.path.exists() or (name and not JOB_NAME.fullmatch(name)):
            raise InputError(f"cannot make the job's folder {folder.path}")
        header = Header(created=time.time(), spec=spec, **_settings(config))
        try:
            folder.path.mkdir(parents=True)
            lock = take_lock(folder)
            _write_header(folder, header)
            job = Job(folder, header, lock)
        except OSError as error:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise InputError(f"cannot write to {outputs.absolute()}: {error.strerror}") from None
        job.is_new = True
        return job

    @staticmethod
    def open(folder: JobFolder) -> "Job":
        """To go on with it. A job in an older format is migrated, and a damaged one is mended."""
        lock = take_lock(folder)
        try:
            for cut_short in folder.path.rglob(".*.partial"):
                cut_short.unlink()
            folder.marked.unlink(missing_ok=True)
            header, anything_lost = _mend(folder, find_header(folder))
            job = Job(folder, header, lock)
        except BaseException:
            lock.release()
            raise
        job.has_lost_work = anything_lost
        return job

    @property
    def spec(self) -> Spec:
        return self.header.spec

    @property
    def is_sweep(self) -> bool:
        return self.spec.kind == "sweep"

    def remember_settings(self, config: Config) -> None:
        self._amend(_settings(config) | {"spec": self.spec.with_budget(config.sweep)})

    def take_space(self, space: Space) -> None:
        """Before the job has begun."""
        self._amend({"spec": self.spec.model_copy(update={"space": space})})

    def begin(self, outline: Outline) -> None:
        self._amend({"outline": outline})
        self.log(events.JobStarted(self.header))

    def _amend(self, changes: Json) -> None:
        self.header = self.header.model_copy(update=changes)
        _write_header(self.folder, self.header)

    def log(self, event: events.Event) -> None:
        self.journal.append(self._numbering.entry(event, time.time_ns() // 1_000_000).to_json())
        self.history.add(event)

    def curves(self, trials: Collection[int]) -> dict[int, list[Scores]]:
        """Read from the journal, so that the driver's memory does not grow with the epochs."""
        curves: dict[int, list[Scores]] = defaultdict(list)
        for line in LineReader(self.folder.journal).new():
            is_wanted = line is not None and line.get("trial") in trials
            if is_wanted and (entry := journal.parse(line)) and isinstance(entry.event, events.EpochsTrained):
                curves[entry.event.trial] += entry.event.curve
        return curves

    def stored_trial(self, number: int) -> StoredRun:
        result = self.history.trials[number].result
        is_completed = result is not None and result.is_completed
        return StoredRun.in_folder(
            self.folder.latest_files(number) if is_completed else self.folder.trial_files(number)
        )

    def close(self) -> None:
        self.journal.close()
        self._lock.release()

    def remove(self) -> None:
        hidden = self.folder.path.with_name(f".{self.folder.name}")  # so that a half-removed folder is no job
        shutil.rmtree(self.folder.path.rename(hidden), ignore_errors=True)
