"""`bench serve --log`: each call as a line that `bench fit` and `bench run` read."""

import json
import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bench.cascade.policy import Decision
from bench.chat import is_conversation, shapes
from bench.core.answers import picked
from bench.core.confidence import request_confidence
from bench.core.errors import BenchError
from bench.core.questions import as_text
from bench.core.redaction import HIDDEN
from bench.results.jsonl import Appender
from bench.serve.call import Call
from bench.serve.relaying import FallbackResult

log = logging.getLogger(__name__)

_RETRY_EVERY_S = 1
_MIN_SECRET_CHARS = 12
"""A shorter key, such as the "none" that local servers take, may be a word in a message."""
_SECRET_ENDINGS = ("api_key", "apikey", "_token", "secret", "password", "authorization", "headers")


class CallLog:
    """The log file. Only a fallback's reply is a `response`, so no arm learns from itself."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        self._retry_s: float | None = None
        self.lost_calls = 0

    @property
    def has_stopped(self) -> bool:
        return self._retry_s is not None

    def write(
        self,
        call: Call,
        decision: Decision,
        result: FallbackResult | None = None,
        latency_ms: float = 0,
    ) -> None:
        """Append a line for a call. `result` is the fallback's, if it was asked."""
        fields: dict[str, object] = {"request": _request(call)}
        if result:
            fields |= {"error": result.error} if result.error else {"response": result.response}
            fields["latency_ms"] = round(latency_ms, 3)
        line = json.dumps(fields | {shapes.SERVED: _served(call, decision)})
        for secret in (word for value in call.secrets for word in value.split()):
            if len(secret) >= _MIN_SECRET_CHARS:
                line = line.replace(secret, HIDDEN)
        self._append(f"{line}\n".encode())

    def close(self) -> None:
        with suppress(BenchError):  # a full disk has been reported
            self._file.close()

    def _append(self, line: bytes) -> None:
        if self._retry_s is not None and time.monotonic() < self._retry_s:
            self.lost_calls += 1
            return
        try:
            if self.has_stopped or self._identity != _identity(self._path):  # it was rotated
                self.close()
                self._open()
            self._file.write(line)
        except BenchError as error:
            if not self.has_stopped:
                log.error("The log has stopped, but calls are still answered. %s", error)
            self._retry_s = time.monotonic() + _RETRY_EVERY_S
            self.lost_calls += 1
        else:
            self._retry_s = None

    def _open(self) -> None:
        with suppress(OSError):  # the appender names the cause
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)  # it holds users' messages
        self._file = Appender(self._path, wait=False)
        self._identity = _identity(self._path)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(path)  # noqa: PTH116 (once a call, so the quicker)
        return found.st_dev, found.st_ino
    return None


def _request(call: Call) -> object:
    if call.chat:
        request = _without_keys(call.chat)
        if isinstance(tools := request.get("tools"), list):  # a remote tool has its own credentials
            request["tools"] = list(map(_without_keys, tools))
        return request
    state = call.request.state
    messages = state if is_conversation(state) else [{"role": "user", "content": as_text(state)}]
    return {"messages": messages}


def _without_keys(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {
        name: HIDDEN if name.lower().endswith(_SECRET_ENDINGS) else value
        for name, value in fields.items()
    }


def _served(call: Call, decision: Decision) -> dict[str, object]:
    """Return who answered and why, and whether the call is in the fair sample."""
    answers = decision.reply.answers if decision.reply else {}
    options = {name: picked(answer) for name, answer in answers.items()}
    # In the client's schema, so that they can be compared with the fallback's.
    first_answers = call.schema.record_of(options) if call.schema and options else options
    served: dict[str, object] = {
        "time": datetime.fromtimestamp(call.arrived_s, UTC).isoformat(timespec="milliseconds"),
        "path": call.path,
        "answered_by": "fallback" if decision.reason else "first",
        "reason": decision.reason,
        "draw": decision.sample.draw,
        "sample_rate": decision.sample.rate,
        "first_answers": first_answers or None,
        "confidence": request_confidence(answers) if answers else None,
    }
    state = call.request.state
    if not (call.chat or isinstance(state, str) or is_conversation(state)):
        served["state"] = state
    return served
