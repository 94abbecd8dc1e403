"""Whole records in the user's schema, from answers to those of its fields that an arm can write."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from bench.core.answers import Answer, picked
from bench.core.errors import BenchError, CaseError
from bench.core.json_fields import dig
from bench.core.questions import Question, Regex
from bench.core.validation import listed, unknown_name
from bench.schema import Field, Schema
from bench.schema.fields import REQUIRED
from bench.schema.normalize import Node
from bench.schema.validation import ABSENT


def parse_fills(flags: Sequence[str]) -> dict[str, str]:
    if not all("=" in flag for flag in flags):
        raise BenchError('--fill takes FIELD=VALUE, such as --fill reason="routed by a readout".')
    return {name: value for name, _, value in (flag.partition("=") for flag in flags)}


def required_fields(schema: Schema) -> list[str]:
    """Return the free-text fields that have no default and allow no null."""
    return [".".join(path) for path, blank in schema.blanks.items() if blank is REQUIRED]


class RecordWriter:
    """A field that is not `asked` gets its fill, or else its default, or else null."""

    def __init__(
        self,
        schema: Schema,
        asked: Collection[str],
        fills: Mapping[str, str],
        constants: Mapping[str, str] | None = None,
    ) -> None:
        """`constants` are certified options for questions that are not asked."""
        self.schema, constants = schema, constants or {}
        self.questions: dict[str, Question] = {
            name: question for name, question in schema.questions.items() if name in asked
        }
        unasked = {
            name: field for name, field in schema.fields.items() if name not in {*asked, *constants}
        }
        paths = {".".join(path): path for path in schema.blanks}
        self.unwritten = [*paths, *unasked]
        """The names of the fields that hold the same in every record."""
        for name in fills.keys() - {*self.unwritten}:
            problem = f"{name!r} is answered by the arm" if name in asked else None
            if not problem and not self.unwritten:
                problem = "the arm writes every field"
            raise BenchError(
                f"--fill: {problem or unknown_name('field to fill', name, self.unwritten)}"
            )
        self._options = {name: _option(field, fills.get(name)) for name, field in unasked.items()}
        self._options |= constants
        self._values = dict(schema.blanks)
        blank = self._options | {name: self._values[path] for name, path in paths.items()}
        if needed := [name for name in blank if blank[name] is REQUIRED and name not in fills]:
            raise BenchError(
                f"The arm can't write {listed(needed)}, and the schema gives no default and allows "
                f"no null. Give a value, as in --fill {needed[0]}=VALUE."
            )
        for name in fills.keys() & paths.keys():
            self._fill(paths[name], fills[name])

    def write(self, answers: Mapping[str, Answer]) -> Node:
        """Raises `CaseError` if the user's own validator refuses the record."""
        record = self.record_of({name: picked(answer) for name, answer in answers.items()})
        self.schema.validated(record)
        return record

    def record_of(self, options: Mapping[str, str]) -> Node:
        fixed = {name: option for name, option in self._options.items() if isinstance(option, str)}
        record = self.schema.record_of({**fixed, **options})
        for path, value in self._values.items():
            holder: Any = record
            for key in path[:-1]:
                holder = holder.setdefault(key, {}) if holder is not None else None
            if holder is not None and value is not ABSENT and value is not REQUIRED:
                holder[path[-1]] = deepcopy(value)
        order = [key for key in dig(self.schema.source, "properties") or () if key in record]
        return dict.fromkeys(order) | record

    def _fill(self, path: tuple[str, ...], text: str) -> None:
        """The value is JSON where the field takes that, and otherwise text."""
        sample = {
            name: question.options[0]
            for name, question in self.questions.items()
            if not isinstance(question, Regex)
        }
        for value in _readings(text):
            self._values[path] = value
            violations = (
                self.schema.validate(self.record_of(sample))[1] if self.schema.validate else []
            )
            if not any(place[: len(path)] == path for place, _ in violations):
                return
        raise BenchError(f"--fill: the schema does not allow that value for {'.'.join(path)!r}.")


def _readings(text: str) -> list[object]:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
        return [value, text]
    return [text]


def _option(field: Field, fill: str | None) -> object:
    """The option of a question that is not asked, or `ABSENT` or `REQUIRED` if it has none."""
    if fill is not None:
        for value in _readings(fill):
            if (option := field.option_for(value)) is not None:
                return option
        raise BenchError(f"--fill: the schema does not allow that value for {field.name!r}.")
    with suppress(CaseError):
        return field.option_in({})
    if (null := field.option_for(None)) is not None:
        return null
    return ABSENT if len(field.path) - 1 in field.defaults else REQUIRED
