"""The one schema that every engine is given, so that all of them write the same language."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from bench.core.json_fields import items
from bench.schema.normalize import SUBSCHEMAS, SUBSCHEMAS_BY_NAME, Node, in_standard_dialect

_DEFINITIONS = {"$defs", "definitions"}
_OTHER_KEYS = {"additionalProperties", "patternProperties", "unevaluatedProperties"}
_OTHER_TYPES = {"type", "anyOf", "oneOf", "enum", "const"}
_CONDITIONAL = {"if", "then", "else", "not", "dependentSchemas", "dependencies"}


def settled(source: Node) -> Node:
    """Close each object that lists its properties and each tuple, and turn `oneOf` into `anyOf`.

    Left alone, some engines would let the model invent keys, and some would refuse a `oneOf`.
    The result is shared between callers, which must not change it.
    """
    return _settled(json.dumps(source))


@lru_cache(maxsize=4096)
def _settled(text: str) -> Node:
    root = in_standard_dialect(json.loads(text))
    parts = _Parts(root)
    nodes = parts.reachable([root], SUBSCHEMAS | SUBSCHEMAS_BY_NAME | _DEFINITIONS)
    # Where several parts describe one object, a part that was closed would forbid the others' keys.
    shared = [part for node in nodes for part in parts.partial_descriptions(node)]
    left_as_is = set(map(id, parts.reachable(shared, SUBSCHEMAS | SUBSCHEMAS_BY_NAME)))
    whole = [node for node in nodes if id(node) not in left_as_is]
    for node in whole:
        listed = node.get("properties")
        if (
            isinstance(listed, dict)
            and node.keys().isdisjoint(_OTHER_KEYS)
            and parts.keys([node]) <= set(listed)
        ):
            node["additionalProperties"] = False
        if isinstance(listed, dict) and node.keys().isdisjoint(_OTHER_TYPES):
            node["type"] = "object"
        if (places := len(items(node, "prefixItems"))) and "items" not in node:
            node.setdefault("maxItems", max(places, node.get("minItems", 0)))
    for node in whole if "/oneOf/" not in text else ():  # a reference may lead into a branch
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
    return root


class _Parts:
    """Walks a schema through its references."""

    def __init__(self, root: Node) -> None:
        self._resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root))

    def reachable(self, starts: Sequence[object], keywords: set[str]) -> list[Node]:
        found: dict[int, Node] = {}
        pending = list(starts)
        while pending:
            if isinstance(node := pending.pop(), dict) and id(node) not in found:
                found[id(node)] = node
                pending += self._under(node, keywords | {"$ref"})
        return list(found.values())

    def keys(self, starts: Sequence[object], *, required: bool = True) -> set[object]:
        """Return the keys that these nodes name for the object that they describe."""
        nodes = self.reachable(starts, {"allOf", "anyOf", "oneOf", *_CONDITIONAL})
        names = [node["properties"] for node in nodes if isinstance(node.get("properties"), dict)]
        names += [items(node, "required") for node in nodes if required]
        return {name for some in names for name in some if isinstance(name, str)}

    def partial_descriptions(self, node: Node) -> Iterator[object]:
        """Yield the parts of `node` that say only some of what a value must be."""
        yield from self._under(node, {"contains", *_CONDITIONAL})
        groups = [[part] for part in self._under(node, {"allOf", "$ref"})]
        groups += [self._under(node, {keyword}) for keyword in ("anyOf", "oneOf")]
        groups.append(self._under(node, _CONDITIONAL))
        describing = [group for group in groups if self.keys(group, required=False)]
        if describing and len(describing) + bool(node.get("properties")) > 1:
            yield from self._under(node, {"properties"})
            yield from (part for group in describing for part in group)

    def _under(self, node: Node, keywords: set[str]) -> list[object]:
        found: list[object] = []
        for keyword in node.keys() & keywords:
            value = node[keyword]
            if keyword == "$ref":
                with suppress(Unresolvable):  # the engine refuses it
                    found.append(self._resolver.lookup(str(value)).contents)
            elif keyword in SUBSCHEMAS_BY_NAME | _DEFINITIONS and isinstance(value, dict):
                found += value.values()
            else:
                found += value if isinstance(value, list) else [value]
        return found
