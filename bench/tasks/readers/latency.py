"""How long a logged call took, from any key that names a duration and its unit."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from bench.core.json_fields import number
from bench.tasks.readers.spelling import words_of

_MS_PER_UNIT = {
    **dict.fromkeys(["ns", "nanos", "nanoseconds"], 1e-6),
    **dict.fromkeys(["us", "µs", "usec", "micros", "microseconds"], 1e-3),
    **dict.fromkeys(["ms", "msec", "msecs", "millis", "milliseconds"], 1),
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1000),
}
_KEY = re.compile(
    r"(?P<of>.*?) ?(latency|duration|elapsed|delay|took|runtime|rtt|(?<!\bstart)(?<!\bend)time)"
    rf"(?P<more>( \w+)*?)( in)?( (?P<unit>{'|'.join(_MS_PER_UNIT)}))?"
)
_OF_SOMETHING_ELSE = re.compile(
    r"\b(first|ttft|ttfb|tokens?|queued?|wait|retry|backoff|start|end|created|out|stamp|max|limit"
    r"|load|eval|prompt|prefill|decode|overhead|connect|dns|db|audio|video|session|billed|init)\b"
)
_OF_THE_WHOLE = {"total", "request", "response", "e2e", "overall"}
_DECIMAL_COMMA = re.compile(r",(?!\d{3}\Z)")
"""Before three digits, a comma may as well mark thousands."""
_LONGEST_MS = 1e9
"""A larger number is a date."""


def take_latency_ms(fields: dict[str, Any], counts: Counter[str]) -> float | None:
    """Take the latency out of a row, or an object in it. Of several keys, the plainest counts."""
    holders = [fields, *(value for value in fields.values() if isinstance(value, dict))]
    named = [(found, key, held) for held in holders for key in held if (found := _duration(key))]
    for (_, ms_per_unit), key, holder in sorted(named, key=lambda each: each[0][0]):
        given = holder.pop(key) if ms_per_unit and holder is fields else holder[key]
        time = number(_DECIMAL_COMMA.sub(".", given) if isinstance(given, str) else given)
        if ms_per_unit and time and 0 < time * ms_per_unit < _LONGEST_MS:
            return time * ms_per_unit
        counts["bad time"] += bool(ms_per_unit) and time is None and given not in (None, "")
    counts["no unit"] += any(not unit and words_of(key) != "time" for (_, unit), key, _ in named)
    return None


@lru_cache(4096)
def _duration(key: str) -> tuple[int, float | None] | None:
    """Return how many other words the key has, and its unit in ms. None if it is no latency."""
    found = _KEY.fullmatch(words := re.sub(r"(?<=[ydne])ms$", " ms", words_of(key[:100])))
    if not found or _OF_SOMETHING_ELSE.search(words):
        return None
    others = {*found["of"].split(), *found["more"].split()} - _OF_THE_WHOLE
    return (len(others), _MS_PER_UNIT.get(found["unit"])) if found["unit"] or not others else None
