"""A schema's questions, and the conversion between their options and a whole record."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

from bench.core.errors import BenchError, CaseError
from bench.core.questions import Question
from bench.schema.fields import Field, FieldReader, Value, implied_field, invalid_output
from bench.schema.normalize import RECURSIVE, Node, alternatives, is_null, normalize
from bench.schema.validation import (
    ABSENT,
    Validate,
    Violation,
    field_names,
    model_validator,
    schema_validator,
)

WHOLE_VALUE = "value"
"""The name of the only field of a schema that names no properties, such as a list's."""


@dataclass(frozen=True)
class Schema:
    fields: dict[str, Field]
    """By question id."""
    source: Node | None = None
    """The user's own schema, if the questions came from one."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The fields that can't be questions: the reason, by the id that each would have had."""
    constants: dict[tuple[str, ...], Value] = field(default_factory=dict)
    """The fields that have only one value, by path."""
    model: type | None = None
    """The Pydantic model that `source` came from."""
    validate: Validate | None = field(default=None, compare=False)
    tool: str | None = None
    """The name of the tool whose parameters `source` is. No other tool's call is an answer."""
    blanks: dict[tuple[str, ...], object] = field(default_factory=dict, compare=False)
    """By path, for each of `left_out`: its default, None, `ABSENT` or `REQUIRED`."""
    order: tuple[tuple[str, ...], ...] = field(default=(), compare=False)
    """The path of every property, as `source` lists them."""

    @classmethod
    def read(cls, source: Node, model: type | None = None, tool: str | None = None) -> Self:
        reader, normalized = FieldReader(), normalize(source)
        roots = [node for node in alternatives(normalized) if not is_null(node)]
        if RECURSIVE in normalized:
            raise BenchError("the schema refers only to itself, so it describes nothing")
        if len(roots) > 1:
            raise BenchError("the schema allows objects of several shapes. Give one of them")
        fields: dict[str, Field] = {}
        for found in reader.fields_of(roots[0] if roots else {}):
            if fields.setdefault(found.name, found) is not found:
                raise BenchError(f"two fields would both be the question {found.name!r}")
        judged = source if f'"{RECURSIVE}"' in json.dumps(normalized) else normalized
        validate = model_validator(model) if model else schema_validator(judged)
        return cls(
            fields,
            source,
            reader.left_out,
            reader.constants,
            model,
            validate,
            tool,
            reader.blanks,
            tuple(reader.order),
        )

    @classmethod
    def implied_by(cls, questions: Mapping[str, Question], gold_from: Mapping[str, int]) -> Self:
        """Return the schema of the records that answer questions which were written by hand."""
        fields = (implied_field(name, one, gold_from.get(name)) for name, one in questions.items())
        return cls({found.name: found for found in fields})

    @property
    def questions(self) -> dict[str, Question]:
        return {name: found.question for name, found in self.fields.items()}

    def holds(self, questions: Mapping[str, Question]) -> bool:
        return all(self.field_for(name, question) for name, question in questions.items())

    @cached_property
    def paths(self) -> dict[str, tuple[str, ...]]:
        """Every field, closed or free, by its dotted name. A list is one field."""
        leaves = dict.fromkeys([*(found.path for found in self.fields.values()), *self.blanks])
        paths = [path for path in self.order or leaves if path in leaves]
        return {".".join(path): path for path in paths} or {WHOLE_VALUE: ()}

    def free_paths(self, asked: Collection[str]) -> dict[str, tuple[str, ...]]:
        """Return the fields that none of the `asked` questions is about."""
        closed = {found.path for name, found in self.fields.items() if name in asked}
        return {name: path for name, path in self.paths.items() if path not in closed}

    def free_values(self, record: object, asked: Collection[str]) -> dict[str, object]:
        """Return the record's values at `free_paths`. A field of a null object is null."""
        values = {}
        for name, path in self.free_paths(asked).items():
            value = record
            for key in (name,) if isinstance(record, dict) and name in record and path else path:
                value = value.get(key, ABSENT) if isinstance(value, dict) else value
            if value is not ABSENT:
                values[name] = value
        return values

    @cached_property
    def question_keys(self) -> set[str]:
        """The keys of a record under which an answer may stand."""
        keys = {*self.fields, *(found.path[0] for found in self.fields.values())}
        names = field_names(self.model)
        attributes = {names.get(key) for key in keys}
        return keys | {alias for alias, name in names.items() if name in attributes}

    @cached_property
    def keys(self) -> set[str]:
        """All the keys that the schema names at its top."""
        others = {name.partition(".")[0] for name in self.left_out}
        return self.question_keys | others | {path[0] for path in self.constants}

    def field_for(self, name: str, question: Question) -> Field | None:
        """Return a question's field, or None if the schema has another question under that id."""
        found = self.fields.get(name)
        return found if found and found.question == question else None

    def validated(self, record: Node) -> object:
        """Return the record as its validator reads it, or raise `CaseError` if it is invalid."""
        if self.keys.isdisjoint(record):  # which a schema of optional fields would let pass
            raise self.unrelated()
        read, violations = self.validate(record) if self.validate else (record, [])
        if violations:
            raise self._first_error(violations)
        return read

    def options_in(self, record: Node) -> dict[str, str]:
        read = self.validated(record)
        return {name: found.option_in(read) for name, found in self.fields.items()}

    def unrelated(self) -> CaseError:
        """Return the error for an object that is about something else."""
        return invalid_output(next(iter(self.fields.values())).path, ABSENT)

    def record_of(self, options: Mapping[str, str]) -> Node:
        record: Node = {}
        for path, constant in self.constants.items():
            _holder(record, path)[path[-1]] = constant
        null_objects = []
        for found in (found for name, found in self.fields.items() if name in options):
            option = options[found.name]
            value = found.values.get(option, option)
            if found.members:
                members = _holder(record, found.path).setdefault(found.path[-1], [])
                members += [found.member] if value else []
            elif value is None and found.null_path:
                null_objects.append(found.null_path)
            else:
                _holder(record, found.path)[found.path[-1]] = value
        for path in sorted(null_objects, key=len, reverse=True):
            _holder(record, path)[path[-1]] = None
        return record

    def _first_error(self, violations: list[Violation]) -> CaseError:
        """Return the error of the first bad field, whichever the validator found first."""
        for found in self.fields.values():
            for path, value in violations:
                if path and path[: len(found.path)] == found.path[: len(path)]:
                    return invalid_output(found.path, value)
        return invalid_output(*violations[0])


def cached_schema(source: Node) -> Schema:
    return _read(json.dumps(source))


@lru_cache(maxsize=4096)
def _read(text: str) -> Schema:
    return Schema.read(json.loads(text))


def _holder(record: Node, path: tuple[str, ...]) -> Node:
    for key in path[:-1]:
        record = record.setdefault(key, {})
    return record
