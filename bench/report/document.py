"""A report as plain text and tables, and its form in a terminal and in Markdown.

Nothing in these types is markup: each renderer escapes every string.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from bench.report.terminal import bullets, table
from bench.report.text import UNKNOWN, markdown, printable


@dataclass(frozen=True)
class Lead:
    """A paragraph that stands out."""

    text: str
    tiles: Sequence[tuple[str, str]] = ()
    """Its figures, each with a caption, for a page to show large."""


@dataclass(frozen=True)
class Warnings:
    lines: Sequence[str]


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    caption: str = ""

    def known(self) -> "Grid | None":
        """Without the columns in which nothing is known. None if no figure is left."""
        kept = [
            column
            for column in range(len(self.headers))
            if any(row[column] != UNKNOWN for row in self.rows)
        ]
        if not self.rows or kept[-1] < self.text_columns:
            return None
        headers, *rows = ([row[column] for column in kept] for row in (self.headers, *self.rows))
        return Grid(headers, rows, self.text_columns, self.caption)


Part = str | Lead | Warnings | Grid


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def section(title: str, *parts: Part | None) -> list[Section]:
    """The section, less its empty parts; nothing at all if none is left."""
    kept = [part for part in parts if part and part != Warnings([])]
    return [Section(title, kept)] if kept else []


def print_sections(out: Console, sections: Sequence[Section]) -> None:
    """The first section needs no title, since it opens the output."""
    for index, (title, parts) in enumerate((one.title, one.parts) for one in sections):
        if index:
            out.print()
            out.rule(Text(printable(title), "bold"), align="left", style="dim")
        for position, part in enumerate(parts):
            if position and not isinstance(part, Warnings):
                out.print()
            _print_part(out, part)


def _print_part(out: Console, part: Part) -> None:
    match part:
        case str():
            out.print(printable(part))
        case Lead():
            out.print(printable(part.text), style="bold")
        case Warnings():
            out.print(bullets(part.lines, mark="!", style="yellow"))
        case Grid():
            if part.caption:
                out.print(printable(part.caption))
            out.print(table(part.headers, part.rows, text_columns=range(part.text_columns)))


def to_markdown(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    blocks = [f"# {markdown(title)}", _paragraph(subtitle)]
    for one in sections:
        blocks.append(f"## {markdown(one.title)}")
        blocks += (block for part in one.parts for block in _markdown_blocks(part))
    return "\n\n".join(blocks) + "\n"


def _markdown_blocks(part: Part) -> Iterator[str]:
    match part:
        case str():
            yield _paragraph(part)
        case Lead():
            yield f"**{markdown(part.text).strip()}**"
        case Warnings():
            yield "\n".join(f"- **Warning:** {markdown(line)}" for line in part.lines)
        case Grid():
            if part.caption:
                yield _paragraph(part.caption)
            figures = len(part.headers) - part.text_columns
            headers, *rows = (list(map(markdown, row)) for row in (part.headers, *part.rows))
            lines = headers, ["---"] * part.text_columns + ["--:"] * figures, *rows
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(text: str) -> str:
    """A paragraph may start with a user's label, which must not open a list."""
    escaped = markdown(text).strip()
    return f"&#{ord(escaped[0])};{escaped[1:]}" if escaped[0] in "+-0123456789" else escaped
