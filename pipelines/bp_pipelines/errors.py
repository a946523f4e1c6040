"""Errors that are the user's to read, and the wording that they share."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class _Readable(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(_Readable, ValueError):
    """The input is wrong and nothing was started. Exit status 2."""


class JobError(_Readable):
    """Work that had started cannot go on. What is done stays under outputs/. Exit status 1."""


class Damaged(JobError):
    """A file that bp stored no longer holds what was written to it."""


@contextmanager
def interrupts_unwrapped() -> Iterator[None]:
    """Python and libraries may turn a KeyboardInterrupt into another error, above all in the middle of an import."""
    try:
        yield
    except Exception as error:
        earlier = error.__context__
        while earlier and not isinstance(earlier, KeyboardInterrupt):
            earlier = earlier.__context__
        if earlier:
            raise KeyboardInterrupt from None
        raise


@contextmanager
def paths_explained() -> Iterator[None]:
    """Even asking whether a path exists fails if its name is too long, or if a folder on the way is closed."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"cannot use {str(error.filename)[:200]}: {error.strerror}") from None


@contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {place}: {error.strerror}") from None


def refuse_undecodable(path: str) -> str:
    """Returns the path, if a record can hold it. Python keeps the bytes that it cannot decode as surrogates."""
    if re.search("[\udc80-\udcff]", path):
        encoding = sys.getfilesystemencoding()
        raise InputError(f"{path!a} is not text in this locale's {encoding}: rename it, or use its locale")
    return path


def refuse_url(path: str) -> str:
    """Returns the path, if it is one."""
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", path):
        raise InputError(f"{path} is a URL, and bp reads only files: download it, or give it as a data frame")
    return path


def suggest(wrong: object, right: Iterable[str]) -> str:
    """The rest of a sentence that names `wrong`: the nearest right value, or else the first few."""
    right = list(right)
    if close := difflib.get_close_matches(str(wrong), right, n=1):
        return f"did you mean {close[0]}?"
    return f"choose from {first_few(right)}"


def first_few(names: Sequence[str], most: int = 12) -> str:
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def redact(text: str) -> str:
    """Hides the credentials of any URI in the text."""
    text = re.sub(r"(://[^\s:/]*):\S*@", r"\1:***@", text)
    text = re.sub(r"(https?://)[^\s:/@]+@", r"\1***@", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|passwd|pwd|token|secret)=)[^\s&;]+", r"\1***", text)


def without_login(uri: str) -> str:
    """A server's address, for a browser."""
    return re.sub(r"://.*@", "://", uri).partition("?")[0].rstrip("/")


def brief(error: BaseException) -> str:
    """An exception as one line."""
    lines = redact(str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError("bp does not run on Windows itself: install it in WSL, which is Linux within Windows")
