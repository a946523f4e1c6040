"""A job, held by the one process that drives it: its header, its history, and the files of its results."""

import math
import re
import secrets
import shutil
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bp.objectives import Scores
from bp_pipelines.config.schema import Config
from bp_pipelines.errors import InputError, redact, refuse_undecodable
from bp_pipelines.records import checkpoints, events, journal
from bp_pipelines.records.checkpoints import Checkpoint
from bp_pipelines.records.folder import OUTPUTS, FoundHeader, JobFolder, find_header, place_of
from bp_pipelines.records.history import History
from bp_pipelines.records.lines import LineReader, LineWriter
from bp_pipelines.records.spec import Header, Outline, Past, Spec
from bp_pipelines.records.stored import Stored
from bp_pipelines.serial import from_json, to_json
from bp_pipelines.storage import FORMAT, Json, replacing, seal, unseal, write_atomically
from bp_pipelines.upgrades.chain import upgrade_job


class Job:
    """This one is kept in memory alone, as an estimator's is, so it cannot be resumed."""

    folder: JobFolder | None = None

    def __init__(self, header: Header) -> None:
        self.header, self.history = header, History()
        self.past = header.past.history if header.past else History()
        self._files: dict[str, dict[str, bytes]] = {}

    @property
    def spec(self) -> Spec:
        return self.header.spec

    def amend(self, **changes: Any) -> None:
        """Of its header."""
        self.header = self.header.model_copy(update=changes)

    def begin(self, outline: Outline) -> None:
        self.amend(outline=outline)
        self.log(_started(self.header))

    def log(self, event: events.Event) -> None:
        self.history.add(event)

    def log_with_files(self, event: Any, files: dict[str, bytes]) -> None:
        event = replace(event, files={name: zlib.crc32(content) for name, content in files.items()})
        if place := place_of(event):
            self._stage(place, files)
        self.log(event)

    def staged(self, place: str) -> Stored:
        return Stored.of(self._files[place])

    def stored_trial(self, number: int) -> Stored:
        """A trial that has been completed has a second set of files."""
        return self.staged(f"completed/{number}" if number in self.history.completed else f"trials/{number}")

    def save_checkpoint(self, trial: int, network: str, checkpoint: Checkpoint) -> None:
        """`network` tells the trial's networks apart."""

    def latest_checkpoint(self, trial: int, network: str, up_to_epoch: float = math.inf) -> Checkpoint | None:
        return None

    def drop_checkpoints(self, trial: int) -> None:
        """Once its result has been logged."""

    def _stage(self, place: str, files: dict[str, bytes]) -> None:
        self._files[place] = files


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


def _started(header: Header) -> events.JobStarted:
    return events.JobStarted({"format": FORMAT} | to_json(header))


def _write_header(folder: JobFolder, header: Header) -> None:
    write_atomically(folder.header, seal(_started(header).header))


def _rewrite_journal(folder: JobFolder, lines: Iterable[Json], keep_old_as: str) -> None:
    with FileLock(folder.sender_lock):  # the last driver's sender may still be reading it
        if folder.journal.exists():
            shutil.copyfile(folder.journal, folder.path / keep_old_as)
        with replacing(folder.journal) as file:
            file.writelines(map(seal, lines))


def _mend(folder: JobFolder, found: FoundHeader) -> tuple[Header, bool]:
    """Brings the folder to today's format and drops what is damaged. Also says whether anything was lost."""
    if (header := found.header) is None:
        raise InputError(f"{folder.header} is damaged and has no copy, so the job cannot go on: start it again")
    upgraded_lines = None
    if found.older:
        stored, upgraded_lines = upgrade_job(found.older, list(LineReader(folder.journal).new()), folder.decisions)
        header = from_json(Header, stored)
    first = journal.Entry(_started(header), int(header.created * 1000), 0)

    def salvaged() -> Iterable[journal.Entry | None]:
        lines = LineReader(folder.journal).new() if upgraded_lines is None else upgraded_lines
        lines = (first.to_json() if line and line.get("event") == "JobStarted" else line for line in lines)
        return journal.salvage(first, map(journal.parse, lines), folder.has_whole_files)

    if (anything_lost := None in salvaged()) or upgraded_lines:
        whole = (entry.to_json() for entry in salvaged() if entry)
        _rewrite_journal(folder, whole, "journal.damaged.jsonl" if anything_lost else "journal.older.jsonl")
    _write_header(folder, header)
    return header, anything_lost


class JobOnDisk(Job):
    """It has a folder under outputs/, whose journal takes each event before the history does."""

    folder: JobFolder

    def __init__(self, folder: JobFolder, header: Header, lock: FileLock) -> None:
        super().__init__(header)
        self.folder, self._lock, self._numbering = folder, lock, journal.Numbering()
        self.opened = time.monotonic()
        self.is_new = self.has_lost_work = False
        for entry in journal.entries(LineReader(folder.journal)):
            self._numbering.entry(entry.event, entry.time)
            self.history.add(entry.event)
        self.journal = LineWriter(folder.journal)

    @staticmethod
    def create(spec: Spec, config: Config, outputs: Path = OUTPUTS, past: Past | None = None) -> "JobOnDisk":
        refuse_undecodable(redact(config.tracking.uri))
        folder = JobFolder(outputs.absolute() / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}")
        header = Header(created=time.time(), spec=spec, past=past, **_settings(config))
        try:
            folder.path.mkdir(parents=True)
            lock = take_lock(folder)
            _write_header(folder, header)
            job = JobOnDisk(folder, header, lock)
        except OSError as error:
            shutil.rmtree(folder.path, ignore_errors=True)
            raise InputError(f"cannot write to {outputs.absolute()}: {error.strerror}") from None
        job.is_new = True
        return job

    @staticmethod
    def open(folder: JobFolder) -> "JobOnDisk":
        """To go on with it. A job in an older format is upgraded, and a damaged one is mended."""
        lock = take_lock(folder)
        try:
            for cut_short in folder.path.rglob(".*.partial"):
                cut_short.unlink()
            folder.marked.unlink(missing_ok=True)
            header, anything_lost = _mend(folder, find_header(folder))
            job = JobOnDisk(folder, header, lock)
        except BaseException:
            lock.release()
            raise
        job.has_lost_work = anything_lost
        return job

    @contextmanager
    def being_filled(self) -> Iterator["JobOnDisk"]:
        """A new job takes what it needs from earlier runs within this, and is removed if that fails."""
        try:
            yield self
        except BaseException:
            self.remove()
            self.close()
            raise

    def remember_settings(self, config: Config) -> None:
        self.amend(**_settings(config), spec=self.spec.with_budget(config.sweep))

    def amend(self, **changes: Any) -> None:
        super().amend(**changes)
        _write_header(self.folder, self.header)

    def log(self, event: events.Event) -> None:
        self.journal.append(self._numbering.entry(event, time.time_ns() // 1_000_000).to_json())
        super().log(event)

    def curves(self, trials: Collection[int]) -> dict[int, list[Scores]]:
        """Read from the journal, so that the driver's memory does not grow with the epochs."""
        curves: dict[int, list[Scores]] = defaultdict(list)
        for raw in LineReader(self.folder.journal).raw():
            named = re.search(rb'"trial": ?(\d+)', raw)  # which is much faster than parsing every line
            if named and int(named[1]) in trials and (line := unseal(raw))["event"] == "EpochsTrained":
                curves[line["trial"]] += line["curve"]
        return curves

    def staged(self, place: str) -> Stored:
        return Stored.in_folder(self.folder.path / place)

    def _stage(self, place: str, files: dict[str, bytes]) -> None:
        """The disk is not waited for. If a power cut spoils a file, its checksum shows that, and it is made again."""
        shutil.rmtree(folder := self.folder.path / place, ignore_errors=True)
        for inner in {name.rpartition("/")[0] for name in files}:
            (folder / inner).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)

    def save_checkpoint(self, trial: int, network: str, checkpoint: Checkpoint) -> None:
        if not checkpoint.curve:  # then the journal has its curve, and must never be behind it
            self.journal.sync()
        checkpoints.write(self.folder.checkpoints(trial) / network, checkpoint)

    def latest_checkpoint(self, trial: int, network: str, up_to_epoch: float = math.inf) -> Checkpoint | None:
        return checkpoints.latest(self.folder.checkpoints(trial) / network, up_to_epoch)

    def drop_checkpoints(self, trial: int) -> None:
        shutil.rmtree(self.folder.checkpoints(trial), ignore_errors=True)

    def close(self) -> None:
        self.journal.close()
        self._lock.release()

    def remove(self) -> None:
        hidden = self.folder.path.with_name(f".{self.folder.name}")  # so that a half-removed folder is no job
        shutil.rmtree(self.folder.path.rename(hidden), ignore_errors=True)
