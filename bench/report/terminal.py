"""A document drawn in a terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from bench.report.advice import Advice
from bench.report.document import (
    Bars,
    Card,
    Details,
    Grid,
    Heading,
    Lead,
    Notes,
    Part,
    Section,
    Warnings,
)
from bench.report.text import printable

_BAR_WIDTH = 30
_OUTCOME_STYLES = {"pass": "bold green", "inconclusive": "bold yellow"}


class _Unbroken(str):
    """A line that must still be one when it is copied."""


def print_document(sections: Sequence[Section]) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not be UTF-8
    out = Console(markup=False, emoji=False, highlight=False)
    for index, one in enumerate(sections):
        if index:
            out.print()
        if one.title:
            out.rule(Text(printable(one.title), "bold"), align="left", style="dim")
        for before, part in zip([None, *one.parts], one.parts, strict=False):
            follows_text = isinstance(before, str | Lead | Heading)
            if before and not (follows_text and isinstance(part, Notes | Warnings)):
                out.print()
            for drawn in _drawn(part):
                out.print(drawn, soft_wrap=isinstance(drawn, _Unbroken))


def _drawn(part: Part) -> Iterator[RenderableType]:
    match part:
        case Advice():
            yield printable(part.text)
            yield _Unbroken(f"  {printable(part.command)}")
        case Details():
            yield Text(printable(part.summary), "bold")
            for grid in part.grids:
                yield ""
                yield from _drawn(grid)
        case str():
            yield printable(part)
        case Lead():
            yield Text(printable(part.text), "bold")
        case Heading(outcome=str(outcome)):
            yield Text.assemble(
                (outcome, _OUTCOME_STYLES.get(outcome, "bold red")), ": ", printable(part.text)
            )
            yield from map(printable, part.lines)
        case Heading():
            yield Text(printable(part.text), "bold")
            yield from map(printable, part.lines)
        case Notes():
            yield from _bullets(part.lines, "-")
        case Warnings():
            yield from _bullets(part.lines, "!", "yellow")
        case Card():
            yield Text(printable(part.title), "bold")
            yield Padding(_card_body(part), (0, 0, 0, 2), expand=False)
        case Bars():
            remark = printable(part.remark and f"  {part.remark}")
            yield Text.assemble((printable(part.title), "bold"), (remark, "dim"))
            if part.shares:
                yield _bars(part.shares)
        case Grid():
            if part.caption:
                yield printable(part.caption)
            yield _table(part)


def _card_body(card: Card) -> Text:
    body = Text(printable("   ".join(card.facts)))
    body.append(f"\n{printable(card.label)}", "yellow").append(f": {printable(card.detail)}")
    if card.quote is not None:
        body.append(f"\n> {printable(card.quote)}", "dim")
    return body


def _bars(shares: Iterable[tuple[str, float]]) -> Table:
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, share in shares:
        bar = ProgressBar(1, share, _BAR_WIDTH, complete_style="cyan", finished_style="cyan")
        grid.add_row(bar, f"{share:6.1%}", Text(printable(label)))
    return grid


def _bullets(lines: Iterable[str], mark: str, style: str = "") -> Iterator[RenderableType]:
    """Draw a list whose long lines wrap under their own start."""
    for line in lines:
        grid = Table.grid(padding=(0, 1))
        grid.add_column(style=style, no_wrap=True)
        grid.add_column(overflow="fold")
        grid.add_row(mark, printable(line.text if isinstance(line, Advice) else line))
        yield grid
        if isinstance(line, Advice):
            yield _Unbroken(f"    {printable(line.command)}")


def _table(grid: Grid) -> Table:
    """Draw a table, in which a cell that does not fit is wrapped and never cut."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(grid.headers):
        justify: JustifyMethod = "left" if index in grid.text_places else "right"
        table.add_column(printable(header), justify=justify, overflow="fold")
    for row in grid.rows:
        table.add_row(*map(printable, row))
    return table
