"""Which question each field of a schema becomes, and how a record spells its answer."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

from pydantic import ValidationError

from bench.core.errors import CaseError, InvalidOutputError
from bench.core.json_fields import items
from bench.core.questions import MAX_LEVELS, MAX_OPTIONS, Choice, Noul, Question, Regex, Score
from bench.core.validation import quoted
from bench.schema.normalize import RECURSIVE, Node, alternatives, is_null
from bench.schema.validation import ABSENT, schema_validator

Value = str | bool | int | float | None

REQUIRED = object()
"""In place of a default, for a field that has none and may be neither null nor absent."""

_NAMES_FOR_NULL = ("none", "null", "no value")
_PATTERN_SYNTAX = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|[()|]", re.DOTALL)
_VALUE_TYPES = get_args(Value)


@dataclass(frozen=True)
class Field:
    """Where a record holds the answer to one question, and how it spells it."""

    name: str
    question: Question
    path: tuple[str, ...]
    values: Mapping[str, Value] = field(default_factory=dict)
    """The record's value for each option. A regex question has at most one, for null."""
    defaults: Mapping[int, object] = field(default_factory=dict)
    """The defaults of optional keys, by their index in `path`."""
    null_path: tuple[str, ...] = ()
    """The object whose being null makes this field null, if it can't be null by itself."""
    member: Value = None
    members: tuple[Value, ...] = ()
    """For a list, all that it may hold. The question is whether it holds `member`."""
    other_spellings: Mapping[str, str] = field(default_factory=dict)

    def value_in(self, record: object) -> object:
        """Return the field's value in a record, or `ABSENT`. It may also stand under its id."""
        if isinstance(record, dict) and self.name in record:
            return record[self.name]
        value = record
        for depth, key in enumerate(self.path):
            if isinstance(value, dict) or value is ABSENT:
                default = self.defaults.get(depth, ABSENT)
                value = value.get(key, default) if isinstance(value, dict) else default
        return value

    def option_in(self, record: object) -> str:
        value = given = self.value_in(record)
        if self.members and (value is None or isinstance(value, list)):
            held = set(map(_key, value or ()))
            value = _key(self.member) in held if held <= self._member_keys else ABSENT
        option = self.option_for(value)
        if given is ABSENT and len(self.path) - 1 in self.defaults:
            raise CaseError(
                f"{invalid_output(self.path, given)}; the field is optional and has no default, "
                "so its answer is unknown. Give it a default in the schema, or let it be null"
            )
        if option is None:
            raise invalid_output(self.path, given)
        return option

    def option_for(self, value: object) -> str | None:
        if self.question.type == "regex" and isinstance(value, str):
            return value if self.question.matches(value) else None
        return self._options_by_key.get(_key(value))

    @cached_property
    def _member_keys(self) -> set[object]:
        return set(map(_key, self.members))

    @cached_property
    def _options_by_key(self) -> dict[object, str]:
        spellings = {_key(text): option for text, option in self.other_spellings.items()}
        return spellings | {_key(value): option for option, value in self.values.items()}


def invalid_output(path: tuple[str, ...], value: object) -> CaseError:
    """Return the error for a bad value. Its words before the semicolon are in stored hashes."""
    name = repr(".".join(path))
    if value is ABSENT:
        return InvalidOutputError(f"invalid output: it has no {name}")
    subject = f"its {name}" if path else "it"
    return InvalidOutputError(f"invalid output: {subject} breaks the schema; it is {quoted(value)}")


def _key(value: object) -> object:
    """Return a key that is equal where JSON values are: 4.0 is 4, and true is not 1."""
    return (isinstance(value, bool), value) if isinstance(value, _VALUE_TYPES) else ABSENT


def plain_values(question: Question) -> dict[str, Value]:
    """Return each option's value in a record that follows no schema of the user's."""
    match question:
        case Choice():
            return {name: name for name in question.options}
        case Noul():
            return {"true": True, "false": False}
        case Score():
            return {level: int(level) for level in question.options}
    return {}


def implied_field(name: str, question: Question, first_level: int | None) -> Field:
    """Return the field of a question that was written by hand."""
    values, others = plain_values(question), {}
    if isinstance(question, Noul):
        others = {"true": "true", "yes": "true", "false": "false", "no": "false"}
    elif isinstance(question, Score):
        levels = dict(zip(question.options, map(str, question.criteria), strict=True))
        others = {level: option for option, level in levels.items()}
        if first_level is None and all(re.fullmatch(r"-?[0-9]{1,9}", level) for level in others):
            values = {option: int(level) for option, level in levels.items()}
        else:
            values = {option: int(option) + (first_level or 0) for option in levels}
    return Field(name, question, tuple(name.split(".")), values, other_spellings=others)


class _UnusableError(Exception):
    """A field can't be a question. The message says why, and follows the field's name."""


class FieldReader:
    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        self.blanks: dict[tuple[str, ...], object] = {}
        self.constants: dict[tuple[str, ...], Value] = {}
        self.order: list[tuple[str, ...]] = []

    def fields_of(self, node: Node, parent: Field | None = None) -> Iterator[Field]:
        """Yield an object's fields. `parent` holds its path, and what its fields inherit."""
        parent = parent or Field("", Noul(), ())
        properties = node.get("properties")
        for key, inner in properties.items() if isinstance(properties, dict) else ():
            path = (*parent.path, key)
            self.order.append(path)
            place = replace(parent, name=".".join(path), path=path)
            try:
                yield from self._fields(inner, place, key in items(node, "required"))
            except _UnusableError as reason:
                self.left_out[place.name] = str(reason)
                self.blanks[path] = _value_if_unwritten(inner, key in items(node, "required"))

    def _fields(self, schema: object, place: Field, is_required: bool) -> list[Field]:
        allowed = alternatives(schema)
        nodes = [node for node in allowed if not is_null(node)]
        node = nodes[0] if nodes else {}
        kind = node.get("type") if len(nodes) == 1 and "enum" not in node else None
        nullable = len(nodes) < len(allowed) or any(None in items(one, "enum") for one in nodes)
        if not is_required:
            default = node.get("default", None if nullable or kind == "array" else ABSENT)
            place = replace(place, defaults={**place.defaults, len(place.path) - 1: default})
        words = " ".join(place.path).replace("_", " ")
        description = _text(node.get("description"))
        if len(nodes) == 1 and "properties" in node:
            inherited = replace(place, null_path=place.path) if nullable else place
            return list(self.fields_of(node, inherited))
        if kind == "array":
            return list(_members(node, place, description or f"Think of the {words}."))
        place = replace(place, null_path=()) if nullable else place
        nullable |= bool(place.null_path)
        instructions = description or f"What is the {words}?"
        if kind == "boolean":
            instructions = description or f"Is this true: {words}?"
        if kind == "string" and isinstance(node.get("pattern"), str):
            return [_regex(node["pattern"], instructions, place, nullable)]
        meanings = _values(schema, nodes)
        options = _by_option_name([*meanings, None] if nullable else [*meanings])
        if len(options) < 2:
            if options:
                (self.constants[place.path],) = options.values()
            return []
        question: Question
        if kind == "boolean" and not nullable:
            question = Noul(instructions=instructions)
        elif kind == "integer" and not nullable:
            question = Score(instructions=instructions, criteria=[*options])
            options = dict(zip(question.options, options.values(), strict=True))
        else:
            criteria = {option: meanings.get(value) for option, value in options.items()}
            question = Choice(instructions=instructions, criteria={**criteria})
        return [replace(place, question=question, values=options)]


def _value_if_unwritten(schema: object, is_required: bool) -> object:
    allowed = alternatives(schema)
    for node in (schema, *allowed):
        if isinstance(node, dict) and "default" in node:
            return node["default"]
    if any(map(is_null, allowed)):
        return None
    return REQUIRED if is_required else ABSENT


def _members(node: Node, place: Field, about: str) -> Iterator[Field]:
    item = node.get("items")
    try:
        nodes = [one for one in alternatives(item) if not is_null(one)]
        meanings = _values(item, nodes) if all("enum" in one for one in nodes) else {}
    except _UnusableError:
        meanings = {}
    if not meanings:
        raise _UnusableError(f"is a list, but not of an enum of up to {MAX_OPTIONS} values")
    whole = replace(place, values=plain_values(Noul()), members=tuple(meanings))
    for option, member in _by_option_name([*meanings]).items():
        meaning = f" ({meanings[member]})" if meanings[member] else ""
        noul = Noul(instructions=f'{about} Does "{option}"{meaning} apply?')
        yield replace(whole, name=f"{place.name}.{option}", question=noul, member=member)


def _values(schema: object, nodes: list[Node]) -> dict[Value, str | None]:
    """Return each value but null that the schema allows, with its description."""
    found: dict[Value, str | None] = {}
    for node in nodes:
        kind = node.get("type")
        if RECURSIVE in node:
            raise _UnusableError("is recursive")
        if "enum" in node:
            values = items(node, "enum")
        elif kind in ("boolean", "integer"):
            values = [True, False] if kind == "boolean" else [*_levels(node)]
        else:
            reasons = {"string": "is free text", "number": "is not a whole number"}
            raise _UnusableError(reasons.get(str(kind), "has no fixed set of values"))
        for value in values:
            if not isinstance(value, Value):
                raise _UnusableError("has a list or an object among its values")
            found[value] = _text(node.get("meaning"))
    if len(found) > MAX_OPTIONS:
        raise _UnusableError(f"has more than {MAX_OPTIONS} options")
    validate = schema_validator({"allOf": [schema]})
    return {
        value: text for value, text in found.items() if value is not None and not validate(value)[1]
    }


def _text(description: object) -> str | None:
    return description.strip() or None if isinstance(description, str) else None


def _by_option_name(values: list[Value]) -> dict[str, Value]:
    options: dict[str, Value] = {
        value if isinstance(value, str) else json.dumps(value): value
        for value in values
        if value is not None
    }
    if None in values:
        taken = {name.casefold() for name in options}
        options[next((name for name in _NAMES_FOR_NULL if name not in taken), "")] = None
    if not len(values) == len(options) <= MAX_OPTIONS:
        raise _UnusableError(f"has two values with the same text, or over {MAX_OPTIONS} values")
    return options


def _levels(node: Node) -> range:
    lowest, highest = _bound(node, "minimum", 1), _bound(node, "maximum", -1)
    if lowest is None or highest is None:
        raise _UnusableError("is an integer without both a minimum and a maximum")
    step = node.get("multipleOf")
    step = step if type(step) is int and step > 0 else 1
    levels = range(lowest + -lowest % step, highest + 1, step)
    if levels[MAX_LEVELS:]:
        raise _UnusableError(
            f"runs from {lowest} to {highest}, and a score has 2 to {MAX_LEVELS} levels"
        )
    return levels


def _bound(node: Node, name: str, inwards: int) -> int | None:
    """Return the tighter of the inclusive and the exclusive bound, as a whole number."""
    bounds = [
        math.floor(inwards * limit) + 1 if is_exclusive else math.ceil(inwards * limit)
        for is_exclusive, key in enumerate((name, f"exclusive{name.capitalize()}"))
        if isinstance(limit := node.get(key), int | float) and abs(limit) < 2**53
    ]
    return inwards * max(bounds) if bounds else None


def _regex(pattern: str, instructions: str, place: Field, nullable: bool) -> Field:
    """Return a regex field. A schema's pattern may match anywhere, and ours must match in full."""
    branches = _branches(pattern)
    if len(set(map(_open_ends, branches))) == 1:
        branches = [pattern]
    whole = "|".join(
        f"{ends[0]}(?:{branch}){ends[1]}" if any(ends := _open_ends(branch)) else branch
        for branch in branches
    )
    try:
        question = Regex(instructions=instructions, pattern=whole)
        if not nullable:
            return replace(place, question=question)
        for name in (name for name in _NAMES_FOR_NULL if not question.matches(name)):
            question = Regex(instructions=instructions, pattern=f"{whole}|{name}")
            return replace(place, question=question, values={name: None})
    except ValidationError:
        raise _UnusableError("has a pattern that Python can't read, or that is too long") from None
    raise _UnusableError("may be null, but its pattern matches every word that we use for null")


def _open_ends(pattern: str) -> tuple[str, str]:
    before = "" if pattern.startswith("^") else ".*"
    return before, "" if re.search(r"(?<!\\)\$\Z", pattern) else ".*"


def _branches(pattern: str) -> list[str]:
    """Split a pattern at each `|` outside brackets, since an anchor binds to only one branch."""
    cuts, depth = [-1], 0
    for token in _PATTERN_SYNTAX.finditer(pattern):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "|" and not depth:
            cuts.append(token.start())
    return [pattern[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
