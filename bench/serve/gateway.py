"""`bench serve --upstream`: forward every request, unless certified heads are sure of it."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from bench.arms.contract import Reply
from bench.cascade.audit import AuditStatus
from bench.cascade.policy import Decision
from bench.cascade.reasons import Reason
from bench.chat.calls import UNSUPPORTED, ChatCall
from bench.core import questions
from bench.core.errors import BenchError
from bench.core.requests import parse_state
from bench.serve.access import check_access
from bench.serve.answering import Answerer, Routed, route, with_routing_headers
from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.errors import HttpError, json_response, openai_error_response
from bench.serve.inference import parse_json
from bench.serve.limits import BODY_TIMEOUT_S, CLIENT_GONE, Dispatcher, is_long
from bench.serve.metrics import Metrics
from bench.serve.relaying import Relayed, while_connected
from bench.serve.replies import chat_reply, json_or_stream
from bench.serve.responses import LocalResponses
from bench.serve.server import application
from bench.serve.upstream import AcceptedClients, Upstream, client_of, credentials_of
from bench.serve.watching import CertifiedHeads, FolderWatcher

_CHAT_ROUTES = {"/chat/completions": "messages", "/responses": "input"}
"""How each chat route's path ends, and the field that holds its turns."""
_HEADS_TIMEOUT_S = 5


class _Gateway:
    def __init__(self, upstream: Upstream, folders: FolderWatcher, config: ServerConfig) -> None:
        self._upstream, self._folders, self._config = upstream, folders, config
        self._queue = Dispatcher(config.max_running, config.max_waiting, config.max_long)
        self.metrics = Metrics(config, {"first": self._queue}, self._audits)
        self._answerer = Answerer(self.metrics, config.log)
        self._accepted, self._responses = AcceptedClients(), LocalResponses()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), time.perf_counter()
        ending = next(filter(scope["path"].endswith, _CHAT_ROUTES), None)
        ending = ending if request.method == "POST" else None
        try:
            check_access(request.headers, self._config)
            response = await self._answer(request, ending)
        except HttpError as error:
            response = openai_error_response(error)
        except ClientDisconnect:
            response = None
        response = response or Response(status_code=CLIENT_GONE)
        self.metrics.count(f"/v1{ending}" if ending else "other", response, started)
        await response(scope, receive, send)

    async def health(self, _: Request) -> Response:
        audits = self._audits()
        load = {"running": self._queue.running, "waiting": self._queue.waiting}
        is_broken = any(audit.is_broken for audit in audits.values())
        return json_response(
            {"status": "ok", **load, "heads": len(audits), "budget_broken": is_broken}
        )

    async def close(self) -> None:
        await self._answerer.close()
        await self._upstream.close()
        self._queue.close()

    def _audits(self) -> dict[str, AuditStatus]:
        served = self._folders.heads.items()
        return {str(folder): heads.policy.audit.status() for folder, heads in served}

    async def _answer(self, request: Request, ending: str | None) -> Response | None:
        content = await _receive(request, self._config.max_body_bytes)
        if not isinstance(content, bytes):
            return await self._pass_on(request, content, ending)
        if ending and (found := _chat_call(content, _CHAT_ROUTES[ending], request.scope["path"])):
            return await while_connected(request.receive, self._chat(request, content, *found))
        return await while_connected(request.receive, self._pass_on(request, content, ending))

    async def _pass_on(
        self, request: Request, content: bytes | AsyncIterator[bytes], ending: str | None
    ) -> Response:
        relayed = await self._upstream.forward(request, content)
        if not ending:
            return relayed
        self.metrics.fallbacks.labels("input").inc()
        return with_routing_headers(relayed, "input")

    async def _chat(
        self, request: Request, content: bytes, body: dict[str, Any], chat: ChatCall
    ) -> Response:
        client, written = client_of(request), list[dict[str, Any]]()
        if whole := self._responses.with_earlier_turns(client, body):
            content = json.dumps(body := whole).encode()

        async def fallback() -> Relayed:
            relayed = await self._upstream.forward(request, content)
            self._accepted.note(client, chat.settings_hash, relayed.status_code)
            return relayed

        call = Call.forwarded(body, path=request.scope["path"], secrets=credentials_of(request))
        found = self._find_heads(chat, client)
        if isinstance(found, str):
            return await self._answerer.answer(Routed(call, Decision(found)), fallback)
        heads, asked = found

        def respond(reply: Reply) -> Response:
            assert heads.records
            record = json.dumps(heads.records.write(reply.answers), ensure_ascii=False)
            model = body.get("model") or chat.settings["deployment"]
            written.append(chat_reply(body, record, heads.certificate.tool, reply, model))
            return json_or_stream(body, written[0])

        routed = await self._route(
            replace(call, request=asked, respond=respond, schema=heads.schema), heads
        )
        if routed.response and "input" in body and body.get("store") is not False:
            self._responses.remember(client, body, written[0])
        return await self._answerer.answer(routed, fallback)

    def _find_heads(
        self, chat: ChatCall, client: str
    ) -> tuple[CertifiedHeads, questions.Request] | Reason:
        """Return the heads that may answer a call and what to ask them, or why none may."""
        reason: Reason = "field" if UNSUPPORTED in chat.settings else "uncertified"
        for heads in self._folders.heads.values():
            coverage = heads.certificate.coverage
            if not coverage.has_whole_request or coverage.settings_hash != chat.settings_hash:
                continue
            reading = coverage.certified(chat, heads.schema)
            if isinstance(reading, str):
                reason = reading
            elif not heads.records:
                reason = "fill"
            elif not self._accepted.includes(client, chat.settings_hash):
                reason = "credentials"
            else:
                with suppress(BenchError):
                    state = parse_state(reading.state)
                    return heads, questions.Request(state=state, questions=heads.questions)
                reason = "input"
        return reason

    async def _route(self, call: Call, heads: CertifiedHeads) -> Routed:
        """Decide who answers. If the heads are busy or hang, the call is forwarded."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEADS_TIMEOUT_S):
                routed = await self._queue.run(
                    lambda: route(call, heads.backend, heads.policy), long=is_long(call.request)
                )
                if isinstance(routed, Routed):
                    return routed
        return Routed(call, Decision("busy"))


def create_gateway(upstream: Upstream, folders: FolderWatcher, config: ServerConfig) -> Starlette:
    gateway = _Gateway(upstream, folders, config)
    own = Route("/health", gateway.health), Route("/metrics", gateway.metrics.respond)
    return application([*own, Route("/{path:path}", gateway)], gateway.close)


async def _receive(request: Request, max_bytes: int) -> bytes | AsyncIterator[bytes]:
    """Return the body as bytes, or as a stream if it is too large or slow to hold."""
    start, pieces = bytearray(), request.stream()

    async def whole() -> AsyncIterator[bytes]:
        yield bytes(start)
        async for piece in pieces:
            yield piece

    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for piece in pieces:
                start += piece
                if len(start) > max_bytes:
                    return whole()
    except TimeoutError:
        return whole()
    return bytes(start)


def _chat_call(content: bytes, field: str, path: str) -> tuple[dict[str, Any], ChatCall] | None:
    """Parse a chat call. Return None for anything else, which the upstream will judge."""
    with suppress(Exception):
        body = parse_json(content)
        if isinstance(body, dict) and body.keys() & {*_CHAT_ROUTES.values()} == {field}:
            return body, ChatCall.read(body, path)
    return None
