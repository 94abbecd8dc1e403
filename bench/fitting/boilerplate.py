"""Remove what every learned state holds, such as a footer or a constant field, from features.

It tells no answer from another, and it makes a novel state look like all the rest.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from bench.core.hashing import hash_json
from bench.core.questions import Content

_SENTENCE = re.compile(r"[^\n]*?(?:[.!?]\s+|\n+|\Z)")
_MIN_STATES = 20


def find_boilerplate(states: Sequence[Content]) -> list[str]:
    """Return the hashes of the sentences and fields that all states share."""
    shared = set(_parts(states[0])) if len(states) >= _MIN_STATES else set()
    for state in states:
        if not shared:
            break
        shared.intersection_update(_parts(state))
    return sorted(shared)


def without_boilerplate(state: Any, hashes: Collection[str]) -> Any:
    """Remove those parts from a state. An object with one text left becomes that text."""
    if not hashes or not isinstance(state, str | dict):
        return state
    if isinstance(state, str):
        kept = (part for part in _SENTENCE.findall(state) if hash_json(part.strip()) not in hashes)
        return "".join(kept).strip()
    fields = {
        key: without_boilerplate(value, hashes)
        for key, value in state.items()
        if hash_json([key, value]) not in hashes
    }
    values = list(fields.values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else fields or ""


def _parts(state: object) -> Iterator[str]:
    if isinstance(state, str):
        yield from (hash_json(part.strip()) for part in _SENTENCE.findall(state) if part.strip())
    elif isinstance(state, dict):
        for key, value in state.items():
            yield hash_json([key, value])
            yield from _parts(value)
