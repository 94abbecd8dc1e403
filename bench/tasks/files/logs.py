"""A log of chat calls as cases. The user's text is the state, and the reply is recorded."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from bench.answers import finite
from bench.errors import BenchError, CaseError
from bench.json_fields import count, dig, items, message_text
from bench.questions import Recorded
from bench.schema import Schema
from bench.tasks.faults import Fault, FaultList, invalid, quoted
from bench.tasks.files.cases import RawCase
from bench.tasks.files.json_values import Rows

_REQUEST_KEYS = ("request", "body", "input", "inputs", "request_body")
_RESPONSE_KEYS = ("response", "output", "outputs", "completion", "response_body")
_ID_KEYS = ("id", "case_id", "custom_id", "request_id")
_TIME_NAMES = ("latency", "duration", "elapsed", "response_time")
_MS_PER_UNIT = {"ms": 1, "s": 1000, "sec": 1000, "seconds": 1000}
_FENCE = re.compile(r"\s*```\w*\s*(.*?)\s*```\s*", re.DOTALL)
_SYSTEM_PROMPTS_KEPT = 16


def is_call(row: object) -> bool:
    return isinstance(row, dict) and "state" not in row and _request_key(row) is not None


def is_batch_line(row: object) -> bool:
    """One half of a call: a line of the input or of the output of OpenAI's Batch API."""
    has_id = isinstance(row, dict) and isinstance(row.get("custom_id"), str)
    return has_id and is_call(row) != ("response" in row or "result" in row)  # type: ignore[operator]


def joined(rows: Iterable[tuple[str, Any]], name: str, faults: FaultList) -> Rows:
    """Each request of a batch with its response, which may come in any order."""
    requests, responses = [], dict[str, dict[str, Any]]()
    for place, row in rows:
        if is_call(row) or not is_batch_line(row):
            requests.append((place, row))
        elif responses.setdefault(row["custom_id"], row) is not row:
            faults.add(place, Fault((), f"a second response to {quoted(row['custom_id'])}"))
    if not requests:
        raise BenchError(
            f"{name} is the output of a batch, which holds no requests. Give the batch's input as "
            "--task, and this file as --replies."
        )
    for place, row in requests:
        if is_batch_line(row) and responses:
            found = responses.get(row["custom_id"], {})
            row["response"] = found.get("response") or dig(found, "result", "message") or {}
        yield place, row


class Calls:
    """Takes the keys that it understands out of each row."""

    def __init__(self, schema: Schema) -> None:
        self.system_prompts: dict[str, None] = {}
        self._schema = schema
        self._counts = Counter[str]()

    def row(self, place: str, fields: dict[str, Any]) -> RawCase:
        key = _request_key(fields) or "messages"
        request = _parsed(fields.pop(key))
        messages = _messages(request)
        roles = [dig(message, "role") for message in messages]
        if "user" not in roles:
            raise invalid((key,), "has no user's message, so there is no state")
        end = len(roles) - roles[::-1].index("user")
        start = max((at for at in range(end) if roles[at] == "assistant"), default=-1) + 1
        said = [dig(it, "content") for it in messages[start:end] if dig(it, "role") == "user"]
        if not (texts := [text for text in map(message_text, said) if text]):
            raise invalid((key,), "the user's last message holds no text")
        self._counts["calls"] += 1
        self._counts["earlier turns"] += start > 0
        self._counts["images"] += any(message_text([p]) is None for it in said for p in items(it))
        self._note_system_prompt(request, fields, messages)

        responses = [_parsed(fields.pop(it)) for it in _RESPONSE_KEYS if it in fields]
        if "choices" in fields:
            responses.append({it: fields.pop(it, None) for it in ("choices", "usage")})
        replies = [it for it in messages[end:] if dig(it, "role") == "assistant"]
        candidates = [it for it in responses if it is not None] or replies or responses
        ids = [fields.pop(it) for it in _ID_KEYS if it in fields]
        row = RawCase(place, "\n\n".join(texts), next(iter(ids), None))
        if candidates or fields.get("error"):
            row.recorded = self._recorded(next(iter(candidates), None), fields)
        return row

    @property
    def notes(self) -> list[str]:
        counts = self._counts
        if not counts["calls"]:
            return []
        replies = "It holds no replies."
        if counts["replies"]:
            replies = "The replies are the recorded answers, which are not gold."
        about_some = {
            "failed": "replies hold no valid answer, and are failed cases of `recorded`.",
            "earlier turns": "calls have earlier turns, which are not part of the state.",
            "images": "calls hold more than text, such as an image. Only the text is the state.",
            "no unit": "calls give a time with no unit. To have it read, name its key latency_ms.",
        }
        return [
            f"Read as a log of chat calls. The state is the user's last message. {replies}",
            *(
                f"{counts[kind]:,} of {counts['calls']:,} {text}"
                for kind, text in about_some.items()
                if counts[kind]
            ),
        ]

    def _note_system_prompt(self, request: object, fields: object, messages: list[object]) -> None:
        contents = [dig(it, key) for it in (request, fields) for key in ("system", "instructions")]
        contents += (
            dig(it, "content") for it in messages if dig(it, "role") in ("system", "developer")
        )
        text = "\n\n".join(filter(None, map(message_text, contents))).strip()
        if text and len(self.system_prompts) < _SYSTEM_PROMPTS_KEPT:
            self.system_prompts[text] = None

    def _recorded(self, response: object, fields: dict[str, Any]) -> Recorded:
        response = dig(response, "body") or response
        usage = dig(response, "usage") or fields.pop("usage", None)
        options, error = {}, None
        try:
            options = self._options(_answer_in(response))
        except CaseError as fault:
            error = str(fault)
        self._counts["replies"] += 1
        self._counts["failed"] += error is not None
        return Recorded(
            options=options,
            error=error,
            latency_ms=self._latency_ms(fields),
            prompt_tokens=count(usage, "prompt_tokens") or count(usage, "input_tokens"),
            generated_tokens=count(usage, "completion_tokens") or count(usage, "output_tokens"),
        )

    def _options(self, answer: object) -> dict[str, str]:
        if answer is None:
            raise CaseError("the logged call has no answer: it failed, or was refused")
        record = answer
        if isinstance(answer, str):
            fenced = _FENCE.fullmatch(answer) if len(answer) < 100_000 else None
            record = fenced[1] if fenced else answer.strip()
            with suppress(ValueError, RecursionError):
                record = json.loads(record)
        if isinstance(record, dict):
            return self._schema.options_in(record)
        if len(self._schema.fields) > 1:
            raise CaseError("invalid output: it is not a JSON object")
        return self._schema.options_in(dict.fromkeys(self._schema.fields, record))

    def _latency_ms(self, fields: dict[str, Any]) -> float | None:
        for name in _TIME_NAMES:
            for unit, ms_per_unit in _MS_PER_UNIT.items():
                if (time := finite(fields.pop(f"{name}_{unit}", None))) and time > 0:
                    return finite(time * ms_per_unit)
        self._counts["no unit"] += any(name in fields for name in _TIME_NAMES)
        return None


def _request_key(row: dict[str, Any]) -> str | None:
    for key in ("messages", *_REQUEST_KEYS):
        if key in row and any(dig(it, "role") for it in _messages(_parsed(row[key]))):
            return key
    return None


def _messages(request: object) -> list[object]:
    if isinstance(request, list):
        return request
    text = dig(request, "input")  # as the Responses API takes it
    if isinstance(text, str) and dig(request, "model"):
        return [{"role": "user", "content": text}]
    return (
        items(request, "messages") or items(request, "input") or items(request, "body", "messages")
    )


def _parsed(value: object) -> object:
    """Loggers often keep a body as the text that was sent."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _answer_in(response: object) -> object:
    """A tool call's arguments, or else the text, in the shapes of OpenAI's and Anthropic's APIs."""
    message = dig(response, "choices", 0, "message") or dig(response, "message") or response
    parts = [*items(message, "content"), *items(message, "output"), *items(message)]
    arguments = [
        dig(message, "tool_calls", 0, "function", "arguments"),
        dig(message, "function_call", "arguments"),
        *(dig(part, "arguments") or dig(part, "input") for part in parts),
    ]
    said = [it for it in parts if dig(it, "role") == "assistant"]
    contents = [dig(it, "content") for it in (*said, message)]
    if found := next(filter(None, [*arguments, *map(message_text, contents)]), None):
        return found
    is_envelope = isinstance(message, dict) and message.keys() & {"role", "choices", "error"}
    return None if is_envelope or not message else message  # or it is the answer itself
