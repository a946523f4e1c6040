"""Blocks as Markdown for MLflow's descriptions, in which users' text stays text."""

import re
import shlex
from collections.abc import Iterable, Sequence

from bp_pipelines.errors import redact
from bp_pipelines.reporting.blocks import Block, Command, Grid, Marked

_WIDTH = 64  # of a command's lines, since MLflow widens a page rather than wrap them
_LONGEST = 5000  # that an older server takes
_LONGEST_WORD = 40
_GAP = "&emsp;"  # MLflow leaves none between a table's columns


def text(value: object) -> str:
    """Any character that Markdown might act on is written as its number. Very long words get places to break."""
    words = re.sub(rf"(\S{{{_LONGEST_WORD}}})(?=\S)", "\\1\u200b", " ".join(redact(str(value)).split()))
    markup = r"[\\`*<>&\[\]|~#$!@^]|(?<![^\W_])_|_(?![^\W_])|(?<=\S):(?=\S)|(?<=www)\.|^[-+=:]|(?<=\d)[.)](?= )"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", words)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else text(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {f'{_GAP} | '.join(map(_cell, cells))} |"

    return "\n".join([line(header), "|:--" * len(header) + "|", *map(line, rows)])


def command(line: str) -> str:
    """A block that a shell reads as that one line."""
    lines = [""]
    for word in shlex.split(line):
        first, *rest = (shlex.quote(word[at : at + _WIDTH]) for at in range(0, len(word) or 1, _WIDTH))
        if lines[-1] and len(lines[-1]) + len(first) > _WIDTH:
            lines.append("")
        lines[-1] += first
        lines += rest
        lines[-1] += " "
    return "\n".join(f"    {each}" for each in re.split("[\r\n]", "\\\n".join(lines).rstrip()))


def _paragraph(block: Block) -> str:
    if isinstance(block, Grid):
        return table(block.header, block.rows)
    if isinstance(block, Command):
        return f"{text(block.purpose)}:\n\n{command(block.line)}"
    line = text(block)
    for words, page in block.marks.items() if isinstance(block, Marked) else ():
        line = line.replace(shown := text(words), f"[{shown}]({page})" if page else f"**{shown}**", 1)
    return line


def document(blocks: Iterable[Block]) -> str:
    """Whole blocks are left out if it would be too long."""
    kept, room, notice = [], _LONGEST - 60, []
    for paragraph in filter(None, map(_paragraph, blocks)):
        if len(paragraph) + 2 > room:
            notice = ["Some details are left out, for want of room."]
        else:
            kept.append(paragraph)
            room -= len(paragraph) + 2
    return "\n\n".join([*kept, *notice])
