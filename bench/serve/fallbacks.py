"""A served cascade's fallback: a chat API that gets the client's own call, or any other arm."""

import json
import math
from dataclasses import replace

from starlette.responses import Response

from bench.arms.contract import Backend, Reply
from bench.cascade.protocols import Relaying
from bench.core.answers import picked
from bench.core.errors import BenchError, InvalidOutputError, RateLimitedError, RequestRefusedError
from bench.core.redaction import failure
from bench.core.reminders import Reminders
from bench.schema import Schema
from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.errors import ErrorWriter, HttpError
from bench.serve.inference import live_reply
from bench.serve.limits import Dispatcher
from bench.serve.relaying import FallbackResult, Relayed, end_to_end

_ENCODING_HEADERS = (b"content-length", b"content-encoding")


class ArmFallback:
    def __init__(self, backend: Backend, config: ServerConfig) -> None:
        self._backend, self._config = backend, config
        # It has its own threads and queue, so that a slow fallback delays no local answer.
        self.queue = Dispatcher(config.max_fallbacks, config.max_waiting)
        self._reminders = Reminders()

    async def ask(self, call: Call, write_error: ErrorWriter) -> Relayed:
        found = await self.queue.run(lambda: self._ask(call, write_error), on_error=write_error)
        return found if isinstance(found, Relayed) else _failed(found, has_reply=False)

    def _ask(self, call: Call, write_error: ErrorWriter) -> Relayed:
        try:
            if isinstance(self._backend, Relaying) and call.chat:
                return self._relay(self._backend, call)
            reply = live_reply(self._backend, call.request)
        except BenchError as error:
            cause = f"the fallback failed: {failure(error, call.request)}"
            if isinstance(error, RequestRefusedError):
                raise RequestRefusedError(cause) from None
            self._reminders.warn("fallback", f"A request failed: {cause}")
            response = write_error(_as_http_error(error, cause))
            return _failed(response, has_reply=isinstance(error, InvalidOutputError))
        options = {name: picked(answer) for name, answer in reply.answers.items()}
        logged = self._as_completion(call, reply, options) if self._config.log else None
        response = call.respond(replace(reply, answered_by="fallback"))
        return Relayed.whole(response, FallbackResult(logged, options=options))

    def _relay(self, backend: Relaying, call: Call) -> Relayed:
        raw = backend.relay(call.path.removeprefix("/v1"), call.chat or {}, call.request)
        headers = end_to_end([(name.encode(), value.encode()) for name, value in raw.headers])
        response = Response(raw.content, raw.status)
        response.raw_headers += [pair for pair in headers if pair[0] not in _ENCODING_HEADERS]
        return Relayed.whole(response)

    def _as_completion(self, call: Call, reply: Reply, options: dict[str, str]) -> object:
        records = self._config.records
        if records and call.request.questions == records.questions:
            record = records.record_of(options)
        else:
            schema = call.schema or Schema.implied_by(call.request.questions, {})
            record = schema.record_of(options)
        message = {"role": "assistant", "content": json.dumps(record)}
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.generated_tokens}
        return {"choices": [{"message": message}], "usage": usage}


def _failed(response: Response, *, has_reply: bool) -> Relayed:
    return Relayed.whole(
        response, FallbackResult(error=f"HTTP {response.status_code}", has_reply=has_reply)
    )


def _as_http_error(error: BenchError, cause: str) -> HttpError:
    if not isinstance(error, RateLimitedError):
        return HttpError(502, "fallback_error", cause)
    wait_s = error.retry_after_s
    headers = {} if wait_s is None else {"Retry-After": str(math.ceil(wait_s))}
    return HttpError(429, "rate_limit_error", cause, headers)
