"""JMESPath over logged JSON, where a body is often kept as the text that was sent."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathTypeError
from jmespath.visitor import TreeInterpreter

_FIRST_KEY = re.compile(r'(\w+|"[^"\\]+")(?:$|[.\[])')
_OBJECT_START = re.compile(r'\{\s*"')


def from_json(value: object) -> Any:
    """The object or list that `value` spells, or else `value` itself."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def json_in(value: object) -> Any:
    """As `from_json`, but the object may follow a prefix, such as a logger's time and level."""
    if (whole := from_json(value)) is not value or not isinstance(value, str):
        return whole
    start = _OBJECT_START.search(value)
    rest = from_json(value[start.start() :]) if start else None
    return rest if isinstance(rest, dict) else value


class _Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_from_json(self, value: object) -> Any:
        return json_in(value)


_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_Functions()))
_compiled = lru_cache(maxsize=1024)(jmespath.compile)


def search(path: str, value: object) -> Any:
    """None also where a function meets a value of the wrong type."""
    try:
        return _INTERPRETER.visit(_compiled(path).parsed, value)
    except (JMESPathTypeError, TypeError):
        return None


class Paths:
    """The places where one thing may stand in an object. Each starts with one of its keys."""

    def __init__(self, *paths: str) -> None:
        # Searching is slow, so a path is tried only on an object that has its first key.
        self._paths = [
            (match[1].strip('"'), path) for path in paths if (match := _FIRST_KEY.match(path))
        ]
        assert len(self._paths) == len(paths)
        self.keys = {key for key, _ in self._paths}

    def locate(self, value: object) -> tuple[str | None, Any]:
        """The first value that is there, with the key that it stands under."""
        if isinstance(value, dict) and not self.keys.isdisjoint(value):
            for key, path in self._paths:
                if key in value:
                    found = value[key] if key == path else search(path, value)
                    if found is not None:
                        return key, found
        return None, None

    def first(self, value: object) -> Any:
        return self.locate(value)[1]
