"""Reading gold as files spell it, into the values that answers are marked against."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from bench.core.errors import BenchError, CaseError
from bench.core.questions import Choice, Gold, Noul, Question, Regex, Score
from bench.core.validation import InvalidInputError, invalid, listed, quoted, suggestion
from bench.schema import Field, Schema
from bench.tasks.readers.questions_file import WHOLE_RECORD
from bench.tasks.readers.spelling import is_missing, leading_number, normalize, number_in, truth_in

_OR_UNLABELLED = "Leave it empty if it has no label."
_GOLD_FROM = "add `gold_from: {}` to the score in a --questions file"
_SURROGATE = re.compile("[\ud800-\udfff]")
_FLAGS = ("0", "1", "0.", "1.", "0.0", "1.0", "False", "True")

BLANK = object()
"""The gold of a list's member when the list's cell is blank: false, or else unlabelled."""


class AmbiguousNumber(float):
    """A number that may be a level's index or its name. The rest of the file will tell."""


class GoldReader:
    """Reads one question's gold throughout one file."""

    def __init__(
        self,
        name: str,
        question: Question,
        gold_from: int | None = None,
        gold_map: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.question, self._gold_from = name, question, gold_from
        self._gold_map = gold_map or {}
        self._by_spelling: dict[str, Gold | AmbiguousNumber | None] = {}
        self._ambiguous: set[float] = set()
        self._numbers_are_names = False
        self._guessed_from_zero = False

    def read(self, value: object) -> Gold | AmbiguousNumber | None:
        """Return a value as gold, or None if it is unlabelled. Each spelling is read once."""
        if not isinstance(value, str):
            return self._read(value)
        if value not in self._by_spelling:
            self._by_spelling[value] = self._read(value)
        return self._by_spelling[value]

    def _read(self, value: object) -> Gold | AmbiguousNumber | None:
        question = self.question
        is_list = isinstance(value, list) or (isinstance(value, str) and value.startswith("["))
        if is_list and not (isinstance(value, str) and self._is_an_answer(value)):
            value = only_item(value)
        if self._gold_map and isinstance(value, str | int | float):
            value = self._gold_map.get(_without_decimals(str(value).strip()), value)
        is_name = isinstance(question, Choice) and self._gold_from is None
        if is_name and isinstance(value, str) and value in self._names:
            return value
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        if is_missing(value) and not (isinstance(value, str) and self._is_an_answer(value)):
            return None
        if not isinstance(value, str | int | float):
            raise self._error("must be one value, not a list or an object")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if isinstance(question, Noul):
            return self._truth(text)
        if isinstance(question, Regex):
            return self._field(question, text)
        if isinstance(question, Choice):
            return self._option(question, text)
        return self._level(question, text, is_index=type(value) is int)

    def resolve_numbers(self) -> str | None:
        """Decide whether the ambiguous numbers are names or indexes, and return a note on it."""
        if not self._ambiguous:
            return self._counted_from_zero() if self._guessed_from_zero else None
        fit_names = self._ambiguous <= set(self._level_numbers)
        fit_indexes = self._ambiguous <= set(range(len(self._level_numbers)))
        if fit_names == fit_indexes:
            numbers = ", ".join(f"{number:g}" for number in sorted(self._ambiguous))
            raise self._error(
                f"the numbers {numbers} could be the levels' names or their indexes from 0. "
                f"If they are names, {_GOLD_FROM.format(f'{self._level_numbers[0]:g}')}; "
                "if they are indexes, add `gold_from: 0`"
            )
        self._numbers_are_names = fit_names
        if fit_indexes:
            return self._counted_from_zero()
        return f"Gold for {quoted(self.name)} is read as the levels' names, not as indexes."

    def resolved(self, gold: Gold | AmbiguousNumber) -> Gold:
        if not isinstance(gold, AmbiguousNumber):
            return gold
        return self._level_numbers.index(gold) if self._numbers_are_names else int(gold)

    def _truth(self, text: str) -> bool:
        truth = truth_in(text)
        if truth is None:
            raise self._error(f"{quoted(text)} is not yes/no, true/false or 1/0. {_OR_UNLABELLED}")
        return truth

    def _is_an_answer(self, text: str) -> bool:
        if isinstance(self.question, Regex):
            return self.question.matches(text)
        return not isinstance(self.question, Noul) and self._index_by_name(text) is not None

    def _field(self, question: Regex, text: str) -> str:
        for spelling in (text, text.strip()):
            try:
                if question.matches(spelling) and not _SURROGATE.search(spelling):
                    return spelling
            except CaseError as error:  # every further row would take as long
                raise BenchError(
                    f"The gold {quoted(text)} for {quoted(self.name)}: {error}."
                ) from None
        raise self._error(f"{quoted(text)} does not match the pattern {quoted(question.pattern)}")

    def _option(self, question: Choice, text: str) -> str:
        number, first = number_in(text), self._gold_from
        if number is not None and first is not None and number - first in range(len(self._names)):
            return self._names[int(number - first)]
        for spelling in (text, text.strip(), _without_decimals(text)):
            if spelling in question.criteria:
                return spelling
        index = self._index_by_name(text)
        if index is None:
            hint = suggestion(text, question.criteria)
            if number is not None:
                hint += f" If it is a class's number, add `gold_map: {{{number:g}: NAME, ...}}`."
            raise self._error(f"{quoted(text)} is not an option. {hint} {_OR_UNLABELLED}")
        return self._names[index]

    def _level(self, question: Score, text: str, is_index: bool) -> int | AmbiguousNumber:
        number, indexes = number_in(text), range(len(question.criteria))
        if number is None:
            return self._level_by_name(text)
        first = self._gold_from or 0
        is_open = self._gold_from is None and not is_index
        if is_open and self._level_numbers and (number in self._level_numbers or number in indexes):
            self._ambiguous.add(number)
            return AmbiguousNumber(number)
        if number - first in indexes:
            self._guessed_from_zero |= is_open or (
                self._gold_from is None and any(self._level_numbers)
            )
            return int(number - first)
        if is_open and (index := self._index_by_name(text)) is not None:
            return index
        message = f"{quoted(text)} is not a level: they count from {first} to {first + indexes[-1]}"
        if number == len(indexes) and self._gold_from is None:
            message += f". If your gold counts from 1, subtract 1 or {_GOLD_FROM.format(1)}"
        raise self._error(message)

    def _level_by_name(self, text: str) -> int:
        if self._names.count(text) == 1:
            return self._names.index(text)
        if (index := self._index_by_name(text)) is None:
            hint = suggestion(text, self._names)
            raise self._error(f"{quoted(text)} is not a level. {hint} {_OR_UNLABELLED}")
        return index

    def _index_by_name(self, text: str) -> int | None:
        indexes = self._indexes_by_name.get(normalize(text), []) if normalize(text) else []
        if len(indexes) > 1:
            names = listed(self._names[index] for index in indexes)
            raise self._error(f"{quoted(text)} could be any of {names}. Spell it exactly")
        return indexes[0] if indexes else None

    @cached_property
    def _names(self) -> list[str]:
        assert isinstance(self.question, Choice | Score)
        return [
            name if isinstance(name, str) else str(index)
            for index, name in enumerate(self.question.criteria)
        ]

    @cached_property
    def _indexes_by_name(self) -> dict[str, list[int]]:
        indexes: dict[str, list[int]] = {}
        for index, name in enumerate(self._names):
            indexes.setdefault(normalize(name), []).append(index)
        return indexes

    @cached_property
    def _level_numbers(self) -> list[float]:
        """The numbers that the levels' names start with, unless those are just their indexes."""
        numbers = [number for name in self._names if (number := leading_number(name)) is not None]
        is_numbered = len(set(numbers)) == len(self._names)
        return numbers if is_numbered and numbers != list(range(len(numbers))) else []

    def _counted_from_zero(self) -> str:
        return f"Gold for {quoted(self.name)} counts from 0, so 1 is {quoted(self._names[1])}."

    def _error(self, message: str) -> InvalidInputError:
        return invalid(("gold", self.name), message)


def _without_decimals(text: str) -> str:
    """Turn "3.0" back into "3", which a spreadsheet may have changed."""
    return re.sub(r"^\s*(-?\d+)\.0+\s*$", r"\1", text)


def gold_by_question(gold: Mapping[str, object], schema: Schema) -> dict[str, object]:
    """Return gold by question id, from gold that has the schema's own lists and objects."""
    names = {normalize(name): name for name in schema.fields}
    by_path = {".".join(field.path): field for field in schema.fields.values()}
    constants = {".".join(path) for path in schema.constants}
    found: dict[str, object] = {}
    pending = list(gold.items())
    while pending:
        key, value = pending.pop()
        holds_fields = key == WHOLE_RECORD or any(
            path.startswith(f"{key}.") for path in schema.paths
        )
        if name := names.get(normalize(key)):
            found[name] = _field_gold(schema.fields[name], value, found.get(name))
        elif key in by_path:
            members = [field for field in schema.fields.values() if field.path == by_path[key].path]
            marks = _members(key, members, value)
            for name, mark in marks.items():
                if mark is not BLANK or found.get(name) is None:
                    found[name] = mark
        elif holds_fields and value is None:
            for name, field in schema.fields.items():
                if name.startswith(f"{key}."):
                    found[name] = field.option_for(None)
        elif holds_fields and isinstance(inner := _parse_cell(value), dict):
            start = "" if key == WHOLE_RECORD else f"{key}."
            pending += ((f"{start}{name}", part) for name, part in inner.items())
        elif holds_fields and value and not is_missing(value):
            if len(schema.fields) != 1:
                raise invalid(("gold", key), "must be an object in the schema's shape")
            pending.append((next(iter(schema.fields)), value))
        elif not holds_fields and key not in schema.left_out and key not in constants:
            found[key] = value
    return found


def gold_record(gold: Mapping[str, object]) -> dict[str, object]:
    """Return gold as one record in the schema's shape, even if one cell held all of it."""
    whole = _parse_cell(gold.get(WHOLE_RECORD))
    if not isinstance(whole, dict):
        return dict(gold)
    return whole | {key: value for key, value in gold.items() if key != WHOLE_RECORD}


def _field_gold(field: Field, value: object, otherwise: object) -> object:
    """Return a field's gold for `GoldReader`: null as its option, and a level as its index."""
    if not isinstance(value, str) or not isinstance(field.question, Regex | Choice):
        value = only_item(value)
    if value is None or value in ("null", "None", "NULL"):
        for_null = field.option_for(None)
        return for_null if value is None or (for_null and not field.option_for(value)) else value
    if value == "":
        return otherwise
    is_optional_truth = list(map(repr, field.values.values())) == ["True", "False", "None"]
    if is_optional_truth and (truth := truth_in(str(value))) is not None:
        return field.option_for(truth)
    if isinstance(field.question, Score) and not is_missing(value):
        option = field.option_for(number_in(str(value)) if type(value) is not bool else value)
        if option is None:
            levels = f"{field.question.criteria[0]} to {field.question.criteria[-1]}"
            raise invalid(("gold", field.name), f"{quoted(value)} is not a level from {levels}")
        return int(option)
    return value


def _members(key: str, members: list[Field], value: object) -> dict[str, object]:
    names = {normalize(str(field.member)): field.name for field in members}
    if value == "":
        return dict.fromkeys(names.values(), BLANK)
    if value is None or (is_missing(value) and normalize(str(value)) not in names):
        return {}
    held = _parse_cell(value)
    if not isinstance(held, list):
        held = [held] if normalize(str(held)) in names else _items(str(value))
    wanted = {normalize(str(item)) for item in held} - {""}
    are_flags = len(held) > 1 and all(str(item).strip() in _FLAGS for item in held)
    if are_flags and (len(held) == len(names) or len(held) > len(wanted)):
        raise invalid(
            ("gold", key),
            f"{quoted(held)} is a row of zeros and ones, which doesn't say what each stands for. "
            f"List the members by name, or give each a column such as {quoted(members[0].name)}",
        )
    if unknown := wanted - names.keys():
        hint = suggestion(min(unknown), [str(member.member) for member in members])
        raise invalid(("gold", key), f"{quoted(min(unknown))} is not in the list's enum. {hint}")
    return {name: member in wanted for member, name in names.items()}


def _items(cell: str) -> list[str]:
    """Split a list that is no JSON, such as Spark's `[a, b]` or NumPy's `[1. 0.]`."""
    inner = cell.strip("[]{} ")
    parts = inner.split() if re.fullmatch(r"[\d.\s]+", inner) else re.split(r"[,;|\n]", inner)
    return [part.strip("'\" ") for part in parts]


def only_item(value: object) -> object:
    """Unwrap a list of one item. A number comes out as text, ambiguous as in a cell."""
    held = _parse_cell(value)
    if not isinstance(held, list) or len(held) > 1:
        return value
    if not held:
        return ""
    return str(held[0]) if type(held[0]) is int else held[0]


def _parse_cell(value: object) -> object:
    """Parse a cell that holds a list or an object, as JSON or as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        if isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                # NumPy leaves out the commas, and Python would join the strings.
                return parse(value if parse is json.loads else re.sub(r"'\s+'", "', '", value))
    return value
