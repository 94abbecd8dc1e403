"""The method `schema`: what an engine is to write, and the judgement of what it wrote.

No error quotes the output, since free text must not reach a row.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NoReturn, Self

from bench.arms.contract import Arm, Reply
from bench.core.answers import Answer, from_option
from bench.core.errors import CaseError
from bench.core.hashing import hash_value
from bench.core.json_fields import items
from bench.core.questions import Regex, Request
from bench.prompt.record import Record
from bench.schema import cached_schema
from bench.schema.normalize import Node, normalize
from bench.schema.settling import settled

from .grammars import to_regex
from .language import parse_pattern
from .options import DEFAULT_MAX_TOKENS, SchemaOptions

SPARE_TOKENS = 256
"""For white space, which a schema leaves free."""

_BETWEEN_TOKENS = re.compile(r"[\s,:]*")


@dataclass(frozen=True)
class WholeSchema:
    request: Request
    """The request, with the user's schema if there is one."""
    json_schema: Node
    """What the engine gets: the user's schema, settled, or else that of a plain record."""
    max_tokens: int

    @classmethod
    def of(cls, arm: Arm, request: Request) -> Self:
        limit, source = arm.options_as(SchemaOptions).max_tokens, request.json_schema
        if source is None and arm.schema and cached_schema(arm.schema).holds(request.questions):
            source = arm.schema
        if source is None:
            record = Record(request.questions)
            return cls(
                request, portable_schema(record), limit or record.max_tokens() + SPARE_TOKENS
            )
        request = request.model_copy(update={"json_schema": source})
        return cls(request, settled(source), limit or DEFAULT_MAX_TOKENS)

    def judge(
        self, text: str, cut_off: bool, elapsed_ms: Callable[[int], float] | None = None
    ) -> Reply:
        """Judge an output. `elapsed_ms` tells when the text up to an index had been generated."""
        try:
            record = json.loads(text, parse_constant=_refuse_constant)
        except (ValueError, RecursionError):
            if cut_off:
                fix = "Raise max_tokens=, or bound the schema with maxLength and maxItems"
                return Reply(answers={}, validity="truncated", error=f"out of tokens. {fix}")
            return invalid_reply("it is not JSON")
        source, questions = self.request.json_schema, self.request.questions
        schema = cached_schema(source or self.json_schema)
        as_given = cached_schema(self.json_schema)
        assert schema.validate
        assert as_given.validate
        # Only the user's own schema still knows that a `oneOf` allows just one branch.
        if violations := schema.validate(record)[1] or as_given.validate(record)[1]:
            # A path may hold a key of the model's own making, so only the schema's are named.
            broken = violations[0].path
            names = [name for name, path in schema.paths.items() if broken[: len(path)] == path]
            subject = f"its field {names[0]!r}" if names and broken else "it"
            return invalid_reply(f"{subject} breaks the schema")
        if source is None:
            return Reply(answers=Record(questions).answers_in(record), validity="valid")
        answers: dict[str, Answer] = {}
        for name in filter(schema.fields.__contains__, questions):
            with suppress(CaseError):  # it is optional, and was left out
                answers[name] = from_option(questions[name], schema.fields[name].option_in(record))
        free, values = schema.free_paths(questions), schema.free_values(record, questions)
        spans = list(_spans(text, _skip(text, 0), set(free.values())))
        return Reply(
            answers=answers,
            validity="valid",
            free_fields={name: hash_value(values.get(name)) for name in free},
            free_share=sum(end - start for start, end in spans) / len(text),
            free_ms=elapsed_ms and sum(elapsed_ms(end) - elapsed_ms(start) for start, end in spans),
        )


def refused(error: CaseError, field: str = "") -> Reply:
    place = f" at its field {field!r}" if field else ""
    return Reply(answers={}, validity="refused", error=f"schema refused{place}: {error}")


def refusal_cause(message: str) -> str:
    """Shorten an engine's error to one line. That of a pattern has its cause in the last."""
    first, *rest = message.strip().splitlines() or [""]
    return f"{first} {rest[-1].removeprefix('error: ')}" if rest and first.endswith(":") else first


def refused_field(schema: Node, is_refused: Callable[[Node], bool]) -> str:
    """Return the dotted name of the innermost field that an engine refuses by itself, or ''."""
    path: list[str] = []
    fields = list(_fields(normalize(schema)))
    while fields:
        name, node = fields.pop(0)
        if is_refused({"type": "object", "properties": {name: node}, "required": [name]}):
            path.append(name)
            fields = list(_fields(node))
    return ".".join(path)


def _fields(node: object) -> Iterator[tuple[str, object]]:
    """Yield the nearest properties of a normalized schema, through its lists and unions."""
    if isinstance(node, dict):
        yield from node.get("properties", {}).items()
        branches = (items(node, key) for key in ("prefixItems", "allOf", "anyOf", "oneOf"))
        for part in chain([node.get("items")], *branches):
            yield from _fields(part)


def portable_schema(record: Record) -> Node:
    """Return a record's schema with its patterns spelt out. llama-server can't read `\\d`."""
    schema = record.json_schema()
    for name, question in record.questions.items():
        if isinstance(question, Regex):
            spelt_out = Regex.model_construct(pattern=to_regex(parse_pattern(question.pattern)))
            schema["properties"] |= Record({name: spelt_out}).json_schema()["properties"]
    return schema


def with_costs(judged: Reply, costs: Reply) -> Reply:
    """Return a reply with the engine's counts from `costs`, and the result from `judged`."""
    names = ("answers", "validity", "error", "free_fields", "free_share", "free_ms")
    return replace(costs, **{name: getattr(judged, name) for name in names})


def invalid_reply(reason: str) -> Reply:
    return Reply(answers={}, validity="invalid", error=f"invalid output: {reason}")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _skip(text: str, index: int) -> int:
    match = _BETWEEN_TOKENS.match(text, index)
    return match.end() if match else index


def _spans(text: str, start: int, paths: set[tuple[Any, ...]]) -> Iterator[tuple[int, int]]:
    """Yield where the fields at `paths`, with their keys, lie in the JSON value at `start`."""
    decode = json.JSONDecoder().raw_decode
    if () in paths:
        yield start, decode(text, start)[1]
    elif paths and text[start] == "{":
        member = start + 1
        while text[key_start := _skip(text, member)] != "}":
            key, key_end = decode(text, key_start)
            value_start = _skip(text, key_end)
            end = decode(text, value_start)[1]
            if (key,) in paths:
                yield member, end
            else:
                yield from _spans(text, value_start, {path[1:] for path in paths if path[0] == key})
            member = end
