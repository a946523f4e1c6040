"""What can be known of a tracking URI without importing MLflow."""

import getpass
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from bp_pipelines.errors import InputError

# MLflow prints a link with an emoji as it ends a run, which fails in a locale that is not UTF-8.
WITHOUT_PRINTING = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


def sqlite_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])) if uri.startswith("sqlite:///") else None


def is_new_store(uri: str) -> bool:
    """Whether this is a SQLite file that is yet to be made, and can be."""
    path = sqlite_file(uri)
    if path is None or path.exists():
        return False
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"tracking.uri={uri} cannot be made: {folder} is not a folder that you can write to")
    return True


def user_at(uri: str) -> str | None:
    """The name with which one logs in to this server, or else the one on this machine. A container may have none."""
    login = re.match(r"https?://([^:/@]+):.*@", uri)
    if name := unquote(login[1]) if login else os.environ.get("MLFLOW_TRACKING_USERNAME"):
        return name
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None
