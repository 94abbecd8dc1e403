"""How long a logged call took, from any key that names a duration and its unit."""

import re
from functools import lru_cache
from typing import Any

from bench.core.json_fields import number
from bench.core.validation import quoted
from bench.tasks.readers.spelling import words_of

_MS_PER_UNIT = {
    **dict.fromkeys(["ns", "nanos", "nanoseconds"], 1e-6),
    **dict.fromkeys(["us", "µs", "usec", "micros", "microseconds"], 1e-3),
    **dict.fromkeys(["ms", "msec", "msecs", "millis", "milliseconds"], 1),
    **dict.fromkeys(["s", "sec", "secs", "seconds"], 1000),
}
_DURATION = re.compile(
    r"latency|duration|elapsed|delay|took|taken|rtt|total|e2e|(run|response)?time"
)
_OF_THE_CALL = re.compile(
    r"request|response|end|to|overall|wall|clock|round|trip|in|call|api|http|upstream|provider"
    r"|server|client|llm|model|openai|chat|completion|generation|inference|rout(e|er|ing)"
    r"|classif\w+|predict\w*|processing|execution"
)
_DECIMAL_COMMA = re.compile(r",(?!\d{3}\Z)")
"""Before three digits, a comma may as well mark thousands."""
_RENAME = "If it is the call's latency in milliseconds, name it 'latency_ms'."
_LONGEST_MS = 1e9
"""A larger number is a date."""


def take_latency_ms(fields: dict[str, Any]) -> tuple[float | None, str | None]:
    """Remove a row's latency and return it, with the end of a note that starts "3 of 9 calls"."""
    note = None
    named = [(found, key) for key in fields if (found := duration_in(key))]
    for (is_doubtful, _, ms_per_unit), key in sorted(named):
        given = fields[key]
        time = number(_DECIMAL_COMMA.sub(".", given) if isinstance(given, str) else given)
        if is_doubtful:
            cause = "may time something else" if ms_per_unit else "has no unit"
            return None, note or f"have no latency: {quoted(key)} {cause}. {_RENAME}"
        del fields[key]
        if time and 0 < time * ms_per_unit < _LONGEST_MS:
            source = None if key == "latency_ms" else f"have their latency from {quoted(key)}."
            return time * ms_per_unit, source
        if time is None and given not in (None, ""):
            note = "have no latency, because the logged one is not a number."
    return None, note


@lru_cache(4096)
def duration_in(key: str) -> tuple[bool, int, float] | None:
    """Return whether a duration's key is doubtful, its number of other words, and ms per unit.

    Return None if the key names no duration. One that may time something else, such as
    `queue_time_ms`, is doubtful, since it would flatter one arm or the other.
    """
    words = re.sub(r"(?<=[ydne])ms$", " ms", words_of(key[:100])).split()
    ms_per_unit = _MS_PER_UNIT.get(words.pop()) if words and words[-1] in _MS_PER_UNIT else 0
    others = [word for word in words if not _DURATION.fullmatch(word)]
    is_of_the_call = all(map(_OF_THE_CALL.fullmatch, others)) and others != ["end"]
    if len(others) == len(words) or not (ms_per_unit or is_of_the_call):
        return None
    if not ms_per_unit and words[-1] in ("time", "total") and "response" not in others:
        return None
    return not (ms_per_unit and is_of_the_call), len(others), ms_per_unit or 0
