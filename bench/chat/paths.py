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
_PLAIN_PATH = re.compile(r'(from_json\()*(\w|"[\w .-]*"|[.)]|\[-?\d+])*')
_DECODER = json.JSONDecoder()
_OBJECT_START = re.compile(r'\{\s*"')


def from_json(value: object) -> Any:
    """Parse text that is a JSON object or list. Return any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def json_in(value: object) -> Any:
    """Parse as `from_json` does, but also find objects among other text, such as a log prefix.

    Several such objects give a list.
    """
    if (whole := from_json(value)) is not value or not isinstance(value, str):
        return whole
    found, end = [], 0
    with suppress(ValueError, RecursionError):
        while start := _OBJECT_START.search(value, end):
            one, end = _DECODER.raw_decode(value, start.start())
            found.append(one)
    return found[0] if len(found) == 1 else found or value


def outer_paths(path: str) -> list[str]:
    """Return the paths of what encloses a plain path's value, from the inside out."""
    steps = _PLAIN_PATH.fullmatch(path) and re.finditer(r'\.(?=([^"]*"[^"]*")*[^"]*$)', path)
    starts = [path[: step.start()] for step in steps or ()]
    return [
        start.replace("from_json(", "", start.count("(") - start.count(")"))
        for start in starts[::-1]
    ]


class _Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_from_json(self, value: object) -> Any:
        return json_in(value)


_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_Functions()))
_compiled = lru_cache(maxsize=1024)(jmespath.compile)


def search(path: str, value: object) -> Any:
    """Return the value at a path, or None, even if a function meets the wrong type."""
    try:
        return _INTERPRETER.visit(_compiled(path).parsed, value)
    except (JMESPathTypeError, TypeError):
        return None


class Paths:
    """Alternative paths to one value in an object. Each starts with one of the object's keys."""

    def __init__(self, *paths: str) -> None:
        # Searching is slow, so a path is tried only on an object that has its first key.
        self._paths = [
            (match[1].strip('"'), path) for path in paths if (match := _FIRST_KEY.match(path))
        ]
        assert len(self._paths) == len(paths)
        self.keys = {key for key, _ in self._paths}

    def locate(self, value: object) -> tuple[str | None, Any]:
        """Return the top-level key and the value of the first path that finds one."""
        if isinstance(value, dict) and not self.keys.isdisjoint(value):
            for key, path in self._paths:
                if key in value:
                    found = value[key] if key == path else search(path, value)
                    if found is not None:
                        return key, found
        return None, None

    def first(self, value: object) -> Any:
        return self.locate(value)[1]
