"""Turning a reader's rows into checked cases, and reporting all of a file's errors at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench.core.errors import BenchError
from bench.core.questions import Case, Gold, Question, Recorded, Request
from bench.core.requests import check_json, parse_question, parse_questions, parse_state
from bench.core.validation import (
    ErrorList,
    FieldError,
    InvalidInputError,
    invalid,
    quoted,
    suggestion,
)
from bench.schema import find_schema
from bench.tasks.readers.gold import (
    BLANK,
    AmbiguousNumber,
    GoldReader,
    gold_by_question,
    gold_record,
)
from bench.tasks.readers.questions_file import QuestionsFile, schema_questions
from bench.tasks.readers.spelling import normalize
from bench.tasks.readers.times import read_times


@dataclass(slots=True)
class RawCase:
    """One case's parts as a reader found them, not yet checked."""

    place: str
    """Such as "line 7"."""
    state: object
    id: object = None
    questions: object = None
    """The case's own questions, or None if it is asked those of `--questions`."""
    gold: dict[str, object] = field(default_factory=dict)
    """By question id. For a score, an `int` is an index, and text may be an index or a name."""
    recorded: Recorded | None = None
    group: object = None
    logged_times: Mapping[str, object] = field(default_factory=dict)
    time: float | None = None
    schema: object = None
    is_sampled: bool = True


def set_times(rows: Sequence[RawCase]) -> list[str]:
    """Set each row's time from its logged ones. Return a note if some could not be read."""
    times, notes = read_times([row.logged_times for row in rows])
    for row, time in zip(rows, times, strict=True):
        row.time = time
    return notes


_ReadGold = dict[str, Gold | AmbiguousNumber]
_Draft = tuple[str, Request, _ReadGold, RawCase, dict[str, Any] | None]


class CaseMaker:
    def __init__(self, shared: QuestionsFile, errors: ErrorList) -> None:
        self.notes: list[str] = []
        self._shared, self._errors = shared, errors
        self._readers: dict[int, GoldReader] = {}
        self._add_readers(shared)
        self._own_schemas: dict[str, QuestionsFile] = {}
        self._parsed: dict[tuple[str, str], Question] = {}
        self._places_by_id: dict[str, str] = {}
        self._has_gold = False

    def cases(self, rows: Iterable[RawCase]) -> list[Case]:
        drafts = [
            draft for number, row in enumerate(rows, 1) if (draft := self._draft(row, number))
        ]
        for reader in self._readers.values():
            try:
                self.notes += filter(None, [reader.resolve_numbers()])
            except InvalidInputError as error:
                self._errors.add("", *error.errors)
        self._errors.raise_any()
        if not self._has_gold:
            for _, _, labels, *_ in drafts:
                labels.clear()
        return [
            Case(
                id=case_id,
                request=request,
                gold=self._resolved(request, labels),
                gold_record=record,
                asks_shared_schema=self._is_shared_schema(request),
                recorded=row.recorded,
                group=None if row.group in (None, "") else str(row.group),
                time=row.time,
                is_sampled=row.is_sampled,
            )
            for case_id, request, labels, row, record in drafts
        ]

    def _is_shared_schema(self, request: Request) -> bool:
        return bool(self._shared.schema) and request.questions == self._shared.questions

    def _add_readers(self, asked: QuestionsFile) -> None:
        for name, question in asked.questions.items():
            self._readers[id(question)] = GoldReader(
                name, question, asked.gold_from.get(name), asked.gold_map.get(name)
            )

    def _draft(self, row: RawCase, number: int) -> _Draft | None:
        found: list[FieldError] = []
        try:
            case_id = self._id(row, number)
        except InvalidInputError as error:
            found += error.errors
        try:
            state = parse_state(row.state)
        except InvalidInputError as error:
            found += error.errors
        try:
            asked = self._asked(row)
            questions, schema = asked.questions, asked.schema
            labels = self._read_gold(
                gold_by_question(row.gold, schema) if schema and row.gold else row.gold, questions
            )
        except InvalidInputError as error:
            found += error.errors
        if found:
            self._errors.add(row.place, *found)
            return None
        # A shared schema reaches an arm as a setting, unless it is all that there is to ask.
        whole = schema.source if schema and (row.schema is not None or not questions) else None
        request = Request(state=state, questions=questions, json_schema=whole)
        record = gold_record(row.gold) if schema and row.gold else None
        return case_id, request, labels, row, record

    def _id(self, row: RawCase, number: int) -> str:
        """Return the row's id, or else the case's number, which titles and blank lines skip."""
        if isinstance(row.id, bool | dict | list):
            raise invalid(("id",), "must be text or a number")
        check_json(row.id, ("id",))
        case_id = str(number if row.id in (None, "") else row.id)
        if case_id in self._places_by_id:
            earlier = self._places_by_id[case_id]
            message = f"{quoted(case_id)} is repeated from {earlier}. Give each case its own id"
            raise invalid(("id",), message)
        self._places_by_id[case_id] = row.place
        return case_id

    def _asked(self, row: RawCase) -> QuestionsFile:
        if row.questions is not None:
            return QuestionsFile(parse_questions(row.questions, self._question))
        if row.schema is not None:
            return self._own_schema(row.schema)
        if not self._shared.is_given:
            raise invalid(("questions",), "missing. Add them, or pass --questions FILE")
        return self._shared

    def _own_schema(self, given: object) -> QuestionsFile:
        check_json(given, ("schema",))
        if (key := repr(given)) not in self._own_schemas:
            try:
                if not (source := find_schema(given)):
                    raise BenchError("must be a JSON Schema, with `type` or `properties`")
                self._own_schemas[key] = schema_questions(source, "")
            except BenchError as error:
                raise invalid(("schema",), str(error).strip(": .")) from None
            self._add_readers(self._own_schemas[key])
        return self._own_schemas[key]

    def _question(self, name: str, value: object) -> Question:
        """Parse a question, only once however many lines repeat it."""
        try:
            key = (name, repr(value))
        except RecursionError:
            return parse_question(name, value)
        if key not in self._parsed:
            self._parsed[key] = parse_question(name, value)
        return self._parsed[key]

    def _read_gold(self, gold: dict[str, object], questions: dict[str, Question]) -> _ReadGold:
        labels: _ReadGold = {}
        found: list[FieldError] = []
        blanks = [name for name, value in gold.items() if value is BLANK]
        for key, value in gold.items():
            if value is BLANK:
                continue
            try:
                name = key if key in questions else _question_named(key, questions, gold)
                if id(questions[name]) not in self._readers:
                    self._readers[id(questions[name])] = GoldReader(name, questions[name])
                label = self._readers[id(questions[name])].read(value)
            except InvalidInputError as error:
                found += error.errors
                continue
            if label is not None:
                labels[name] = label
        if found:
            raise InvalidInputError(*found)
        self._has_gold |= bool(labels)
        # Where lists are the only gold, no other cell can show that the row is labelled.
        if labels or len(blanks) == len(gold):
            labels |= dict.fromkeys(blanks, False)
        return labels

    def _resolved(self, request: Request, labels: _ReadGold) -> dict[str, Gold]:
        return {
            name: self._readers[id(question)].resolved(label)
            for name, question in request.questions.items()
            if (label := labels.get(name)) is not None
        }


def _question_named(key: str, questions: dict[str, Question], gold: dict[str, object]) -> str:
    alike = [name for name in questions if normalize(name) == normalize(key) and name not in gold]
    if len(alike) != 1:
        raise invalid(("gold", key), f"there is no such question. {suggestion(key, questions)}")
    return alike[0]
