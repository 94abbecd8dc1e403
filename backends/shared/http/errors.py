"""What a server's error reply says."""

import json
import math
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from ..json_fields import dig

_MESSAGE_PLACES: list[tuple[str | int, ...]] = [
    ("error", "message"),
    ("error",),
    ("errors", 0, "message"),
    ("message",),
    ("detail", "message"),
    ("detail", 0, "msg"),
    ("detail",),
]


def error_message(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return message_in(json.loads(text))
    except (ValueError, RecursionError):
        return text


def message_in(reply: object) -> str:
    """Only the message: the rest of an error reply often repeats the request."""
    found = (dig(reply, *place) for place in [(), *_MESSAGE_PLACES])
    return next((message for message in found if isinstance(message, str)), "")


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) * unit_s
        except ValueError:
            continue
        if math.isfinite(wait_s):
            return max(0.0, wait_s)
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
