"""A JSON Schema as questions, and the answers that a record in its shape holds."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import unquote

from pydantic import ValidationError

from bench.errors import BenchError, CaseError
from bench.json_fields import dig, items
from bench.questions import MAX_LEVELS, MAX_OPTIONS, Choice, Noul, Question, Regex, Score

Value = str | bool | int | float | None
Node = dict[str, Any]

ABSENT: Any = object()

_NAMES_FOR_NULL = ("none", "null", "no value")
_MAX_NODES = 20_000
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Field:
    """Where a record holds the answer to one question, and how it spells it."""

    name: str
    question: Question
    path: tuple[str, ...]
    values: Mapping[str, Value] = field(default_factory=dict)
    """By option. Empty for a regex question."""
    default: object = ABSENT
    member: Value = None
    members: tuple[Value, ...] = ()
    """For a list: all that it may hold. The question is whether it holds `member`."""
    other_spellings: Mapping[str, str] = field(default_factory=dict)

    def value_in(self, record: object) -> object:
        """`ABSENT` if it is not there. A list's member may also stand under its own id."""
        if isinstance(record, Mapping) and self.name in record:
            return record[self.name]
        value = record
        for key in self.path:
            value = value.get(key, ABSENT) if isinstance(value, Mapping) else ABSENT
        return value

    def option_in(self, record: object) -> str:
        value = self.value_in(record)
        if value is ABSENT:
            value = self.default
        if value is ABSENT:
            raise CaseError(f"invalid output: it has no {'.'.join(self.path)!r}")
        if self.members and isinstance(value, list | None):
            held = {_key(item) for item in value or ()}
            value = _key(self.member) in held if held <= set(map(_key, self.members)) else ABSENT
        option = self.option_for(value)
        if option is None:
            raise CaseError(f"invalid output: its {'.'.join(self.path)!r} breaks the schema")
        return option

    def option_for(self, value: object) -> str | None:
        if isinstance(self.question, Regex):
            return value if isinstance(value, str) and self.question.matches(value) else None
        spelt = self.other_spellings.get(value) if isinstance(value, str) else None
        return next((name for name, it in self.values.items() if _key(it) == _key(value)), spelt)


def _key(value: object) -> object:
    """Equal where JSON values are: 4.0 is 4, and true is not 1."""
    return (isinstance(value, bool), value) if isinstance(value, Value) else ABSENT


def plain_values(question: Question) -> dict[str, Value]:
    """What stands for each option in a record that follows no schema of the user's."""
    match question:
        case Choice():
            return {name: name for name in question.options}
        case Noul():
            return {"true": True, "false": False}
        case Score():
            return {level: int(level) for level in question.options}
    return {}


@dataclass(frozen=True)
class Schema:
    fields: dict[str, Field]
    """By question id."""
    source: Node | None = None
    """The user's own schema, if the questions came from one."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason, by the id that the field would have had."""

    @classmethod
    def read(cls, source: Node) -> Self:
        reader = _Reader(source)
        reader.refuse_recursion(source, ())
        fields: dict[str, Field] = {}
        for found in reader.fields_of(reader.resolved(source), ()):
            if fields.setdefault(found.name, found) is not found:
                raise BenchError(f"two fields would both be the question {found.name!r}")
        if not fields:
            reasons = "".join(f" {name!r} {why}." for name, why in [*reader.left_out.items()][:5])
            raise BenchError(f"the schema has no field that can be a question.{reasons}")
        return cls(fields, source, reader.left_out)

    @classmethod
    def implied_by(cls, questions: Mapping[str, Question], gold_from: Mapping[str, int]) -> Self:
        """For a log whose questions were written by hand."""
        return cls(
            {name: _implied(name, it, gold_from.get(name)) for name, it in questions.items()}
        )

    @property
    def questions(self) -> dict[str, Question]:
        return {name: each.question for name, each in self.fields.items()}

    def field_for(self, name: str, question: Question) -> Field | None:
        """None if `question` is another one under the same id."""
        found = self.fields.get(name)
        return found if found and found.question == question else None

    def options_in(self, record: object) -> dict[str, str]:
        return {name: each.option_in(record) for name, each in self.fields.items()}

    def record_of(self, options: Mapping[str, str]) -> Node:
        record: Node = {}
        for each in (it for name, it in self.fields.items() if name in options):
            holder, option = record, options[each.name]
            for key in each.path[:-1]:
                holder = holder.setdefault(key, {})
            if each.members:
                holder.setdefault(each.path[-1], []).extend([each.member] * (option == "true"))
            else:
                holder[each.path[-1]] = each.values.get(option, option)
        return record


def _implied(name: str, question: Question, first: int | None) -> Field:
    values, others = plain_values(question), {}
    if isinstance(question, Noul):
        others = {"true": "true", "yes": "true", "false": "false", "no": "false"}
    elif isinstance(question, Score):
        levels = dict(zip(question.options, map(str, question.criteria), strict=True))
        others = {level: option for option, level in levels.items()}
        if first is None and all(re.fullmatch(r"-?[0-9]{1,9}", it) for it in others):
            values = {option: int(level) for option, level in levels.items()}
        else:
            values = {option: int(option) + (first or 0) for option in levels}
    return Field(name, question, tuple(name.split(".")), values, other_spellings=others)


def find_schema(document: object) -> Node | None:
    """The schema itself, from the `response_format`, tool or request that it may stand in."""
    if isinstance(document, list):
        found = [schema for each in document if (schema := find_schema(each))]
        if len(found) > 1:
            raise BenchError(f"it defines {len(found)} tools. Keep the one that gives the answers")
        return next(iter(found), None)
    if not isinstance(document, dict):
        return None
    properties = document.get("properties")
    # A question may be called `properties`, and then its `type` is text.
    has_fields = isinstance(properties, dict) and not isinstance(properties.get("type"), str)
    is_typed = document.get("type") in ("object", "array", "string", "integer", "boolean")
    if (
        has_fields
        or is_typed
        or any(isinstance(document.get(it), str) for it in ("$ref", "$schema"))
    ):
        return document
    holders = ("response_format", "json_schema", "schema", "tools", "function", "functions")
    for key in (*holders, "parameters", "input_schema", "inputSchema", "text", "format"):
        if schema := find_schema(document.get(key)):
            return schema
    return None


class _UnusableError(Exception):
    """Its message goes on from the field's name."""


class _Reader:
    def __init__(self, root: Node) -> None:
        self.left_out: dict[str, str] = {}
        self._root = root
        self._nodes = 0

    def refuse_recursion(self, node: object, through: tuple[str, ...], depth: int = 0) -> None:
        self._nodes += 1  # a few references, each used twice, can stand for any number of fields
        if self._nodes > _MAX_NODES or depth > 4 * _MAX_DEPTH:
            raise BenchError(f"the schema is over the limit of {_MAX_NODES:,} parts, or too deep")
        if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in through:
                raise BenchError(
                    f"the schema is recursive: {reference!r} holds itself, so its fields never "
                    "end. Give a schema without that field"
                )
            self.refuse_recursion(self._target(reference), (*through, reference), depth + 1)
        if isinstance(node, dict):
            node = [it for key, it in node.items() if key not in ("$defs", "definitions")]
        for inner in node if isinstance(node, list) else ():
            if isinstance(inner, dict | list):
                self.refuse_recursion(inner, through, depth + 1)

    def resolved(self, node: object) -> Node:
        """With what it refers to merged in. Its own words, such as a description, stand."""
        if not isinstance(node, dict):
            return {}
        bases = [self._target(node["$ref"])] if isinstance(node.get("$ref"), str) else []
        merged: Node = {}
        for part in (*map(self.resolved, [*bases, *items(node, "allOf")]), node):
            both = [it for it in (merged.get("properties"), part.get("properties")) if it]
            merged |= part
            if len(both) == 2 and all(isinstance(it, dict) for it in both):
                merged["properties"] = both[0] | both[1]
        return {key: value for key, value in merged.items() if key not in ("$ref", "allOf")}

    def fields_of(self, node: Node, path: tuple[str, ...]) -> Iterator[Field]:
        properties = node.get("properties")
        for key, inner in properties.items() if isinstance(properties, dict) else ():
            try:
                yield from self._fields(self.resolved(inner), (*path, key), node)
            except _UnusableError as reason:
                self.left_out[".".join((*path, key))] = str(reason)

    def _fields(self, node: Node, path: tuple[str, ...], parent: Node) -> list[Field]:
        node, nullable = self._without_null(node)
        kind, name = node.get("type"), ".".join(path)
        words = " ".join(path).replace("_", " ")
        description = _description(node)
        instructions = description or f"What is the {words}?"
        default = ABSENT
        if path[-1] not in items(parent, "required"):
            default = node.get("default", None if nullable or kind == "array" else ABSENT)
        if enum := self._enum(node):
            options = _named([*enum, *[None] * nullable])
            criteria = {option: enum.get(value) for option, value in options.items()}
            choice = Choice(instructions=instructions, criteria={**criteria})
            return [Field(name, choice, path, options, default)]
        if kind == "array":
            return list(self._members(node, path, description or f"Think of the {words}.", default))
        if nullable:
            raise _UnusableError("may be null, and only an enum has an option for that")
        if "properties" in node:
            return list(self.fields_of(node, path))
        if kind == "boolean":
            noul = Noul(instructions=description or f"Is this true: {words}?")
            return [Field(name, noul, path, plain_values(noul), default)]
        if kind == "integer":
            levels = _levels(node)
            score = Score(instructions=instructions, criteria=[str(level) for level in levels])
            return [
                Field(name, score, path, dict(zip(score.options, levels, strict=True)), default)
            ]
        if kind == "string" and isinstance(node.get("pattern"), str):
            return [Field(name, _regex(node["pattern"], instructions), path, default=default)]
        reasons = {"string": "is free text", "number": "is not a whole number"}
        raise _UnusableError(reasons.get(str(kind), "has no fixed set of values"))

    def _members(
        self, node: Node, path: tuple[str, ...], about: str, default: object
    ) -> Iterator[Field]:
        enum = self._enum(self.resolved(node.get("items")))
        if not enum:
            raise _UnusableError("is a list, but not of an enum")
        whole = Field("", Noul(), path, plain_values(Noul()), default, members=tuple(enum))
        for option, member in _named([*enum]).items():
            meaning = f" ({enum[member]})" if enum[member] else ""
            noul = Noul(instructions=f'{about} Does "{option}"{meaning} apply?')
            yield replace(whole, name=".".join((*path, option)), question=noul, member=member)

    def _without_null(self, node: Node) -> tuple[Node, bool]:
        """The node as it would be if it could not be null, and whether it can."""
        kinds = [it for it in items(node, "type") if it != "null"]
        nullable = node.get("nullable") is True or None in items(node, "enum")
        if isinstance(node.get("type"), list):
            nullable |= "null" in node["type"]
            node = node | {"type": kinds[0] if len(kinds) == 1 else None}
        branches = self._branches(node)
        others = [
            it for it in branches if it.get("type") != "null" and it.get("const", 0) is not None
        ]
        nullable |= len(others) < len(branches)
        if branches:
            own = {key: value for key, value in node.items() if key != "oneOf"} | {"anyOf": others}
            node = others[0] | own if len(others) == 1 and not self._enum(own) else own
            if len(others) == 1:
                node = {"description": others[0].get("description")} | node
        return node, nullable

    def _enum(self, node: Node) -> dict[Value, str | None]:
        """Each value with its description. Empty unless the node lists all that it allows."""
        values = [node["const"]] if "const" in node else items(node, "enum")
        found: dict[Value, str | None] = {}
        if values and all(isinstance(value, Value) for value in values):
            found = {it: None for it in values if isinstance(it, str | int | float)}
        elif (branches := self._branches(node)) and all(map(self._enum, branches)):
            for branch in branches:
                own = self._enum(branch)
                found |= dict.fromkeys(own, _description(branch)) if "const" in branch else own
        if len(found) >= MAX_OPTIONS + 1:
            raise _UnusableError(f"has over the limit of {MAX_OPTIONS} options")
        return found

    def _branches(self, node: Node) -> list[Node]:
        return [self.resolved(it) for it in items(node, "anyOf") or items(node, "oneOf")]

    def _target(self, reference: str) -> object:
        if reference != "#" and not reference.startswith("#/"):
            raise BenchError(
                f"$ref {reference!r} leads out of the file. Copy its target into $defs"
            )
        target: object = self._root
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = dig(target, int(key) if isinstance(target, list) and key.isdecimal() else key)
        if target is None:
            raise BenchError(f"$ref {reference!r} leads to nothing in the file")
        return target


def _description(node: Node) -> str | None:
    description = node.get("description")
    return description.strip() or None if isinstance(description, str) else None


def _named(values: list[Value]) -> dict[str, Value]:
    """By the option that stands for each."""
    options: dict[str, Value] = {
        it if isinstance(it, str) else json.dumps(it): it for it in values if it is not None
    }
    if None in values:
        taken = {name.casefold() for name in options}
        options[next((name for name in _NAMES_FOR_NULL if name not in taken), "")] = None
    if not len(values) == len(options) <= MAX_OPTIONS:
        raise _UnusableError(f"has values that read alike, or over {MAX_OPTIONS} of them")
    return options


def _levels(node: Node) -> range:
    lowest, highest = _bound(node, "minimum", 1), _bound(node, "maximum", -1)
    if lowest is None or highest is None:
        raise _UnusableError("is an integer without both a minimum and a maximum")
    step = node.get("multipleOf")
    step = step if type(step) is int and step > 0 else 1
    levels = range(lowest + -lowest % step, highest + 1, step)
    if len(levels[:2]) < 2 or levels[MAX_LEVELS:]:
        raise _UnusableError(
            f"runs from {lowest} to {highest}, and a score has 2 to {MAX_LEVELS} levels"
        )
    return levels


def _bound(node: Node, name: str, inwards: int) -> int | None:
    """Old drafts make `exclusiveMinimum` a flag beside `minimum`."""
    plain, exclusive = node.get(name), node.get(f"exclusive{name.capitalize()}")
    if isinstance(exclusive, bool):
        plain, exclusive = (None, plain) if exclusive else (plain, None)
    if isinstance(exclusive, int | float) and abs(exclusive) < 2**53:
        return inwards * (math.floor(inwards * exclusive) + 1)
    is_number = isinstance(plain, int | float) and abs(plain) < 2**53
    return inwards * math.ceil(inwards * (plain or 0)) if is_number else None


def _regex(pattern: str, instructions: str) -> Regex:
    """A schema's pattern may match anywhere in the text, and a question's must match all of it."""
    before = "" if pattern.startswith("^") else ".*"
    after = "" if re.search(r"(?<!\\)\$\Z", pattern) else ".*"
    try:
        whole = f"{before}(?:{pattern}){after}" if before or after else pattern
        return Regex(instructions=instructions, pattern=whole)
    except ValidationError:
        raise _UnusableError("has a pattern that Python can't read, or that is too long") from None
