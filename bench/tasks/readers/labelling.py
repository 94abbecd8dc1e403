"""A sheet of cases for a person to label: how it is written, and read back as a task."""

import csv
import io
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from bench.core.questions import Case, Question, Request
from bench.tasks.readers.columns import STATE_NAMES
from bench.tasks.readers.spelling import escape_formula, normalize

MARK = "to label (from bench)"
"""The column that tells such a sheet from one whose apostrophes are the user's own."""
_HOLDS_JSON = "state is JSON"
CASE_ID = "case id"
CASE_HASH = "bench: case hash"
DRAWN_FROM = "bench: all disputes of"
DRAWN = "bench: drawn"
AT_RANDOM, BY_DOUBT = "at random", "by doubt"


@dataclass(frozen=True)
class SheetCase:
    case: Case
    case_hash: str
    remarks: Mapping[str, Mapping[str, str]]
    """By question id and then by heading, such as an arm's label."""


@dataclass(frozen=True)
class Sheets:
    """What people wrote in the sheets of a task."""

    options: dict[str, dict[str, str]] = field(default_factory=dict)
    """By case id, and then by question id."""
    chosen: Collection[tuple[str, str]] = ()
    """The case ids and questions whose rows were not drawn at random."""


def labelling_sheet(entries: Sequence[SheetCase], origin: Mapping[str, str]) -> bytes:
    """Return a CSV with a row for each case, and an empty column for each question.

    `origin` says how the cases were drawn. Every row has it, so that it survives sorting.
    """
    headings: dict[str, dict[str, None]] = {}
    for entry in entries:
        for name, remarks in entry.remarks.items():
            headings.setdefault(name, {}).update(dict.fromkeys(remarks))
    taken = {normalize(name) for entry in entries for name in entry.case.request.questions}
    state_column = next(name for name in STATE_NAMES if name not in taken)
    has_json = any(not isinstance(entry.case.request.state, str) for entry in entries)
    rows = []
    for entry in entries:
        state = entry.case.request.state
        text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
        row = {CASE_ID: entry.case.id, state_column: text, MARK: ", ".join(entry.remarks)}
        for name in headings:
            remarks = entry.remarks.get(name, {})
            row |= {name: ""} | {
                f"{name}: {heading}": remarks.get(heading, "") for heading in sorted(headings[name])
            }
        row[CASE_HASH] = f"h{entry.case_hash}"  # a spreadsheet takes 12e3 for a number
        row |= origin
        if has_json:
            row[_HOLDS_JSON] = "" if isinstance(state, str) else "yes"
        rows.append(row)
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerows(
        map(escape_formula, cells) for cells in (rows[0], *(row.values() for row in rows))
    )
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    return out.getvalue().encode("utf-8-sig")


def questions_file(entries: Sequence[SheetCase]) -> bytes | None:
    """Return a sheet's questions as JSON, or None if cases differ in the question for an id."""
    questions: dict[str, Question] = {}
    for entry in entries:
        for name in entry.remarks:
            asked = entry.case.request.questions[name]
            if questions.setdefault(name, asked) != asked:
                return None
    wire = Request(state="", questions=questions).to_wire()["questions"]
    for question in wire.values():
        # The sheet shows levels by name, and names such as 1 to 5 could pass for indexes.
        first = _counts_from(question["criteria"]) if question["type"] == "score" else None
        if first is not None:
            question["gold_from"] = first
    return json.dumps(wire, ensure_ascii=False, indent=2).encode()


def _counts_from(levels: Sequence[object]) -> int | None:
    with suppress(ValueError):
        first = int(str(levels[0]))
        if list(levels) == [str(first + step) for step in range(len(levels))]:
            return first
    return None


def is_labelling_sheet(columns: Sequence[str]) -> bool:
    return MARK in columns


def remark_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns that are only there to help the person who labels."""
    if not is_labelling_sheet(columns):
        return []
    return [name for name in columns if name in (MARK, _HOLDS_JSON) or ": " in name]


def restored_state(cells: Mapping[str, str], state: object) -> object:
    if cells.get(_HOLDS_JSON) and isinstance(state, str):
        with suppress(ValueError, RecursionError):  # edited since, and now plain text
            return json.loads(state)
    return state
