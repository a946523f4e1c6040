"""Jobs that a command left unfinished under outputs/: finding them, and telling MLflow of those that were killed."""

from contextlib import suppress
from pathlib import Path

from bp_pipelines.config.schema import Tracking
from bp_pipelines.errors import InputError, redact
from bp_pipelines.jobs.job import OUTPUTS, Busy, Job
from bp_pipelines.storage import read_json
from bp_pipelines.tracking.receipts import Receipts
from bp_pipelines.tracking.tracker import Tracker

_MARKING_SECONDS = 20.0


def unfinished() -> list[Path]:
    """Newest first."""
    headers = []
    for path in OUTPUTS.glob("*/job.json"):
        try:
            headers.append((read_json(path)["created"], path.parent))
        except (OSError, ValueError, KeyError):  # it has just ended, or is some other program's
            continue
    return [folder for _, folder in sorted(headers, reverse=True)]


def matching(name: str) -> list[Path]:
    """By a folder's name, or the start of the id of any of its runs."""
    return [
        folder
        for folder in unfinished()
        if name in ("last", folder.name) or any(run_id.startswith(name) for run_id in Receipts(folder).run_ids.values())
    ]


def stored_tracking(job: Job, current: Tracking) -> Tracking | None:
    """A password is never stored, so it has to come from the current command. None if it does not."""
    stored = job.header["tracking"]
    uri = current.uri if redact(current.uri) == stored["uri"] else stored["uri"]
    return None if "***" in uri else Tracking(**stored | {"uri": uri})


def mark_abandoned(current: Tracking) -> None:
    """A sender marks its runs KILLED when its driver dies. This is for when it could not, or was killed too."""
    for folder in unfinished():
        if Receipts(folder).state == "killed":
            continue
        try:
            job = Job(folder)
        except (Busy, OSError):
            continue
        try:
            if job.begun and (tracking := stored_tracking(job, current)):
                Tracker(job.folder, tracking).stop(_MARKING_SECONDS)
        except InputError:  # its store is out of reach, which is no reason to stop this command
            pass
        finally:
            job.close()


def first_free(folders: list[Path], name: str) -> Job:
    for folder in folders:
        with suppress(Busy):
            return Job(folder)
    raise InputError(f"{folders[0].name if name == 'last' else name} is still running in another process")
