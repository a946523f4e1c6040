"""Writing users' text to a terminal so that it stays text."""

import re
import sys

from rich.console import Console

from bp_pipelines.errors import redact


def printable(text: object) -> str:
    """Control characters are spelt out, since a terminal would obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], redact(str(text)))


def plain_console(*, stderr: bool, quiet: bool = False) -> Console:
    console = Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    return console


def say(text: str, quiet: bool = False) -> None:
    if not quiet:
        print(printable(text), file=sys.stderr)
