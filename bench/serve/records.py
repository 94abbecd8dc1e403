"""Writing an arm's answers as whole records in the user's schema."""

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
    """Writes records. A field that is not `asked` gets its `--fill`, its default, or null."""

    def __init__(
        self,
        schema: Schema,
        asked: Collection[str],
        fills: Mapping[str, str],
        constants: Mapping[str, str] | None = None,
    ) -> None:
        # `constants` are the certified options of questions that have no head.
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
            if name in asked:
                raise BenchError(f"--fill: {name!r} is answered by the arm.")
            if not self.unwritten:
                raise BenchError("--fill is not needed, since the arm writes every field.")
            raise BenchError(f"--fill: {unknown_name('field to fill', name, self.unwritten)}")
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
        """Return the record for these answers, or raise `CaseError` if it fails validation."""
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
        """Set a free field to `text`, read as JSON if the field takes that, or else as text."""
        sample = {
            name: question.options[0]
            for name, question in self.questions.items()
            if not isinstance(question, Regex)
        }
        for value in _as_json_and_text(text):
            self._values[path] = value
            record, validate = self.record_of(sample), self.schema.validate
            violations = validate(record)[1] if validate else []
            if not any(place[: len(path)] == path for place, _ in violations):
                return
        raise BenchError(f"--fill: the schema does not allow that value for {'.'.join(path)!r}.")


def _as_json_and_text(text: str) -> list[object]:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
        return [value, text]
    return [text]


def _option(field: Field, fill: str | None) -> object:
    """Return the option for a question that is not asked, or else `ABSENT` or `REQUIRED`."""
    if fill is not None:
        for value in _as_json_and_text(fill):
            if (option := field.option_for(value)) is not None:
                return option
        raise BenchError(f"--fill: the schema does not allow that value for {field.name!r}.")
    with suppress(CaseError):
        return field.option_in({})
    if (null := field.option_for(None)) is not None:
        return null
    return ABSENT if len(field.path) - 1 in field.defaults else REQUIRED
