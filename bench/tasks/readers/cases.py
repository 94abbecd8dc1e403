"""Rows to cases, with every problem of the file reported at once."""

from collections.abc import Iterable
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
from bench.tasks.readers.gold import BLANK, GoldReader, Undecided, gold_by_question, gold_record
from bench.tasks.readers.questions_file import QuestionsFile, schema_questions
from bench.tasks.readers.spelling import normalize


@dataclass(slots=True)
class RawCase:
    """What a reader hands on: one case's parts, found but not yet checked."""

    place: str
    """Such as "line 7"."""
    state: object
    id: object = None
    questions: object = None
    """None where the questions file's are to be asked."""
    gold: dict[str, object] = field(default_factory=dict)
    """By question id. A score's `int` is a level's index, and its text is still open to doubt."""
    recorded: Recorded | None = None
    group: object = None
    time: float | None = None
    schema: object = None
    """The case's own JSON Schema, in place of questions."""
    is_sampled: bool = True


_Marks = dict[str, Gold | Undecided]
_Draft = tuple[str, Request, _Marks, RawCase, dict[str, Any] | None]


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
                self.notes += filter(None, [reader.settle()])
            except InvalidInputError as error:
                self._errors.add("", *error.errors)
        self._errors.raise_any()
        if not self._has_gold:
            for _, _, marks, *_ in drafts:
                marks.clear()
        return [
            Case(
                id=case_id,
                request=request,
                gold=self._settled(request, marks),
                gold_record=record,
                asks_shared_schema=self._is_shared_schema(request),
                recorded=row.recorded,
                group=None if row.group in (None, "") else str(row.group),
                time=row.time,
                is_sampled=row.is_sampled,
            )
            for case_id, request, marks, row, record in drafts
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
            marks = self._marks(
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
        return case_id, request, marks, row, record

    def _id(self, row: RawCase, number: int) -> str:
        """By default the case's number, which a title or a blank line doesn't change."""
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
        """Most files repeat a few questions on every line, and those are parsed once."""
        try:
            key = (name, repr(value))
        except RecursionError:
            return parse_question(name, value)
        if key not in self._parsed:
            self._parsed[key] = parse_question(name, value)
        return self._parsed[key]

    def _marks(self, gold: dict[str, object], questions: dict[str, Question]) -> _Marks:
        marks: _Marks = {}
        found: list[FieldError] = []
        blanks = [name for name, value in gold.items() if value is BLANK]
        for key, value in gold.items():
            if value is BLANK:
                continue
            try:
                name = key if key in questions else _question_named(key, questions, gold)
                if id(questions[name]) not in self._readers:
                    self._readers[id(questions[name])] = GoldReader(name, questions[name])
                mark = self._readers[id(questions[name])].read(value)
            except InvalidInputError as error:
                found += error.errors
                continue
            if mark is not None:
                marks[name] = mark
        if found:
            raise InvalidInputError(*found)
        self._has_gold |= bool(marks)
        # Where lists are the only gold, no other cell can show that the row is labelled.
        if marks or len(blanks) == len(gold):
            marks |= dict.fromkeys(blanks, False)
        return marks

    def _settled(self, request: Request, marks: _Marks) -> dict[str, Gold]:
        return {
            name: self._readers[id(question)].settled(mark) if isinstance(mark, Undecided) else mark
            for name, question in request.questions.items()
            if (mark := marks.get(name)) is not None
        }


def _question_named(key: str, questions: dict[str, Question], gold: dict[str, object]) -> str:
    alike = [name for name in questions if normalize(name) == normalize(key) and name not in gold]
    if len(alike) != 1:
        raise invalid(("gold", key), f"there is no such question. {suggestion(key, questions)}")
    return alike[0]
