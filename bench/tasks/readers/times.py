"""Reading the time at which each case arrived, for ordering calls and testing for drift."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from dateutil.parser import parse

from bench.chat import shapes
from bench.chat.paths import from_json
from bench.core.json_fields import dig, number
from bench.core.validation import quoted
from bench.tasks.readers.spelling import is_missing, words_of

_TIME_KEY = re.compile(
    r"((request|event|log|call|message|ticket|conversation|issue|case|sys) ?)?"
    r"(ts|asctime|(start ?)?(time( ?stamp)?|date( ?time)?)|((date|time) )*"
    r"(created?|creation|inserted|received|opened|sent|started|logged|submitted)"
    r"( ?(at|on|date|time(stamp)?))?)"
    r"( (utc|iso|unix|epoch|s|ms|ns|nano))*"
)
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-](\d{2,4})")
_NOT_FOR_DATEUTIL = re.compile(r"(GMT|UTC)(?=[+-]\d)|\(.*|\[.*|@")
"""dateutil would flip the sign of GMT+1, as POSIX does. The rest are remarks."""
_HOURS_AHEAD = {
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4},
    **{"BST": 1, "CET": 1, "CEST": 2, "JST": 9},
}
_PLAUSIBLE_S = 631_152_000, 4_102_444_800  # from 1990 to 2100
_NO_DAY = datetime(1, 1, 1)


def find_times(fields: Mapping[str, object]) -> dict[str, object]:
    """Return the values whose keys name a time of arrival: the row's own, or else its reply's."""
    if own := _times_in(fields):
        return own
    response = from_json(shapes.RESPONSE.first(fields))
    holders = (fields.get(shapes.SERVED), fields.get("metadata"), response, dig(response, "body"))
    return next(filter(None, map(_times_in, holders)), {})


def read_times(rows: Sequence[Mapping[str, object]]) -> tuple[list[float | None], list[str]]:
    """Return each row's first readable time, in seconds since 1970, and a note if some have none.

    `rows` are from `find_times`. They are read together, since one date may settle the order of
    day and month for all.
    """
    times: list[float | None] = [None] * len(rows)
    causes = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        column = {at: row[key] for at, row in enumerate(rows) if key in row and times[at] is None}
        pairs = {found for value in column.values() if (found := _day_and_month(value))}
        day_first, month_first = (any(pair[side] > 12 for pair in pairs) for side in (0, 1))
        is_unclear = day_first == month_first and any(pair[0] != pair[1] for pair in pairs)
        # 26/03/10 may start with its year, which would then vary less than its last number.
        firsts, lasts = ({pair[side] for pair in pairs} for side in (0, 2))
        is_unclear |= day_first and max(lasts) <= 31 and len(firsts) <= len(lasts)
        for at, value in column.items():
            if is_unclear and _day_and_month(value):
                causes[at] = key, "is in a column that does not show which number is the day"
            else:
                times[at] = _seconds(value, day_first and bool(_day_and_month(value)))
                causes.setdefault(at, (key, "is not a date"))
    unread = [at for at in causes if times[at] is None]
    if not unread:
        return times, []
    key, cause = causes[unread[0]]
    return times, [
        f"{len(unread):,} of {len(rows):,} rows have no date, so the drift test leaves them out: "
        f"{quoted(rows[unread[0]][key])} in {quoted(key)} {cause}. "
        "Save dates as 2026-01-31T09:30:00."
    ]


def _times_in(holder: object) -> dict[str, object]:
    keys = filter(is_time_key, holder) if isinstance(holder, dict) else ()
    return {key: value for key in keys if (value := dig(holder, key)) and not is_missing(value)}


@lru_cache(4096)
def is_time_key(key: str) -> bool:
    return bool(_TIME_KEY.fullmatch(words_of(key)))


def _day_and_month(value: object) -> tuple[int, ...] | None:
    found = isinstance(value, str) and _DAY_AND_MONTH.match(value)
    return tuple(map(int, found.groups())) if found else None


def _seconds(value: object, day_first: bool) -> float | None:
    """Parse a date, or a Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    earliest, latest = _PLAUSIBLE_S
    count = number(value) or 0
    for scale in (1, 1e3, 1e6, 1e9):
        if earliest < count / scale < latest:
            return count / scale
    with suppress(ValueError, ArithmeticError):
        text = _NOT_FOR_DATEUTIL.sub("", str(value)[:99])
        moment = parse(text, default=_NO_DAY, dayfirst=day_first, tzinfos=_offset_s)
        seconds: float = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return seconds if earliest < seconds < latest and (count or 1e7) >= 1e7 else None
    return None


def _offset_s(zone: str, offset_s: int | None) -> int:
    return offset_s or 3600 * _HOURS_AHEAD.get(zone, 0)
