"""Finding the calls in a trace: the model's own spans, among those of agents and tools."""

import re
from collections.abc import Mapping
from typing import Any

from bench.chat.paths import search
from bench.core.json_fields import dig, items, number
from bench.tasks.readers.json_values import Rows
from bench.tasks.readers.logs import is_call
from bench.tasks.readers.spelling import words_of

_KIND_KEY = re.compile(r"(\w+ )*(span (kind|type)|operation name)|(run |observation )?(type|kind)")
_OF_A_MODEL = {"llm", "generation", "chat", "chat model", "text completion", "generate content"}
_OF_OTHERS = re.compile(
    r"(\w+ )?(agent|tool|chain|workflow|task|span|event|retriev\w+|rerank\w*|embeddings?"
    r"|guardrail|evaluator|parser|prompt)"
)


def is_export(row: object) -> bool:
    return isinstance(dig(row, "resourceSpans"), list)


def is_model_span(row: object) -> bool | None:
    """Return whether a row says that it is a model's span. None if it names no known kind."""
    for holder in (dig(row, "attributes"), row):
        for key, value in holder.items() if isinstance(holder, Mapping) else ():
            is_kind = isinstance(value, str) and _KIND_KEY.fullmatch(words_of(key))
            kind = words_of(value[:30]) if is_kind else ""
            if kind in _OF_A_MODEL or _OF_OTHERS.fullmatch(kind):
                return kind in _OF_A_MODEL
    return None


def model_spans(rows: Rows, notes: list[str]) -> Rows:
    """Yield the rows that are not spans of another kind, and note how many were."""
    skipped = 0
    for place, row in rows:
        if is_model_span(row) is False:
            skipped += 1
        else:
            yield place, row
    if skipped:
        notes.append(f"Skipped {skipped:,} spans that are not a model's, such as a tool's.")


def exported_calls(rows: Rows) -> Rows:
    """Yield each span of an OTLP export that holds a call, with its id, time and latency."""
    wrappers: set[str] = set()
    for place, export in rows:
        spans = search("resourceSpans[].scopeSpans[].spans[]", export) or ()
        found = {n: (span, _as_row(span)) for n, span in enumerate(spans, 1)}
        calls = {n: two for n, two in found.items() if is_call(two[1]) or is_model_span(two[1])}
        # A framework and the client under it may both record one call.
        wrappers |= {str(dig(span, "parentSpanId")) for span, _ in calls.values()} - {"None"}
        for position, (_, row) in calls.items():
            if str(row["id"]) not in wrappers:
                yield f"{place}, span {position}", row


def _as_row(span: object) -> dict[str, Any]:
    attributes = _plain({"kvlistValue": {"values": dig(span, "attributes")}})
    row = {"id": dig(span, "spanId"), "attributes": attributes}
    started, ended = (number(dig(span, f"{end}TimeUnixNano")) for end in ("start", "end"))
    if started and ended:
        row |= {"time": started, "latency_ms": round((ended - started) / 1e6, 3)}
    if dig(span, "status", "code") in (2, "STATUS_CODE_ERROR"):
        row["error"] = True
    return row


def _plain(value: object) -> object:
    """Return the JSON value that an OTLP `AnyValue` stands for."""
    kind, held = next(iter(value.items()), ("", None)) if isinstance(value, dict) else ("", None)
    if kind == "kvlistValue":
        return {str(dig(pair, "key")): _plain(dig(pair, "value")) for pair in items(held, "values")}
    return [*map(_plain, items(held, "values"))] if kind == "arrayValue" else held
