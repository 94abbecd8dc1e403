"""Decode JSON, and report the repeated keys that the standard library would pass over."""

import json
from collections.abc import Iterator
from typing import Any

from bench.core.validation import TOO_DEEP, FieldError, Location, quoted


class JsonError(Exception):
    def __init__(self, message: str, offset: int) -> None:
        self.message, self.offset = message, offset


class _WithRepeatedKey(dict[str, Any]):
    key: str


class Decoder:
    def __init__(self) -> None:
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)
        self._met_repeat = False

    def decode(self, text: str, start: int) -> tuple[object, int, list[FieldError]]:
        """Return the value at `start`, where it ends, and an error for each repeated key."""
        self._met_repeat = False
        try:
            value, end = self._decoder.raw_decode(text, start)
            return value, end, list(_repeats(value, ())) if self._met_repeat else []
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise JsonError(f"not valid JSON: {cause[0].lower()}{cause[1:]}", error.pos) from None
        except RecursionError:
            raise JsonError(TOO_DEEP, start) from None
        except ValueError:
            raise JsonError(
                "holds a number with too many digits. Put it in quotes", start
            ) from None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        value = dict(pairs)
        if len(value) == len(pairs):
            return value
        self._met_repeat = True
        marked = _WithRepeatedKey(value)
        # The first key that is out of step with the distinct ones is the repeat.
        in_step = zip(pairs, [*value, None], strict=False)
        marked.key = next(key for (key, _), distinct in in_step if key != distinct)
        return marked


def _repeats(value: object, location: Location) -> Iterator[FieldError]:
    if isinstance(value, _WithRepeatedKey):
        yield FieldError(location, f"the key {quoted(value.key)} is repeated. Rename or remove one")
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _repeats(item, (*location, step))
