"""Normalizing the many ways to write the same JSON Schema into one form."""

import json
import re
from itertools import count, product
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7, DRAFT202012

from bench.core.errors import BenchError
from bench.core.json_fields import items

Node = dict[str, Any]

SUBSCHEMAS = {
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames", "not", "if"),
    *("then", "else", "allOf", "anyOf", "oneOf", "unevaluatedProperties", "unevaluatedItems"),
}
SUBSCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}

_MAX_NODES = 20_000
_MAX_DEPTH = 64
_TOO_LARGE = f"the schema is over the limit of {_MAX_NODES:,} parts, or too deep"
_ONLY_FOR_REFERENCES = ("$ref", "$defs", "definitions", "$id", "$anchor", "$schema")
_NUMERIC_KEYWORD = re.compile(r"min|max|exclusive|multipleOf")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,15})(\.[0-9]+)?")
_OTHER_DIALECT = re.compile(r'"nullable": true|"type": "[A-Z]+"')
RECURSIVE = "x-recursive"


def in_standard_dialect(root: Node) -> Node:
    """Convert a schema in Gemini's or OpenAPI's dialect, which no engine reads. Keep others."""
    return normalize(root) if _OTHER_DIALECT.search(json.dumps(root)) else root


def normalize(root: Node) -> Node:
    """Return the schema in draft 2020-12, with each reference replaced by its target.

    A reference to something that holds it becomes `RECURSIVE`, which allows any value.
    """
    visits = count()

    def visit(node: Any, resolver: Any, through: tuple[int, ...]) -> Any:
        # A few references, each used twice, can stand for any number of fields.
        if next(visits) > _MAX_NODES or len(through) > _MAX_DEPTH:
            raise BenchError(_TOO_LARGE)
        if isinstance(node, list):
            return [visit(part, resolver, through) for part in node]
        if not isinstance(node, dict):
            return node
        through = (*through, id(node))
        if through[1:] and isinstance(node.get("$id"), str):
            resolver = resolver.in_subresource(draft.create_resource(node))
        result = {key: value for key, value in node.items() if key not in _ONLY_FOR_REFERENCES}
        for key, value in result.items():
            if key in SUBSCHEMAS:
                result[key] = visit(value, resolver, through)
            elif key in SUBSCHEMAS_BY_NAME and isinstance(value, dict):
                result[key] = {name: visit(part, resolver, through) for name, part in value.items()}
        if isinstance(reference := node.get("$ref"), str):
            target = _look_up(reference, resolver)
            if id(target.contents) in through:
                return {RECURSIVE: reference}
            inlined = visit(target.contents, target.resolver, through)
            if not result and isinstance(inlined, dict):
                return inlined
            result["allOf"] = [inlined, *items(result, "allOf")]
        return _standard(result)

    draft = DRAFT7 if "draft-0" in str(root.get("$schema")) else DRAFT202012
    try:
        resolver = Registry[Any]().resolver_with_root(draft.create_resource(root))
        return dict(visit(root, resolver, ()))
    except (AttributeError, TypeError, ValueError) as error:  # `referencing` trusts its input
        raise BenchError(f"it is not a valid JSON Schema: {error}") from None


def _look_up(reference: str, resolver: Any) -> Any:
    try:
        return resolver.lookup(reference)
    except Unresolvable:
        raise BenchError(
            f"$ref {reference!r} leads to nothing in the file. Copy its target into $defs"
        ) from None


def _standard(node: Node) -> Node:
    """Rewrite what Gemini, OpenAPI, YAML and the older drafts spell in their own way."""
    node |= {key: _number(value) for key, value in node.items() if _NUMERIC_KEYWORD.match(key)}
    for bound in ("minimum", "maximum"):
        flag = f"exclusive{bound.capitalize()}"
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    types = []
    if "type" in node:
        named = items(node, "type") or [node["type"]]
        types = ["null" if name is None else str(name).lower() for name in named]
        node["type"] = types[0] if len(types) == 1 else types
    if enum := items(node, "enum"):
        if {"integer", "number"} >= {*types} - {"null"} > set():
            enum = list(map(_number, enum))
        elif {*types} - {"null"} == {"string"}:
            enum = [json.dumps(name) if isinstance(name, int | float) else name for name in enum]
        # APIs let the null of an optional enum stand in its type alone, or in its values alone.
        node["enum"] = [*enum, None] if "null" in types and None not in enum else enum
        if None in enum and types and "null" not in types:
            node["type"] = [*types, "null"]
    if node.pop("nullable", None) is True:
        return {"anyOf": [node, {"type": "null"}]}
    return node


def _number(value: object) -> object:
    return json.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def alternatives(node: object) -> list[Node]:
    """Return what a normalized schema allows, as nodes of one type with no `allOf`, `anyOf` or
    `oneOf`.

    It may allow more than the schema does, so it serves to find fields and never to judge.
    """
    if not isinstance(node, dict):
        return [] if node is False else [{}]
    if node.get("not") in ({}, True):
        return []
    plain = {key: value for key, value in node.items() if key not in ("allOf", "anyOf", "oneOf")}
    if "const" in plain:
        plain["enum"] = [plain["const"]]
    found: list[Node] = [{}]
    for part in items(node, "allOf"):
        found = _both(found, alternatives(part))
    found = _both(found, [plain | {"type": name} for name in items(plain, "type")] or [plain])
    # Beside an object's own properties, branches only say which of them go together.
    if not any("properties" in option for option in found):
        for key in ("anyOf", "oneOf"):
            if items(node, key):
                found = _both(_either(node[key]), found)
    return found


def is_null(node: Node) -> bool:
    return node.get("type") == "null" or node.get("enum") == [None]


def _either(branches: list[object]) -> list[Node]:
    """Return a union's alternatives. One of several describes its own value, not the field."""
    groups = list(map(alternatives, branches))
    is_sole = sum(not all(map(is_null, group)) for group in groups) == 1
    found = [option for group in groups for option in group]
    for option in found:
        if "const" in option:
            option.setdefault("meaning", option.get("description"))
        if not is_sole:
            option.pop("description", None)
    return found


def _both(firsts: list[Node], seconds: list[Node]) -> list[Node]:
    if len(firsts) * len(seconds) > _MAX_NODES:
        raise BenchError(_TOO_LARGE)
    merged = (_merged(first, second) for first, second in product(firsts, seconds))
    return [node for node in merged if node is not None]


def _merged(first: Node, second: Node) -> Node | None:
    """Merge two nodes, or return None if their types clash. The second's description wins."""
    merged = first | second
    for key in first.keys() & second.keys():
        pair = first[key], second[key]
        if key == "type" and pair[0] != pair[1]:
            if sorted(pair) != ["integer", "number"]:
                return None
            merged[key] = "integer"
        elif key == "items":
            merged[key] = {"allOf": list(pair)}
        elif key == "required":
            merged[key] = items(first, key) + items(second, key)
        elif key == "enum":
            merged[key] = [value for value in items(second, key) if value in items(first, key)]
            merged["meaning"] = None
        elif key == "properties" and all(isinstance(side, dict) for side in pair):
            shared = pair[0].keys() & pair[1].keys()
            both = {name: {"allOf": [side[name] for side in pair]} for name in shared}
            merged[key] = pair[0] | pair[1] | both
        elif key.lower().endswith("imum") and all(isinstance(side, int | float) for side in pair):
            merged[key] = max(pair) if key.lower().endswith("minimum") else min(pair)
    return merged
