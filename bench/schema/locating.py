"""Finding a schema inside the `response_format`, tool or request that holds it."""

from bench.core.errors import BenchError
from bench.core.json_fields import dig
from bench.schema.normalize import Node

_TYPES = ("object", "array", "string", "integer", "boolean")
_PARAMETERS = ("parameters", "input_schema", "inputSchema")
_HOLDERS = (
    *("response_format", "json_schema", "schema", "output_config", "output_format", "text"),
    *("format", "generationConfig", "generation_config", "config", "responseSchema"),
    *("response_schema", "responseJsonSchema", "response_json_schema", "tools", "function"),
    *("functions", "functionDeclarations", "function_declarations", *_PARAMETERS),
)
"""The keys that may hold a schema. A reply's format comes first, as a tool may not answer."""


def find_schema(document: object) -> Node | None:
    if isinstance(document, list):
        found = [schema for tool in document if (schema := find_schema(tool))]
        if len(found) > 1:
            raise BenchError(f"it defines {len(found)} tools. Keep the one that gives the answers")
        return next(iter(found), None)
    if not isinstance(document, dict):
        return None
    properties = document.get("properties")
    # A question may be called `properties`, and then its `type` is text.
    if (
        (isinstance(properties, dict) and not isinstance(properties.get("type"), str))
        or str(document.get("type")).lower() in _TYPES
        or any(isinstance(document.get(key), str) for key in ("$ref", "$schema"))
        or any(isinstance(document.get(key), list) for key in ("allOf", "anyOf", "oneOf"))
    ):
        return document
    forced = tool_name(document.get("tool_choice"))
    for key in filter(document.__contains__, _HOLDERS):
        held = document[key]
        if forced and isinstance(held, list):
            held = [tool for tool in held if tool_name(tool) == forced]
        if schema := find_schema(held):
            return schema
    return None


def tool_name(tool: object) -> object:
    return dig(tool, "name") or dig(tool, "function", "name")


def tool_holding(document: object, schema: Node) -> str | None:
    """Return the name of the tool in `document` whose parameters are `schema`, if there is one."""
    if isinstance(document, list):
        return next(filter(None, (tool_holding(part, schema) for part in document)), None)
    if not isinstance(document, dict) or document is schema:
        return None
    if any(document.get(key) is schema for key in _PARAMETERS):
        return name if isinstance(name := document.get("name"), str) else None
    return tool_holding([document.get(key) for key in _HOLDERS], schema)
