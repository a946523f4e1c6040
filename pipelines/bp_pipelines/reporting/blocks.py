"""A report is a sequence of lines and tables. It is shown on a terminal, as text, as HTML, or as Markdown."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.table import Table

from bp_pipelines.reporting.terminal import plain_console, printable


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def cells(self) -> list[list[str]]:
        def text(cell: object) -> str:
            return "" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else printable(cell)

        return [list(map(text, row)) for row in self.rows]

    def for_a_terminal(self) -> Table:
        table = Table(box=None, pad_edge=False)
        for name in self.header:
            table.add_column(printable(name), overflow="fold")
        for row in self.cells():
            table.add_row(*row)
        return table


@dataclass(frozen=True)
class Marked:
    """A line in which some words lead to a page, or with None are emphasised, where that can be shown."""

    text: str
    marks: Mapping[str, str | None]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Command:
    purpose: str
    line: str

    def __str__(self) -> str:
        return f"{self.purpose}: {self.line}"


Block = str | Grid | Marked | Command


def emphasised(beginning: str, rest: str = "") -> Marked:
    return Marked(f"{beginning} {rest}".strip(), {beginning: None})


def show(blocks: Iterable[Block]) -> None:
    """On standard output."""
    for block in blocks:
        if isinstance(block, Grid):
            plain_console(stderr=False).print(block.for_a_terminal())
        else:
            print(printable(block))


def as_text(blocks: Iterable[Block]) -> str:
    def aligned(grid: Grid) -> str:
        rows = [list(map(printable, grid.header)), *grid.cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    return "\n".join(aligned(block) if isinstance(block, Grid) else printable(block) for block in blocks)


def as_html(blocks: Iterable[Block]) -> str:
    """The classes stop a notebook from taking text between dollar signs for a formula."""

    def row(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    def element(block: Block) -> str:
        if not isinstance(block, Grid):
            return f"<p>{html.escape(printable(block))}</p>" if str(block).strip() else ""
        body = "".join(row(cells, "td") for cells in block.cells())
        return f"<table><thead>{row(map(printable, block.header), 'th')}</thead><tbody>{body}</tbody></table>"

    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(element, blocks))}</div>'


class Readable(ABC):
    """A result that shows its report at Python's prompt and in a notebook."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())
