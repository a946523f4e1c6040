"""A table for LaTeX that needs no package, and in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from bp_pipelines.reporting.blocks import Grid
from bp_pipelines.reporting.terminal import printable

_SIGNS = {sign: f"\\{sign}" for sign in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
    "±": r"$\pm$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_OF_NUMBERS = re.compile(r"[-+\d][-+\d,.± \[\]*]*")


def _letter(letter: str) -> str:
    """One that LaTeX has no glyph for without a package is written as its number."""
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if letter in _SIGNS or letter.isascii():
        return _SIGNS.get(letter, letter)
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(letter):04X})"


def text(value: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", " ".join(printable(value).split()))))


def _cell(value: str) -> str:
    """The braces keep a first [ or * from being read as part of the line break before it."""
    if _OF_NUMBERS.fullmatch(value):
        return re.sub(r"[-+](?=\d)", r"$\g<0>$", value).replace("±", _SIGNS["±"])
    return f"{{{text(value)}}}" if value[:1] in ("[", "*") else text(value)


def _tabular(grid: Grid) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"    {' & '.join(map(_cell, cells))} \\\\"

    rows = grid.cells()
    alignments = ["r" if any(map(_OF_NUMBERS.fullmatch, column)) else "l" for column in zip(*rows, strict=True)]
    lines = [r"    \hline", line(grid.header), r"    \hline", *map(line, rows), r"    \hline"]
    return "\n".join([f"  \\begin{{tabular}}{{{''.join(alignments)}}}", *lines, r"  \end{tabular}"])


def table(grids: Sequence[Grid], caption: str, comments: Iterable[str]) -> str:
    lines = [
        *(f"% {text(each)}" for each in comments),
        r"\begin{table}",
        r"  \centering\footnotesize\setlength{\tabcolsep}{3pt}",
    ]
    lines += [f"  \\caption{{{text(caption)}}}", "\n  \\par\\medskip\n".join(map(_tabular, grids)), r"\end{table}"]
    return "\n".join(lines) + "\n"
