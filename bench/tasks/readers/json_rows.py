"""The rows of a JSON file, in our layout or that of another System One tool.

With `--questions`, a row's own keys serve as a table's columns do.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pydantic import ValidationError

from bench.core.errors import BenchError
from bench.core.limits import MAX_COLUMNS
from bench.core.questions import Recorded
from bench.core.validation import (
    TOO_DEEP,
    ErrorList,
    FieldError,
    InvalidInputError,
    invalid,
    listed,
    quoted,
    suggestion,
)
from bench.settings.model import TaskSettings
from bench.tasks.readers.cases import RawCase, set_times
from bench.tasks.readers.columns import ID_NAMES, find_state_column, gold_column_names, is_prose
from bench.tasks.readers.json_values import Rows
from bench.tasks.readers.logs import LogReader, is_call, logged_questions
from bench.tasks.readers.path_hints import refuse_unknown_calls
from bench.tasks.readers.questions_file import QuestionsFile
from bench.tasks.readers.spelling import normalize, number_in
from bench.tasks.readers.tables import SAMPLE_ROWS
from bench.tasks.readers.times import find_times

_REQUEST_KEYS = {"request", "questions"}


class JsonRows:
    """The cases in a JSON file's rows. `notes` is complete once they have been read."""

    def __init__(
        self, values: Rows, source: TaskSettings, shared: QuestionsFile, errors: ErrorList
    ) -> None:
        self._name, self._source, self._errors = errors.file_name, source, errors
        sample = list(islice(values, SAMPLE_ROWS))
        self._values = chain(sample, values)
        rows = [dict(row) for _, row in sample if isinstance(row, dict)]
        self.calls = None
        if source.state_path or source.reply_path or any(map(is_call, rows)):
            is_schema_logged = not shared.is_given
            shared = logged_questions(rows, self._name) if is_schema_logged else shared
            shared.require_questions(self._name)
            self.calls = LogReader(source, shared, errors, rows, is_schema_logged)
        else:
            refuse_unknown_calls(rows, source, shared, self._name)
        self.shared = shared
        self._shared_ids = list(shared.questions)
        self._named_gold = source.gold_columns
        self._wanted = gold_column_names(source, shared.gold_names or list(source.gold_columns))
        self._state_keys = (
            [] if self.calls else list(source.state_columns) or self._find_state_key(sample)
        )
        self._dialects = Dialects()
        self._gold_keys: dict[str, str] = {}
        self._unused: dict[str, None] = {}
        self._rows_with_own_questions = 0
        self._time_notes: list[str] = []
        self.is_state_chosen = bool(self._state_keys or source.state_path) or not rows
        """False where the file itself says what the state is."""

    def __iter__(self) -> Iterator[RawCase]:
        rows = list(self._rows())
        self._time_notes = set_times(rows)
        return iter(self.calls.finished(rows) if self.calls else rows)

    def _rows(self) -> Iterator[RawCase]:
        for place, value in self._values:
            try:
                yield self._row(place, value)
            except InvalidInputError as error:
                self._errors.add(place, *error.errors)
            except RecursionError:
                self._errors.add(place, FieldError((), TOO_DEEP))
        for name, key in self._named_gold.items():
            if name not in self._gold_keys:
                self._errors.raise_any()
                hint = suggestion(key, self._unused) if self._unused else ""
                raise BenchError(
                    f"--gold: no row of {self._name} has the key {quoted(key)}. {hint}"
                )

    @property
    def notes(self) -> list[str]:
        notes = [*(self.calls.notes if self.calls else self._dialects.notes), *self._time_notes]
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
        has_requests = any(_REQUEST_KEYS & {*row} for row in rows)
        if not rows or not self.shared.is_given or has_requests:
            return []
        named = (self._source.id_column, self._source.group_column, *self._wanted.values())
        taken = {*ID_NAMES, "gold", *(normalize(column or "") for column in named)}
        keys = dict.fromkeys(key for row in rows for key in row if normalize(key) not in taken)
        samples = {
            key: [as_cell(row.get(key)) for row in rows] for key in islice(keys, MAX_COLUMNS)
        }
        # Our own `state` needs no finding, unless it may be a status beside the real one.
        states = samples.get("state", [])
        has_rival = any(is_prose(values) for key, values in samples.items() if key != "state")
        if states and not (has_rival and all(re.fullmatch(r"\w+", state) for state in states)):
            return []
        return [find_state_column(samples, self._name)]

    def _row(self, place: str, value: object) -> RawCase:
        if isinstance(value, str) and self.shared.is_given and not self.calls:
            return RawCase(place, value)
        if not isinstance(value, dict):
            raise invalid((), "a case must be an object with `state` and `questions`")
        gold = self._take_gold(value, self._named_gold)
        state = self._take_state(value)
        column = self._source.group_column
        group = value.pop(_required_key(column, value, "group")) if column else None
        if self._source.id_column:
            value["id"] = value.pop(_required_key(self._source.id_column, value, "id"))
        if self.calls:
            self.calls.lift_times(value)
        times = find_times(value)
        if self.calls:
            row = self.calls.row(place, value)
            if (whole := value.pop("gold", None)) not in (None, ""):
                row.gold = _by_question(whole, dict.fromkeys(self._shared_ids))
        else:
            row = self._dialects.row(place, value, self._shared_ids)
        row.group, row.logged_times = group, times
        if row.questions is None and not self.shared.is_given:
            row.schema = value.pop("schema", None)
        if row.questions is not None or row.schema is not None:
            _take_printed_extras(row, value)
        if self._state_keys:
            row.state = state
        if row.questions is None:
            row.gold = self._take_gold(value, self._wanted) | row.gold
        else:
            self._rows_with_own_questions += 1
        row.gold |= gold
        if len(self._unused) < MAX_COLUMNS:
            self._unused |= dict.fromkeys(key for key in value if key not in times)
        return row

    def _take_state(self, fields: dict[str, Any]) -> object:
        state = {}
        for wanted in self._state_keys:
            key = _required_key(wanted, fields, "state")
            state[key] = fields.pop(key)
        return next(iter(state.values())) if len(state) == 1 else state

    def _take_gold(self, fields: dict[str, Any], wanted: dict[str, str]) -> dict[str, object]:
        if not fields:
            return {}
        keys = {name: key for name, column in wanted.items() if (key := _key_named(column, fields))}
        self._gold_keys |= keys
        # A number in a key of the user's own is no more surely an index than one in a cell.
        gold = {name: fields[key] for name, key in keys.items()}
        for key in keys.values():
            fields.pop(key, None)
        return {name: str(value) if type(value) is int else value for name, value in gold.items()}


def _key_named(wanted: str, fields: dict[str, Any]) -> str | None:
    if wanted in fields:
        return wanted
    return next((key for key in fields if normalize(key) == normalize(wanted)), None)


def _required_key(wanted: str, fields: dict[str, Any], part: str) -> str:
    key = _key_named(wanted, fields)
    if key is None:
        hint = suggestion(wanted, fields) if fields else ""
        raise invalid((wanted,), f"missing, but it should hold the {part}. {hint}")
    return key


def as_cell(value: object) -> str:
    """Return a JSON value as a table's cell. Objects and lists count as empty."""
    if isinstance(value, str):
        return value.strip()
    return json.dumps(value) if isinstance(value, int | float) else ""


_JEVBENCH_QUESTION_ID = "question"
_QUESTION_FIELDS = ("type", "instructions", "criteria", "pattern", "max_tokens")


class Dialects:
    """Reads our row layout and other tools'. It removes the keys that it uses from each row."""

    def __init__(self) -> None:
        self._times_seen: dict[str, int] = {}
        self.notes: dict[str, None] = {}

    def row(self, place: str, fields: dict[str, Any], shared_ids: list[str]) -> RawCase:
        is_wrapped = isinstance(fields.get("request"), dict) and "state" not in fields
        request = fields.pop("request") if is_wrapped else fields
        row = RawCase(place, request.pop("state", None), questions=request.pop("questions", None))
        if row.questions is None and isinstance(fields.get("question"), dict):
            self._read_jevbench(row, fields)
        elif "task_id" in fields and isinstance(row.questions, dict):
            self._read_sys1bench(row, row.questions, fields.pop("task_id"))
        for key in ("id", "case_id"):
            row.id = fields.pop(key, None) if row.id is None else row.id
        has_label = is_wrapped or (row.questions and isinstance(fields.get("label"), dict))
        key = "label" if has_label and "gold" not in fields else "gold"
        if not row.gold and (gold := fields.pop(key, None)) not in (None, ""):
            row.gold = _by_question(gold, row.questions or dict.fromkeys(shared_ids))
        if is_wrapped and isinstance(row.questions, dict):
            row.gold = {
                name: _other_tools_gold(value, row.questions.get(name))
                for name, value in row.gold.items()
            }
        return row

    def _read_jevbench(self, row: RawCase, fields: dict[str, Any]) -> None:
        self.notes[f"Read as JevBench. Each row's question is {_JEVBENCH_QUESTION_ID!r}."] = None
        question, labels = fields.pop("question"), fields.pop("labels", None)
        has_labels = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
        if has_labels and not question.get("criteria") and question.get("type") != "noul":
            is_choice = question.get("type") == "choice"
            question["criteria"] = dict.fromkeys(labels) if is_choice else labels
        row.questions = {_JEVBENCH_QUESTION_ID: question}
        row.gold = {
            _JEVBENCH_QUESTION_ID: _other_tools_gold(fields.pop("expected", None), question)
        }

    def _read_sys1bench(self, row: RawCase, questions: dict[str, Any], task_id: object) -> None:
        self.notes["Read as sys1bench. An id that repeats gets #2, #3 and so on."] = None
        if not isinstance(task_id, str | int):
            raise invalid(("task_id",), "must be text or a number")
        times = self._times_seen[str(task_id)] = self._times_seen.get(str(task_id), 0) + 1
        row.id = task_id if times == 1 else f"{task_id}#{times}"
        for name, question in questions.items():
            if isinstance(question, dict):
                questions[name], gold = self._sys1bench_question(name, question)
                if gold is not None:
                    row.gold[name] = gold

    def _sys1bench_question(self, name: str, theirs: dict[str, Any]) -> tuple[object, object]:
        """Return a question and its gold. Other fields are dropped, so no gold reaches an arm."""
        ours = {key: theirs[key] for key in _QUESTION_FIELDS if theirs.get(key) not in (None, [])}
        gold, entries = theirs.get("ground_truth"), ours.get("criteria")
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            return ours, gold
        here = ("questions", name)
        if ours.get("type") == "score":
            levels = [entry.get("level") for entry in entries]
            ours["criteria"] = [
                entry.get("description") or str(entry.get("level")) for entry in entries
            ]
            if gold is not None and gold not in levels:
                raise invalid((*here, "ground_truth"), f"{quoted(gold)} is not one of the levels")
            return ours, None if gold is None else levels.index(gold)
        options = ours["criteria"] = {}
        for entry in entries:
            key = entry.get("key")
            if not isinstance(key, str) or key in options:
                raise invalid((*here, "criteria"), f"the key {quoted(key)} is repeated or not text")
            options[key] = entry.get("description") or None
        abstain_key = str(theirs.get("abstain_key", "none_of_the_above"))
        if theirs.get("allow_abstain"):
            options.setdefault(abstain_key, None)
        if gold == abstain_key and abstain_key not in options:
            self.notes["Gold that abstains is unlabelled unless abstaining is an option."] = None
            return ours, None
        return ours, gold


def _by_question(gold: object, questions: object) -> dict[str, object]:
    if isinstance(gold, dict):
        return gold
    if isinstance(questions, dict) and len(questions) == 1:
        return dict.fromkeys(questions, gold)
    raise invalid(("gold",), "must be an object that maps question ids to their right answers")


def _other_tools_gold(gold: object, question: object) -> object:
    """Read other tools' gold: any number for a yes-or-no question, and an index as text."""
    kind = question.get("type") if isinstance(question, dict) else None
    if kind == "noul" and isinstance(gold, int):
        return bool(gold)
    if kind == "score" and (number := number_in(str(gold))) is not None and number.is_integer():
        return int(number)
    return gold


def _take_printed_extras(row: RawCase, value: dict[str, Any]) -> None:
    """Read back the group and the recorded reply that `bench tasks --json` prints."""
    if row.group is None and isinstance(value.get("group"), str):
        row.group = value.pop("group")
    with suppress(KeyError, ValidationError):
        recorded = Recorded.model_validate(value["recorded"])
        if recorded.error or recorded.options:
            row.recorded = recorded
            del value["recorded"]
