"""What every command has to say, as sections of plain parts, and their form in Markdown.

`terminal.py` and `page.py` draw the same parts. Nothing in them is markup: each renderer escapes
every string.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.report.advice import Advice
from bench.report.text import UNKNOWN, markdown, printable


@dataclass(frozen=True)
class Lead:
    """A paragraph that stands out."""

    text: str
    tiles: Sequence[tuple[str, str]] = ()
    """Its figures, each with a caption, for a page to show large."""
    outcome: str | None = None
    """The answer that it gives to "may I switch?"."""


@dataclass(frozen=True)
class Heading:
    """Opens one of several like items, such as the arms of a check."""

    text: str
    lines: Sequence[str] = ()
    outcome: str | None = None
    """`pass`, `regressed` or `inconclusive`."""


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


@dataclass(frozen=True)
class Warnings:
    lines: Sequence[str]


@dataclass(frozen=True)
class Card:
    """One finding about one case. Only a terminal draws it."""

    title: str
    facts: Sequence[str]
    label: str
    detail: str
    quote: str | None = None


@dataclass(frozen=True)
class Bars:
    """The probabilities of one answer. Only a terminal draws it."""

    title: str
    remark: str
    shares: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """How many columns, from the first, hold text and not figures."""
    caption: str = ""
    more_text_columns: Sequence[int] = ()

    @property
    def text_places(self) -> set[int]:
        return {*range(self.text_columns), *self.more_text_columns}

    def known(self) -> "Grid | None":
        """Drop the columns in which nothing is known. Return None if no figure is left."""
        columns = range(len(self.headers))
        unknown = [index for index in columns if all(row[index] == UNKNOWN for row in self.rows)]
        has_figures = any(index not in unknown for index in columns[self.text_columns :])
        return self.without(unknown) if has_figures else None

    def without(self, columns: Sequence[int]) -> "Grid":
        headers, *rows = (
            [cell for index, cell in enumerate(row) if index not in columns]
            for row in (self.headers, *self.rows)
        )
        return replace(self, headers=headers, rows=rows)


@dataclass(frozen=True)
class Details:
    """Tables about one thing, which an HTML page shows folded."""

    summary: str
    grids: Sequence[Grid]


Part = str | Details | Lead | Heading | Notes | Warnings | Card | Bars | Grid


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def section(title: str, *parts: Part | None) -> list[Section]:
    """Make a section of the parts that are not empty, as a list of one section or none."""
    kept = [part for part in parts if part and part not in (Notes([]), Warnings([]))]
    return [Section(title, kept)] if kept else []


def to_markdown(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    blocks = [f"# {markdown(title)}", _paragraph(subtitle)]
    for one in sections:
        if one.title:
            blocks.append(f"## {markdown(one.title)}")
        blocks += (block for part in one.parts for block in _markdown_blocks(part))
    return "\n\n".join(blocks) + "\n"


def _markdown_blocks(part: Part) -> Iterator[str]:
    match part:
        case str():
            yield _paragraph(part)
        case Details():
            yield f"### {markdown(part.summary)}"
            yield from (block for grid in part.grids for block in _markdown_blocks(grid))
        case Lead():
            yield f"**{markdown(part.text).strip()}**"
        case Heading():
            yield f"## {part.outcome + ': ' if part.outcome else ''}{markdown(part.text)}"
            yield from map(_paragraph, part.lines)
        case Notes():
            yield "\n".join(f"- {_paragraph(line)}" for line in part.lines)
        case Warnings():
            yield "\n".join(f"- **Warning:** {_paragraph(line)}" for line in part.lines)
        case Grid():
            if part.caption:
                yield _paragraph(part.caption)
            sides = [
                "---" if index in part.text_places else "--:" for index in range(len(part.headers))
            ]
            headers, *rows = (list(map(markdown, row)) for row in (part.headers, *part.rows))
            lines = headers, sides, *rows
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(text: str) -> str:
    """Escape a paragraph, so that even a label at its start can't open a list."""
    if isinstance(text, Advice):
        fence = "`" * (1 + max(map(len, re.findall("`+", text.command)), default=0))
        return f"{_paragraph(text.text)} {fence} {printable(text.command)} {fence}"
    return re.sub(r"^(\d+(?=[.)])|(?=[+-]))", r"\1\\", markdown(text).strip())
