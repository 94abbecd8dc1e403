"""The input and the output of a batch API, joined into whole calls."""

from collections.abc import Iterable
from typing import Any

from bench.chat.paths import Paths
from bench.core.errors import BenchError
from bench.core.validation import ErrorList, FieldError
from bench.tasks.readers.json_values import Rows
from bench.tasks.readers.logs import is_call

_BATCH_ID = Paths("custom_id", "key")
_RESULT = Paths("response", "result.message")


def is_batch_line(row: object) -> bool:
    """Return whether the row is a batch's request or its response, and not a whole call."""
    if not isinstance(row, dict) or not isinstance(_BATCH_ID.first(row), str):
        return False
    if "custom_id" not in row and not row.keys() <= {"key", "request", "response", "error"}:
        return False
    return is_call(row) != any(key in row for key in ("response", "result", "error"))


def joined(rows: Iterable[tuple[str, Any]], name: str, errors: ErrorList) -> Rows:
    """Yield each request with its response. The responses may come in any order."""
    requests, responses = [], dict[str, dict[str, Any]]()
    for place, row in rows:
        if is_call(row) or not is_batch_line(row):
            requests.append((place, row))
        elif responses.setdefault(_BATCH_ID.first(row), row) is not row:
            errors.add(place, FieldError((), "is a second response to the same request"))
            errors.raise_any()
    if not requests:
        raise BenchError(
            f"{name} is the output of a batch, which holds no requests. Give the batch's input as "
            "--task, and this file as --replies."
        )
    for place, row in requests:
        if is_batch_line(row) and responses:
            row["response"] = _RESULT.first(responses.get(_BATCH_ID.first(row))) or {}
        yield place, row
