"""The rows of a CSV file or a sheet."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bench.errors import BenchError
from bench.settings import TaskSettings
from bench.tasks.faults import Fault, FaultList, listed, quoted
from bench.tasks.files.columns import (
    ID_NAMES,
    find_column,
    find_state_column,
    gold_column_names,
    mapping_note,
    require_column,
)
from bench.tasks.files.header import UNCALCULATED, Table
from bench.tasks.files.rows import Row

_SENTENCE = re.compile(r"\S+ \S+.*[.!?]$|(\S+ ){6}|.*\n")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!|SPILL!)")
_TOTALS = ("total", "totals", "grand total", "total:")


@dataclass(frozen=True)
class Layout:
    """Each part's column, by name."""

    state: list[str]
    id: str | None
    gold: dict[str, str]
    unused: list[str]


def find_layout(
    table: Table, source: TaskSettings, question_ids: Collection[str], name: str
) -> Layout:
    columns = table.columns
    gold = {}
    for question_id, wanted in gold_column_names(source, question_ids).items():
        if question_id in source.gold_columns:
            gold[question_id] = require_column("--gold", wanted, columns, name)
        elif column := find_column(wanted, columns, name):
            gold[question_id] = column
    state = [require_column("--state-column", it, columns, name) for it in source.state_columns]
    named = source.id_column and require_column("--id-column", source.id_column, columns, name)
    ids = (find_column(wanted, columns, name) for wanted in ID_NAMES)
    case_id = named or next(
        (column for column in ids if column and column not in gold.values()), None
    )
    free = [column for column in columns if column not in ("", case_id, *state, *gold.values())]
    if not state:
        samples = {column: _sample(table, columns.index(column)) for column in free}
        state = [require_column("state", find_state_column(samples, name), columns, name)]
        if not table.known_columns and _SENTENCE.match(state[0][:200]):
            raise BenchError(
                f"{name}: the table seems to have no header. Add a first row that names the "
                "columns, or if there is one, name the state's column with --state-column."
            )
    return Layout(state, case_id, gold, [column for column in free if column not in state])


def _sample(table: Table, index: int) -> list[str]:
    return [cells[index] for _, cells in table.sample if index < len(cells)]


class TableRows:
    """`notes` is complete once the rows have been read."""

    def __init__(self, table: Table, layout: Layout, faults: FaultList, is_sheet: bool) -> None:
        self._table, self._layout, self._faults, self._is_sheet = table, layout, faults, is_sheet
        self._unit = "row" if is_sheet else "line"
        self.notes = mapping_note(layout.state, layout.id, layout.gold, layout.unused)
        if table.rows_above:
            place = f"{self._unit} {table.header_number}"
            self.notes.insert(0, f"The header is {place}. What stands above it is skipped.")

    def __iter__(self) -> Iterator[Row]:
        layout = self._layout
        for place, cells in self.records():
            state = {column: cells.get(column, "") for column in layout.state}
            gold = {name: cells.get(column) for name, column in layout.gold.items()}
            case_id = cells.get(layout.id) if layout.id else None
            if not any(state.values()):
                message = f"{listed(state)} is empty. Fill it in, or delete the {self._unit}"
                self._faults.add(place, Fault(("state",), message))
            elif UNCALCULATED in (case_id, *state.values(), *gold.values()):
                message = (
                    "a formula has no saved result. Open the file in a spreadsheet and save it"
                )
                self._faults.add(place, Fault((), message))
            elif error := next(filter(_SPREADSHEET_ERROR.fullmatch, state.values()), None):
                message = f"holds the spreadsheet error {error}. Mend its formula"
                self._faults.add(place, Fault(("state",), message))
            else:
                whole = state if len(state) > 1 else state[layout.state[0]]
                yield Row(place, whole, case_id, gold={**gold})

    def records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row of data by column name, with its place."""
        columns = self._table.columns
        width = max(index for index, name in enumerate(columns, 1) if name)
        rows = self._table.rows()
        upcoming = next(rows, None)
        while upcoming:
            (number, cells), upcoming = upcoming, next(rows, None)
            place = f"{self._unit} {number}"
            first = next(filter(None, cells))
            if upcoming is None and first.casefold() in _TOTALS:
                self.notes.append(f"Skipped {place}, the {quoted(first)} at the end.")
            elif cells == columns:
                self.notes.append("Skipped a repeat of the header.")
            elif not self._is_sheet and any(cells[width:]):
                message = f"has more cells than the header's {width}. Put quotes round its text"
                self._faults.add(place, Fault((), f"{message}, or name the column"))
            else:
                yield place, dict(zip(columns, cells, strict=False))
