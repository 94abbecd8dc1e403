"""Answering a routed call, auditing it and logging it, for the gateway and for a served arm."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from starlette.responses import Response

from bench import chat
from bench.arms.contract import Backend, Reply
from bench.cascade.policy import Decision, Policy
from bench.chat.output import check_finished
from bench.core.confidence import is_novel
from bench.core.errors import CaseError
from bench.core.json_fields import dig
from bench.serve.call import Call
from bench.serve.call_log import CallLog
from bench.serve.inference import live_reply
from bench.serve.metrics import Metrics
from bench.serve.relaying import FallbackResult, Relayed

ANSWERED_BY = "X-Bench-Answered-By"
FALLBACK_REASON = "X-Bench-Fallback-Reason"

_AUDIT_TIMEOUT_S = 600
"""As long as OpenAI's clients wait."""
_MAX_AUDITS_IN_FLIGHT = 256
_CLOSE_S = 5
_NO_REPLY = FallbackResult(error="the fallback gave no reply", has_reply=False)

Fallback = Callable[[], Awaitable[Relayed]]


@dataclass(frozen=True)
class Routed:
    call: Call
    decision: Decision
    response: Response | None = None
    policy: Policy | None = None


def route(call: Call, first: Backend, policy: Policy) -> Routed:
    """Decide who answers. This runs the first arm, so call it off the event loop."""
    written = []

    def ask_first() -> Reply:
        reply = live_reply(first, call.request)
        # The user's validator may refuse the record, and then the first arm has failed.
        written.append(call.respond(replace(reply, answered_by="first")))
        return reply

    decision = policy.decide(call.request, ask_first, call.veto)
    return Routed(call, decision, None if decision.reason else written[0], policy)


class Answerer:
    def __init__(self, metrics: Metrics, log: CallLog | None) -> None:
        self._metrics, self._log = metrics, log
        self._audits: set[asyncio.Task[None]] = set()

    async def answer(self, routed: Routed, fallback: Fallback | None) -> Response:
        """Return the first arm's response or the fallback's, whichever was decided."""
        decision, response = routed.decision, routed.response
        if decision.reply and is_novel(decision.reply.answers):
            self._metrics.novel.inc()
        if decision.ticket is not None and len(self._audits) >= _MAX_AUDITS_IN_FLIGHT:
            decision = replace(decision, reason=decision.reason or "busy")
            routed, response = replace(routed, decision=decision), None
        if response is None:
            assert fallback
            self._metrics.fallbacks.labels(decision.reason).inc()
            response = await self._ask(routed, fallback)
            return with_routing_headers(response, str(decision.reason))
        if fallback and decision.ticket is not None:
            self._audits.add(audit := asyncio.create_task(self._audit(routed, fallback)))
            audit.add_done_callback(self._audits.discard)
        else:
            if routed.policy:
                self._metrics.count_saved(routed.policy.certificate)
            if self._log:
                self._log.write(routed.call, decision)
        return with_routing_headers(response, None)

    async def close(self) -> None:
        if self._audits:
            await asyncio.wait(self._audits, timeout=_CLOSE_S)

    async def _audit(self, routed: Routed, fallback: Fallback) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_AUDIT_TIMEOUT_S):
                await (await self._ask(routed, fallback)).deliver()

    async def _ask(self, routed: Routed, fallback: Fallback) -> Relayed:
        """Ask the fallback, and have its reply recorded once that has ended."""
        started = time.perf_counter()

        def record(result: FallbackResult) -> None:
            if routed.policy and routed.decision.ticket is not None:
                routed.policy.settle(routed.decision, _options_in(result, routed.call))
            if self._log:
                latency_ms = (time.perf_counter() - started) * 1000
                self._log.write(routed.call, routed.decision, result, latency_ms)

        try:
            relayed = await fallback()
        except asyncio.CancelledError:
            record(_NO_REPLY)
            raise
        # Calls that the upstream rejects for their credentials must not get into the log.
        is_unauthorized = routed.decision.reply is None and relayed.status_code in (401, 403)
        if routed.decision.ticket is not None or (self._log and not is_unauthorized):
            relayed.on_end = record
        return relayed


def with_routing_headers(response: Response, reason: str | None) -> Response:
    """Add the headers that say who answered, and why if that was the fallback."""
    response.headers[ANSWERED_BY] = "fallback" if reason else "first"
    if reason:
        response.headers[FALLBACK_REASON] = reason
    return response


def _options_in(result: FallbackResult, call: Call) -> dict[str, str] | None:
    """Return the fallback's picks: {} for a refusal or another tool, and None for no reply."""
    if not result.has_reply or result.options is not None:
        return result.options
    with suppress(CaseError):
        if call.schema and result.response:
            check_finished(result.response)
            turns = chat.reply_turns(result.response)
            output = chat.final_output(turns, call.schema, tools=dig(call.chat, "tools"))
            return chat.options_of(output, call.schema)
    return {}
