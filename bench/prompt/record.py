"""The `json` method: all of a request's questions asked, and answered, as one JSON object.

A record has a key for each question id. It holds names, `true` or `false`, and levels counted from
0, whatever `--answers` says. Where the questions came from a schema, it holds that schema's values.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from bench.core.answers import Answer, from_option
from bench.core.errors import InvalidOutputError
from bench.core.questions import Choice, Content, Noul, Question, Regex, Score, as_text
from bench.schema import Field, Schema, Value, plain_values

_TASK = "Answer with one JSON object that has these keys."
_SCHEMA_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}


class Record:
    def __init__(self, questions: Mapping[str, Question], schema: Schema | None = None) -> None:
        self.questions = questions
        self._own = {
            name: field
            for name, question in questions.items()
            if schema and (field := schema.field_for(name, question))
        }

    def values(self, name: str) -> list[Value]:
        """Return the JSON value of each of the question's options."""
        question, by_option = self.questions[name], self._field(name).values
        return (
            []
            if isinstance(question, Regex)
            else [by_option[option] for option in question.options]
        )

    def description(self) -> str:
        return "\n\n".join((_TASK, *map(self._describe, self.questions)))

    def json_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: self._property(name) for name in self.questions},
            "required": list(self.questions),
            "additionalProperties": False,
        }

    def max_tokens(self) -> int:
        """Return a limit that fits any one-line record and its end, even at a token a byte."""
        tokens = 1
        for name, question in self.questions.items():
            tokens += len(f' {to_json(name)}: "",'.encode()) + 1
            if isinstance(question, Regex):
                tokens += question.max_tokens
            else:
                tokens += max(len(to_json(value).encode()) for value in self.values(name))
        return tokens

    def written(self, options: Mapping[str, str]) -> str:
        values = {
            name: self._field(name).values.get(option, option) for name, option in options.items()
        }
        return json.dumps(values, ensure_ascii=False)

    def parse(self, text: str) -> dict[str, Answer]:
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            raise InvalidOutputError("invalid output: it is not JSON, or was cut off") from None
        return self.answers_in(record)

    def answers_in(self, record: object) -> dict[str, Answer]:
        if not isinstance(record, dict):
            raise InvalidOutputError("invalid output: it is not a JSON object")
        answers = {}
        for name, question in self.questions.items():
            option = self._field(name).option_for(record[name]) if name in record else None
            if option is None:
                raise InvalidOutputError(f"invalid output: it has no valid answer for {name!r}")
            answers[name] = from_option(question, option)
        return answers

    def _field(self, name: str) -> Field:
        question = self.questions[name]
        return self._own.get(name) or Field(name, question, (name,), plain_values(question))

    def _describe(self, name: str) -> str:
        question = self.questions[name]
        heading = f"{to_json(name)}: {as_text(question.instructions)}".rstrip()
        meanings: list[Content | None]
        match question:
            case Regex():
                return f"{heading}\nA string that matches this pattern: {question.pattern}"
            case Noul():
                if not question.criteria:
                    return f"{heading} (true or false)"
                meanings = [question.criteria.get("true"), question.criteria.get("false")]
            case Choice():
                meanings = list(question.criteria.values())
            case Score():
                meanings = [None if name in self._own else level for level in question.criteria]
        options = (
            f"- {to_json(value)}: {as_text(meaning)}" if meaning else f"- {to_json(value)}"
            for value, meaning in zip(self.values(name), meanings, strict=True)
        )
        return "\n".join((heading, *options))

    def _property(self, name: str) -> dict[str, Any]:
        question = self.questions[name]
        if isinstance(question, Regex):
            return {"type": "string", "pattern": _anchored(question.pattern)}
        if isinstance(question, Noul):
            return {"type": "boolean"}
        values = self.values(name)
        kinds = list(dict.fromkeys(_SCHEMA_TYPES.get(type(value), "null") for value in values))
        return {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": values}


def to_json(value: Value) -> str:
    return json.dumps(value, ensure_ascii=False)


def _anchored(pattern: str) -> str:
    """Anchor a pattern, since in a schema it may match anywhere in a string."""
    inner = re.sub(r"(?<!\\)((?:\\\\)*)\$\Z", r"\1", pattern.removeprefix("^"))
    return f"^({inner})$" if "|" in inner else f"^{inner}$"
