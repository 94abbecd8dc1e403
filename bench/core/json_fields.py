"""Values and token counts from JSON of unknown shape. What is absent or mistyped is None."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from bench.core.answers import finite

Number = TypeVar("Number", int, float)


def dig(value: object, *path: str | int) -> Any:
    """Return what lies at `path` in a reply of unknown shape, or None."""
    for step in path:
        if isinstance(value, (dict, Mapping)):  # the first test is far quicker
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def items(value: object, *path: str | int) -> list[object]:
    """Return the list at `path`, or an empty one."""
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def number(value: object) -> float | None:
    """Read a finite number, which a logger or a spreadsheet may have saved as text."""
    try:
        return finite(float(value) if isinstance(value, str) or type(value) is int else value)
    except (ValueError, OverflowError):
        return None


def count(value: object, *path: str | int) -> int | None:
    """Return the token count at `path`, or None if it is not reported."""
    found = finite(dig(value, *path))
    return int(found) if found is not None and found.is_integer() and 0 <= found < 2**53 else None


def total(amounts: Sequence[Number | None]) -> Number | None:
    """Return the sum, or None if any amount is unknown."""
    return None if None in amounts else sum(amount for amount in amounts if amount)


def started_cold(cached: Sequence[int | None]) -> bool | None:
    """Return whether a case met a cold cache, given the cached tokens of each of its prompts.

    The prompts start alike, so if one of them found nothing cached, nothing was there.
    """
    if 0 in cached:
        return True
    return None if None in cached else False
