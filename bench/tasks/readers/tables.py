"""Reading a CSV file or a sheet: finding its separator and its header, and making its cases."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

from bench.core.errors import BenchError
from bench.core.limits import MAX_COLUMNS, MAX_LINE_CHARS, refuse_too_many
from bench.core.validation import ErrorList, FieldError, listed, quoted
from bench.settings.model import TaskSettings
from bench.tasks.readers.cases import RawCase, set_times
from bench.tasks.readers.columns import (
    ID_NAMES,
    find_column,
    find_state_column,
    gold_column_names,
    is_prose,
    mapping_note,
    require_column,
)
from bench.tasks.readers.labelling import is_labelling_sheet, remark_columns, restored_state
from bench.tasks.readers.spelling import normalize, number_in, unescape_formula
from bench.tasks.readers.text import Text
from bench.tasks.readers.times import find_times

Cells = tuple[int, list[str]]
"""A row's number as the user's program shows it, and its cells."""

UNCALCULATED = "#UNCALCULATED!"
"""The cell of a formula that was saved without its result, as libraries save them."""

SAMPLE_ROWS = 50
_LONGEST_NAME_CHARS = 500


@dataclass(frozen=True)
class Table:
    header_number: int
    columns: list[str]
    known_columns: int
    """How many bear a name that was looked for."""
    rows_above: int
    sample: list[Cells]
    """The first rows under the header."""
    rest: Iterator[Cells]

    def rows(self) -> Iterator[Cells]:
        return chain(self.sample, self.rest)


def find_table(
    rows: Iterable[Cells], known_names: Collection[str] | None, file_name: str
) -> Table | None:
    """Find the header and the rows under it. Return None if every row is blank.

    `known_names` are the normalized names to look for, or None if there is no header.
    """
    filled = _filled(rows, file_name)
    start = list(islice(filled, SAMPLE_ROWS))
    if not start:
        return None
    grid = [cells for _, cells in start]
    if known_names is None:
        numbers = [str(number + 1) for number in range(max(map(len, grid)))]
        return Table(0, numbers, len(numbers), 0, start, filled)
    known = [_count_known(cells, known_names) for cells in grid]
    index = _known_header(grid, known)
    if index is None:
        index = _first_full_row(grid)
    if is_labelling_sheet(grid[index]):
        start, filled = list(_unescaped_rows(start)), _unescaped_rows(filled)
    return Table(*start[index], known[index], index, start[index + 1 :], filled)


def _unescaped_rows(rows: Iterable[Cells]) -> Iterator[Cells]:
    return ((number, list(map(unescape_formula, cells))) for number, cells in rows)


def refuse_too_wide(number: int, cells: list[str], file_name: str) -> None:
    if len(cells) > MAX_COLUMNS and any(cells[MAX_COLUMNS:]):
        raise BenchError(f"{file_name}, row {number}: over the limit of {MAX_COLUMNS:,} columns")


def _filled(rows: Iterable[Cells], file_name: str) -> Iterator[Cells]:
    for number, cells in rows:
        refuse_too_wide(number, cells, file_name)
        tidy = [unicodedata.normalize("NFC", cell.strip()) for cell in cells[:MAX_COLUMNS]]
        if any(tidy):
            yield number, tidy


def _count_known(cells: list[str], known_names: Collection[str]) -> int:
    return len(
        {normalize(cell) for cell in cells if len(cell) < _LONGEST_NAME_CHARS} & {*known_names}
    )


def _known_header(grid: list[list[str]], known: list[int]) -> int | None:
    """Return the row with most known names. One is weak evidence, since data may hold it too."""
    widths = [sum(map(bool, cells)) for cells in grid]

    def is_header(index: int) -> bool:
        is_first_so_wide = widths[index] > max(widths[:index], default=0)
        is_lone_column = set(widths[index:]) == {1}
        return known[index] > 1 or (known[index] == 1 and (is_first_so_wide or is_lone_column))

    return max(filter(is_header, range(len(grid))), key=known.__getitem__, default=None)


def _first_full_row(grid: list[list[str]]) -> int:
    widths = [sum(map(bool, cells)) for cells in grid]
    [(usual, _)] = Counter(widths).most_common(1)
    least = min(usual, max(2, usual - 1))
    # pandas leaves the first column, its index, unnamed.
    has_index = all(cells[0].isdigit() for cells in grid[1:]) and not grid[0][0]
    return 0 if has_index else next(index for index, width in enumerate(widths) if width >= least)


_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([,;\t|])"?\n')
_EDGES_KEPT = 10_000
_Quoting = Literal["strict", "lenient", "none"]


class _BrokenQuotesError(BenchError):
    pass


def delimited_table(text: Text, known_names: Collection[str] | None) -> Table | None:
    hint = _EXCEL_HINT.match(text.start)
    names = known_names or ()
    separator = (
        hint[1]
        if hint
        else max(_SEPARATORS, key=lambda separator: _separator_score(text, separator, names))
    )
    quoting: _Quoting = "strict"
    try:
        rows = _checked_for_stray_quotes(_rows(text, separator, quoting), separator, text.name)
        refuse_too_many(islice(rows, known_names is not None, None), text.name)
    except _BrokenQuotesError:
        if separator != "\t":
            raise
        # Most programs write TSV with no quoting at all.
        quoting = "none"
        text.notes.append("Quotes are read as text, since they don't enclose whole cells.")
    return find_table(_rows(text, separator, quoting), known_names, text.name)


def _checked_for_stray_quotes(
    rows: Iterable[Cells], separator: str, file_name: str
) -> Iterator[list[str]]:
    """Yield the filled rows, and refuse two stray quotes that made one cell of several rows.

    Each line of such a row is as wide as a row. Prose has commas, so outside TSV it also takes a
    label, such as `billing`, at the same end of one of its lines and of a row.
    """
    edges: set[tuple[int, str]] = set()
    suspects: list[tuple[int, set[tuple[int, str]]]] = []
    for number, cells in rows:
        if not any(cells):
            continue
        yield cells
        whole = separator.join(cells)
        lines = [line.split(separator) for line in whole.split("\n")] if "\n" in whole else []
        if len(cells) > 1 and {*map(len, lines)} == {len(cells)}:
            inner = {
                *((-1, line[-1]) for line in lines[:-1]),
                *((0, line[0]) for line in lines[1:]),
            }
            suspects.append((number, inner))
        if len(edges) < _EDGES_KEPT:
            edges |= {(index, cells[index]) for index in (0, -1) if cells[index]}
    for number, inner in suspects:
        if separator == "\t" or inner & edges:
            raise _BrokenQuotesError(
                f"{file_name}, line {number}: a quote opens a cell that takes in the rows below. "
                "Put quotes round the whole cell, and double those inside it."
            )


def _separator_score(
    text: Text, separator: str, known_names: Collection[str]
) -> tuple[int, bool, float]:
    """Score a separator: by the header's known names, and by rows as wide as the header."""
    try:
        start = islice(_rows(text, separator, "lenient"), SAMPLE_ROWS * 10)
        table = find_table(start, known_names, text.name)
    except BenchError:
        # Any other separator would hide this problem by reading each line as one cell.
        return 0, separator in text.start.partition("\n")[0], 0
    if table is None:
        return 0, False, 0
    width = len(table.columns)
    even = sum(len(cells) == width for _, cells in table.sample) / max(1, len(table.sample))
    is_table = width > 1 and (not table.rows_above or even > 0.8)
    return table.known_columns, is_table, even


def _rows(text: Text, separator: str, quoting: _Quoting) -> Iterator[Cells]:
    line, row_chars = 1, 0

    def lines() -> Iterator[str]:
        nonlocal row_chars
        for each in text.lines():
            row_chars += len(each)
            if row_chars > MAX_LINE_CHARS + 1:
                raise BenchError(
                    f"{text.name}, line {line}: the row is longer than the limit of "
                    f"{MAX_LINE_CHARS:,} characters. Is a quote left open?"
                )
            yield each

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    reader = csv.reader(
        lines(),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=quoting == "strict",
    )
    try:
        for cells in reader:
            refuse_too_wide(line, cells, text.name)
            if line > 1 or not _EXCEL_HINT.match(text.start):
                yield line, cells
            line, row_chars = reader.line_num + 1, 0
    except csv.Error:
        raise _BrokenQuotesError(
            f"{text.name}, line {line}: a quote opens a cell, but none closes it at its end. "
            "Put quotes round the whole cell, and double those inside it."
        ) from None


_MIN_MESSAGE_WORDS = 4
_SENTENCE = re.compile(r"\S+ \S+.*[.!?]$|(\S+ ){6}|.*\n")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!|SPILL!)")
_TOTALS = ("total", "totals", "grand total", "total:")


@dataclass(frozen=True)
class Layout:
    """The names of the columns that hold each part of a case."""

    state: list[str]
    id: str | None
    gold: dict[str, str]
    unused: list[str]
    group: str | None = None


def find_layout(
    table: Table, source: TaskSettings, question_ids: Collection[str], name: str
) -> Layout:
    columns = table.columns
    if _header_looks_like_data(table, source):
        raise BenchError(
            f"{name}: the table seems to have no header. Give --no-header, which numbers the "
            "columns from 1. If the first row is a header, name a --state-column."
        )
    gold = {}
    for question_id, wanted in gold_column_names(source, question_ids).items():
        if question_id in source.gold_columns:
            gold[question_id] = require_column("--gold", wanted, columns, name)
        elif column := find_column(wanted, columns, name):
            gold[question_id] = column
    state = [
        require_column("--state-column", column, columns, name) for column in source.state_columns
    ]
    named = source.id_column and require_column("--id-column", source.id_column, columns, name)
    ids = (find_column(wanted, columns, name) for wanted in ID_NAMES)
    case_id = named or next(
        (column for column in ids if column and column not in gold.values()), None
    )
    remarks = remark_columns(columns)
    group = source.group_column and require_column(
        "--group-column", source.group_column, columns, name
    )
    taken = ("", case_id, group, *state, *gold.values(), *remarks)
    free = [column for column in columns if column not in taken]
    if not state:
        samples = {column: _sample(table, columns.index(column)) for column in free}
        state = [require_column("state", find_state_column(samples, name), columns, name)]
    return Layout(state, case_id, gold, [column for column in free if column not in state], group)


def _header_looks_like_data(table: Table, source: TaskSettings) -> bool:
    if table.known_columns > 1 or source.no_header:
        return False
    below = [cells for _, cells in table.sample if cells != table.columns]
    recurs = any(
        name and cells[index : index + 1] == [name]
        for index, name in enumerate(table.columns)
        for cells in below
    )
    # People often leave the full stop out, and a lone column has no other sign of a header.
    is_lone_message = len(table.columns) == 1 and is_prose(table.columns, _MIN_MESSAGE_WORDS)
    prose = [name for name in table.columns if is_lone_message or _SENTENCE.match(name[:200])]
    is_named = any(find_column(column, prose, "") for column in source.state_columns)
    if table.known_columns:
        return recurs and bool(prose) and not is_named
    return recurs or (bool(prose) and not source.state_columns)


def _sample(table: Table, index: int) -> list[str]:
    return [cells[index] for _, cells in table.sample if index < len(cells)]


class TableRows:
    """The cases in a table's rows. `notes` is complete once they have been read."""

    def __init__(self, table: Table, layout: Layout, errors: ErrorList, is_sheet: bool) -> None:
        self._table, self._layout, self._errors, self._is_sheet = table, layout, errors, is_sheet
        self._unit = "row" if is_sheet else "line"
        first = dict(zip(table.columns, table.sample[0][1], strict=False)) if table.sample else {}
        unused = [column for column in layout.unused if column not in find_times(first)]
        self.notes = mapping_note(layout.state, layout.id, layout.gold, unused)
        if table.rows_above:
            place = f"{self._unit} {table.header_number}"
            self.notes.insert(0, f"The header is {place}. Everything above it is skipped.")

    def __iter__(self) -> Iterator[RawCase]:
        rows = list(self._cases())
        self.notes += set_times(rows)
        return iter(rows)

    def _cases(self) -> Iterator[RawCase]:
        layout = self._layout
        for place, cells in self.records():
            state = {column: cells.get(column, "") for column in layout.state}
            gold = {name: cells.get(column, "") for name, column in layout.gold.items()}
            case_id = cells.get(layout.id) if layout.id else None
            if not any(state.values()):
                message = f"{listed(state)} is empty. Fill it in, or delete the {self._unit}"
                self._errors.add(place, FieldError(("state",), message))
            elif UNCALCULATED in (case_id, *state.values(), *gold.values()):
                message = "a formula has no saved result. Open and save the file in a spreadsheet"
                self._errors.add(place, FieldError((), message))
            elif error := next(filter(_SPREADSHEET_ERROR.fullmatch, state.values()), None):
                message = f"holds the spreadsheet error {error}. Fix its formula"
                self._errors.add(place, FieldError(("state",), message))
            else:
                whole = state if len(state) > 1 else state[layout.state[0]]
                group = cells.get(layout.group) if layout.group else None
                row = RawCase(place, restored_state(cells, whole), case_id, gold={**gold})
                row.group, row.logged_times = group, find_times(cells)
                yield row

    def records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each data row's place, and its cells by column name."""
        columns = self._table.columns
        width = max(index for index, name in enumerate(columns, 1) if name)
        rows = self._table.rows()
        upcoming = next(rows, None)
        while upcoming:
            (number, cells), upcoming = upcoming, next(rows, None)
            place = f"{self._unit} {number}"
            first = next(filter(None, cells))
            if upcoming is None and first.casefold() in _TOTALS and self._is_totals_row(cells):
                self.notes.append(f"Skipped {place}, the {quoted(first)} at the end.")
            elif cells == columns:
                self.notes.append("Skipped a repeat of the header.")
            elif not self._is_sheet and any(cells[width:]):
                message = f"has more cells than the header's {width}. Put quotes round its text"
                self._errors.add(place, FieldError((), f"{message}, or name the column"))
            else:
                yield place, dict(zip(columns, cells, strict=False))

    def _is_totals_row(self, cells: list[str]) -> bool:
        """Return whether a row that says "total" holds sums, and is not a case with that text."""
        columns, layout = self._table.columns, self._layout
        filled = {name: cell for name, cell in zip(columns, cells, strict=False) if cell}
        state = [filled[name] for name in layout.state if name in filled]
        if all(number_in(cell) is not None for cell in state):
            return True
        if state[0].casefold() not in _TOTALS or len(filled) == 1:
            return False
        above = [row for _, row in self._table.sample if row is not cells]
        labels = {name: filled[name] for name in layout.gold.values() if name in filled}
        is_seen = (
            any(row[columns.index(name) :][:1] == [cell] for row in above)
            for name, cell in labels.items()
        )
        return all(number_in(cell) is not None for cell in labels.values()) and not (
            labels and all(is_seen)
        )
