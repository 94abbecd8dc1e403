"""A run's file, written as its cases are sent and as they end."""

from dataclasses import replace
from typing import Any

from bench.arms.contract import Reply
from bench.core.answers import Answer
from bench.core.hashing import hash_value
from bench.core.questions import Case
from bench.core.redaction import without_secrets
from bench.results.jsonl import Appender, encode
from bench.results.rows import CaseRow, Row, RunRow, SentRow
from bench.runner.clients import TimedCall
from bench.schema import cached_schema

_REPORTED = (
    *("answers", "prompt_hash", "generated_ids", "forward_passes", "requests", "cold"),
    *("cache_hit", "answered_by", "first_answers", "cost", "validity", "free_share", "free_ms"),
    *("prompt_tokens", "cached_tokens", "computed_tokens", "generated_tokens", "client_cpu_ms"),
)


class RunFile:
    def __init__(self, header: RunRow, file: Appender, transcript: Appender | None) -> None:
        self.header = header
        self.finished: set[tuple[int, str]] = set()
        """The repeat and id of each case that an earlier sitting finished."""
        self._file = file
        self._transcript = transcript

    def sent(self, case: Case, repeat: int) -> None:
        self._file.write(encode(SentRow(id=case.id, repeat=repeat)))

    def ended(
        self, case: Case, outcome: TimedCall, *, due: float | None, origin: float, **place: Any
    ) -> str | None:
        """Write a case's row and return its error. Any wait after `due` counts as latency."""
        started = outcome.started if due is None else min(due, outcome.started)
        fields = {
            "id": case.id,
            "started_s": round(started - origin, 7),
            "latency_ms": round((outcome.ended - started) * 1000, 4),
            "types": {name: question.type for name, question in case.request.questions.items()},
            "gold": case.gold,
            "arrived": case.time,
            **place,
        }
        reply = outcome.reply
        if case.request.json_schema is not None:
            fields |= _with_free_fields(case, case.request.json_schema)
            hashes = {} if outcome.error else reply.free_fields or {}
            free = {name: Answer(type="free", free=digest) for name, digest in hashes.items()}
            reply = replace(reply, answers=reply.answers | free)
        queued_ms = None if due is None else (outcome.started - started) * 1000
        if self.header.replayed:
            logged = case.recorded if outcome.error else outcome.reply
            fields["latency_ms"], queued_ms = logged and logged.latency_ms, None
        error, fields["crashed"] = outcome.error, outcome.has_crashed or None
        try:
            line = encode(CaseRow(**fields, **_reported(reply, queued_ms), error=error))
        except (ValueError, TypeError):
            error = "invalid output: the reply holds a value of the wrong type"
            line = encode(CaseRow(**fields, error=error, validity="invalid"))
        self._file.write(line)
        if self._transcript:
            self._transcript.write(self._transcribed(case, outcome.reply, error))
        return error

    def add(self, *rows: Row) -> None:
        self._file.write(b"".join(map(encode, rows)))

    def _transcribed(self, case: Case, reply: Reply, error: str | None) -> bytes:
        sections = [f"== {self.header.label} ({self.header.run}), case {case.id}"]
        for exchange in reply.exchanges:
            sections += ["prompt:", *_quoted(exchange.prompt), "output:", *_quoted(exchange.output)]
        if error:
            sections.append(f"failed: {error}")
        escaped = (
            "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
            for line in sections
        )
        return without_secrets("\n".join([*escaped, "", ""])).encode()


def _with_free_fields(case: Case, source: dict[str, Any]) -> dict[str, Any]:
    """Return a row's fields and gold for a case that asks for a whole schema."""
    schema, questions = cached_schema(source), case.request.questions
    free = schema.free_paths(questions)
    types = {name: question.type for name, question in questions.items()} | dict.fromkeys(
        free, "free"
    )
    # In the order in which they are written, since a field sees those before it.
    places = {path: place for place, path in enumerate(schema.paths.values())}
    paths = free | {name: found.path for name, found in schema.fields.items()}
    gold = schema.free_values(case.gold_record, questions) if case.gold_record else {}
    return {
        "types": dict(sorted(types.items(), key=lambda item: places[paths[item[0]]])),
        "gold": case.gold | {name: hash_value(text) for name, text in gold.items() if text != ""},
        "fields": len(schema.paths),
    }


def _quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in text.split("\n")]


def _reported(reply: Reply, queued_ms: float | None) -> dict[str, Any]:
    fields = {name: getattr(reply, name) for name in _REPORTED} | {"grammars": reply.compile_ms}
    wait_ms, first_token_ms = reply.wait_ms, reply.first_token_ms
    if queued_ms is not None:
        wait_ms = queued_ms + (wait_ms or 0)
        first_token_ms = None if first_token_ms is None else queued_ms + first_token_ms
    return fields | {"wait_ms": wait_ms, "lag_ms": queued_ms, "first_token_ms": first_token_ms}
