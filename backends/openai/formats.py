"""The user's schema or tool as the fields of a request."""

import re
from typing import Any

from bench.core.json_fields import dig, items
from bench.schema.settling import settled

Body = dict[str, Any]


def constraint_fields(given: Body) -> Body:
    """Return the request fields for a schema, `json_schema`, `response_format` or tool."""
    if isinstance(given.get("response_format"), dict):
        return {"response_format": given["response_format"]}
    if given.get("type") in ("json_schema", "json_object") and "schema" not in given:
        return {"response_format": given}
    tool = given.get("function", given)
    if isinstance(dig(tool, "name"), str) and tool.keys() & {"parameters", "input_schema"}:
        function = {
            "parameters" if key == "input_schema" else key: value
            for key, value in tool.items()
            if key != "type"
        }
        return {
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": function["name"]}},
        }
    if isinstance(given.get("schema"), dict):
        wrapper = {key: value for key, value in given.items() if key != "type"}
    else:
        schema = settled(given)
        wrapper = {"strict": True, "schema": _strict(schema, schema)}
        if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", str(given.get("title", ""))):
            wrapper["name"] = given["title"]
    json_schema = {"name": "answers", **wrapper}
    return {"response_format": {"type": "json_schema", "json_schema": json_schema}}


def _strict(node: Any, root: Body, inlined: tuple[str, ...] = ()) -> Any:
    """Make a settled schema strict, as OpenAI's SDK does: no other key, and none optional."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if (key, value) != ("default", None)}
    if len(items(node, "allOf")) == 1 and isinstance(node["allOf"][0], dict):
        node = node.pop("allOf")[0] | node
    reference = node.get("$ref")
    if isinstance(reference, str) and len(node) > 1 and reference not in inlined:
        target = dig(root, *reference.split("/")[1:])
        if isinstance(target, dict):  # strict mode allows nothing beside a reference
            del node["$ref"]
            return _strict(target | node, root, (*inlined, reference))
    for key in ("$defs", "definitions", "properties"):
        if isinstance(node.get(key), dict):
            node[key] = {name: _strict(part, root, inlined) for name, part in node[key].items()}
    if "items" in node:
        node["items"] = _strict(node["items"], root, inlined)
    for key in ("anyOf", "oneOf"):
        if items(node, key):
            node[key] = [_strict(part, root, inlined) for part in node[key]]
    if isinstance(node.get("properties"), dict):
        node["required"] = list(node["properties"])
    if node.get("type") == "object" or "properties" in node:
        node.setdefault("additionalProperties", False)
    return node
