"""Jobs that a command left unfinished under outputs/: finding them, and telling MLflow of those that were killed."""

from collections.abc import Callable
from contextlib import suppress

from bp_pipelines.config.schema import Tracking
from bp_pipelines.errors import InputError, redact
from bp_pipelines.records.folder import FoundHeader, JobFolder, damaged_files, find_header, job_folders
from bp_pipelines.records.job import Busy, JobOnDisk, take_lock
from bp_pipelines.records.spec import Header, Spec
from bp_pipelines.tracking.location import sqlite_file
from bp_pipelines.tracking.receipts import Receipts, SenderState
from bp_pipelines.tracking.tracker import Tracker

_MARKING_SECONDS = 20.0


def _header(folder: JobFolder) -> Header | None:
    with suppress(OSError, InputError):
        return find_header(folder).header
    return None


def matching(name: str, store: str | None) -> list[JobFolder]:
    """By a folder's name, or the start of the id of any of its runs. Those of the store come first, then the newest."""

    def has_run(folder: JobFolder) -> bool:
        return any(run_id.startswith(name) for run_id in Receipts(folder.receipts).run_ids.values())

    def preference(folder: JobFolder) -> tuple[bool, float]:
        header = _header(folder)
        return (header.tracking.uri == redact(store or ""), header.created) if header else (False, 0.0)

    found = [folder for folder in job_folders() if name in ("last", folder.name) or has_run(folder)]
    return sorted(found, key=preference, reverse=True)


def searches_being_extended(store: str) -> list[str]:
    """The run ids of those finished searches in this store whose extensions are unfinished."""
    headers = [header for header in map(_header, job_folders()) if header and header.tracking.uri == redact(store)]
    return [header.past.run_id for header in headers if header.past and header.extends and header.past.run_id]


def unfinished_twin(spec: Spec) -> JobFolder | None:
    """The newest job here that the same command began. It may still be running."""

    def is_twin(header: Header | None) -> bool:
        if header is None or header.outline is None or header.past:
            return False
        return (header.spec.kind, header.spec.asked) == (spec.kind, spec.asked)

    return next((folder for folder in reversed(job_folders()) if is_twin(_header(folder))), None)


def open_first_free(folders: list[JobFolder], name: str) -> JobOnDisk:
    for folder in folders:
        with suppress(Busy):
            return JobOnDisk.open(folder)
    raise InputError(f"{folders[0].name if name == 'last' else name} is still running in another process")


def stored_tracking(header: Header, current: Tracking) -> Tracking | None:
    """A password is never stored, so it has to come from the current command. None if it does not."""
    uri = current.uri if redact(current.uri) == header.tracking.uri else header.tracking.uri
    return None if "***" in uri else header.tracking.model_copy(update={"uri": uri})


def _mark_without_reading(folder: JobFolder, tracking: Tracking) -> None:
    """For a job whose journal a sender cannot follow. Its folder is left as it is, but for a note that this is done."""
    is_missing = (store := sqlite_file(tracking.uri)) is not None and not store.exists()
    if not is_missing and not folder.marked.exists():
        from bp_pipelines.tracking.marking import mark_killed_anywhere

        if mark_killed_anywhere(tracking, folder.name):
            folder.marked.touch()


def _describe_damage(folder: JobFolder, found: FoundHeader, damaged: list[str]) -> str:
    advice = f"To redo what was lost: bp resume {folder.name}" if found.header else "It cannot go on: delete its folder"
    return f"note: the job in {folder.path} is set aside (damaged: {', '.join(damaged)}). {advice}"


def _attend_to(folder: JobFolder, current: Tracking, say: Callable[[str], None]) -> None:
    found, receipts = find_header(folder), Receipts(folder.receipts)
    if damaged := damaged_files(folder, found, receipts.offset):
        say(_describe_damage(folder, found, damaged))
    tracking = stored_tracking(found.header, current) if found.header else current
    if not tracking or not found.has_begun or receipts.state == SenderState.KILLED:
        return
    if damaged or found.older:
        _mark_without_reading(folder, tracking)
    else:
        Tracker(folder, tracking).stop(_MARKING_SECONDS)


def mark_abandoned(current: Tracking, say: Callable[[str], None]) -> None:
    """A sender marks its runs KILLED when its driver dies. This is for when it could not, or was killed too."""
    for folder in job_folders():
        # It may be running, or have just ended, or its store may be out of reach. None of that stops this command.
        with suppress(Busy, OSError, InputError):
            lock = take_lock(folder)
            try:
                _attend_to(folder, current, say)
            finally:
                lock.release()
