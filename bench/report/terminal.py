"""The console, and lists and tables that fit its width."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table

from bench.report.text import printable

_GAP = 2


def console(*, stderr: bool = False) -> Console:
    """It reads no markup and no emoji codes. Pass users' text through `printable` as well."""
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")  # a terminal may not be UTF-8
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def bullets(lines: Iterable[str], *, mark: str = "-", style: str = "") -> Table:
    """A list whose long lines wrap under their own start."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style=style, no_wrap=True)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(mark, printable(line))
    return grid


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: Collection[int] = (0,)
) -> RenderableType:
    """The `text_columns` are aligned left, and the figures right. No cell is ever cut."""
    columns = zip(*(map(printable, row) for row in (headers, *rows)), strict=True)
    return _FittedTable(
        [_Column(header, cells, at in text_columns) for at, (header, *cells) in enumerate(columns)]
    )


@dataclass(frozen=True)
class _Column:
    header: str
    cells: list[str]
    is_text: bool

    @property
    def least(self) -> int:
        """The width at which no word and no figure is broken."""
        whole = " ".join(self.cells).split() if self.is_text else self.cells
        return max(map(cell_len, [*self.header.split(), *whole]), default=0)

    @property
    def most(self) -> int:
        return max(map(cell_len, [self.header, *self.cells]))


@dataclass(frozen=True)
class _FittedTable:
    """rich would narrow the widest columns, and so break labels and intervals in two."""

    columns: list[_Column]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, columns in enumerate(self._parts(options.max_width)):
            made = Table(
                box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
            )
            for column, width in zip(columns, _widths(columns, options.max_width), strict=True):
                made.add_column(
                    column.header,
                    justify="left" if column.is_text else "right",
                    overflow="fold",
                    max_width=width,
                )
            for row in zip(*(column.cells for column in columns), strict=True):
                made.add_row(*row)
            if number:
                yield ""
            yield made

    def _parts(self, room: int) -> Iterator[list[_Column]]:
        """Columns that don't fit go in a further table, beside the first column again."""
        first, *others = self.columns
        part = [first]
        for column in others:
            if len(part) > 1 and _spare([*part, column], room) < 0:
                yield part
                part = [first]
            part.append(column)
        yield part


def _spare(columns: Sequence[_Column], room: int) -> int:
    return room + _GAP - sum(column.least + _GAP for column in columns)


def _widths(columns: Sequence[_Column], room: int) -> list[int]:
    """The spare room is shared evenly, and what a column does not need goes to the others."""
    widths, spare = [column.least for column in columns], max(0, _spare(columns, room))
    wants = sorted((column.most - widths[at], at) for at, column in enumerate(columns))
    for served, (wanted, at) in enumerate(wants):
        given = min(wanted, spare // (len(wants) - served))
        widths[at] += given
        spare -= given
    return widths
