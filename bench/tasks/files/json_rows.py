"""The rows of a JSON file. With `--questions`, a row's own keys serve as a table's columns do."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from bench.errors import BenchError
from bench.settings import TaskSettings
from bench.tasks.faults import (
    TOO_DEEP,
    Fault,
    FaultList,
    InvalidInputError,
    invalid,
    listed,
    quoted,
    suggestion,
)
from bench.tasks.files.columns import ID_NAMES, find_state_column, gold_column_names
from bench.tasks.files.dialects import Dialects
from bench.tasks.files.header import SAMPLE_ROWS
from bench.tasks.files.json_values import json_values
from bench.tasks.files.rows import Row
from bench.tasks.files.spelling import folded
from bench.tasks.files.text import Text
from bench.tasks.limits import MAX_COLUMNS

_SETS_OUT_A_REQUEST = {"state", "request", "questions"}


class JsonRows:
    """`notes` is complete once the rows have been read."""

    def __init__(
        self, text: Text, source: TaskSettings, shared_ids: list[str], faults: FaultList
    ) -> None:
        self._name, self._source, self._shared_ids, self._faults = (
            text.name,
            source,
            shared_ids,
            faults,
        )
        values = json_values(text, faults)
        sample = list(islice(values, SAMPLE_ROWS))
        self._values = chain(sample, values)
        self._named_gold = source.gold_columns
        self._wanted = gold_column_names(source, shared_ids or list(source.gold_columns))
        self._state_keys = list(source.state_columns) or self._find_state_key(sample)
        self._dialects = Dialects()
        self._gold_keys: dict[str, str] = {}
        self._unused: dict[str, None] = {}
        self._rows_with_own_questions = 0

    def __iter__(self) -> Iterator[Row]:
        for place, value in self._values:
            try:
                yield self._row(place, value)
            except InvalidInputError as error:
                self._faults.add(place, *error.faults)
            except RecursionError:
                self._faults.add(place, Fault((), TOO_DEEP))
        for name, key in self._named_gold.items():
            if name not in self._gold_keys:
                self._faults.raise_any()
                hint = suggestion(key, self._unused) if self._unused else ""
                raise BenchError(
                    f"--gold: no row of {self._name} has the key {quoted(key)}. {hint}"
                )

    @property
    def notes(self) -> list[str]:
        notes = list(self._dialects.notes)
        if self._state_keys:
            notes.append(f"State: {listed(self._state_keys)}.")
        if self._gold_keys:
            sources = (f"{name} from {quoted(key)}" for name, key in self._gold_keys.items())
            notes.append(f"Gold: {', '.join(sources)}.")
        if self._unused:
            notes.append(f"Not used: {listed(self._unused)}.")
        if self._shared_ids and self._rows_with_own_questions:
            count = f"{self._rows_with_own_questions:,}"
            notes.append(f"--questions is not used for the rows that have their own ({count}).")
        return notes

    def _find_state_key(self, sample: list[tuple[str, object]]) -> list[str]:
        rows = [value for _, value in sample if isinstance(value, dict)]
        if not rows or not self._shared_ids or any(_SETS_OUT_A_REQUEST & {*row} for row in rows):
            return []
        taken = {
            *ID_NAMES,
            "gold",
            folded(self._source.id_column or ""),
            *map(folded, self._wanted.values()),
        }
        keys = dict.fromkeys(key for row in rows for key in row if folded(key) not in taken)
        samples = {
            key: [as_cell(row.get(key)) for row in rows] for key in islice(keys, MAX_COLUMNS)
        }
        return [find_state_column(samples, self._name)]

    def _row(self, place: str, value: object) -> Row:
        if isinstance(value, str) and self._shared_ids:
            return Row(place, value)
        if not isinstance(value, dict):
            raise invalid((), "a case must be an object with `state` and `questions`")
        gold = self._take_gold(value, self._named_gold)
        state = self._take_state(value)
        if self._source.id_column:
            value["id"] = value.pop(_required_key(self._source.id_column, value, "id"))
        row = self._dialects.row(place, value, self._shared_ids)
        if self._state_keys:
            row.state = state
        if row.questions is None:
            row.gold = self._take_gold(value, self._wanted) | row.gold
        else:
            self._rows_with_own_questions += 1
        row.gold |= gold
        if len(self._unused) < MAX_COLUMNS:
            self._unused |= dict.fromkeys(value)
        return row

    def _take_state(self, fields: dict[str, Any]) -> object:
        state = {}
        for wanted in self._state_keys:
            key = _required_key(wanted, fields, "state")
            state[key] = fields.pop(key)
        return next(iter(state.values())) if len(state) == 1 else state

    def _take_gold(self, fields: dict[str, Any], wanted: dict[str, str]) -> dict[str, object]:
        keys = {name: key for name, it in wanted.items() if (key := _key_named(it, fields))}
        self._gold_keys |= keys
        # A number in a key of the user's own is no more surely an index than one in a cell.
        gold = {name: fields[key] for name, key in keys.items()}
        for key in keys.values():
            fields.pop(key, None)
        return {name: str(it) if type(it) is int else it for name, it in gold.items()}


def _key_named(wanted: str, fields: dict[str, Any]) -> str | None:
    if wanted in fields:
        return wanted
    return next((key for key in fields if folded(key) == folded(wanted)), None)


def _required_key(wanted: str, fields: dict[str, Any], part: str) -> str:
    key = _key_named(wanted, fields)
    if key is None:
        hint = suggestion(wanted, fields) if fields else ""
        raise invalid((wanted,), f"missing, though it holds the {part}. {hint}")
    return key


def as_cell(value: object) -> str:
    """A JSON value as a table would hold it. Objects and lists count as empty."""
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value) if isinstance(value, int | float) else ""
