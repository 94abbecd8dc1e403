"""The routes of a served arm. The event loop only moves bytes, so `/health` always answers."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bench.arms.contract import Backend
from bench.cascade.audit import NEVER_DRAWN
from bench.cascade.policy import Decision
from bench.cascade.protocols import Cascading
from bench.core.errors import BenchError
from bench.core.redaction import without_state
from bench.core.reminders import Reminders
from bench.core.validation import InvalidInputError, invalid, listed
from bench.serve import chat, decisions, systemone
from bench.serve.access import check_access, require_json
from bench.serve.answering import Answerer, Routed, route
from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.errors import (
    ErrorWriter,
    HttpError,
    error_response,
    json_response,
    openai_error_response,
)
from bench.serve.fallbacks import ArmFallback
from bench.serve.inference import live_reply, parse_json
from bench.serve.limits import CLIENT_GONE, Body, Dispatcher, is_long, receive_body
from bench.serve.metrics import Metrics
from bench.serve.relaying import while_connected
from bench.serve.server import application

_OTHER_PROMPT = "A request's prompt, tools or questions differ from the measured ones"


class WireFormat(NamedTuple):
    route: str
    read_call: Callable[[object, ServerConfig], Call]
    write_error: ErrorWriter
    needs_content_type: bool = True


WIRE_FORMATS = (
    # Its clients include a plain `curl -d`.
    WireFormat("/v1/systemone", systemone.read_call, error_response, needs_content_type=False),
    WireFormat("/v1/chat/completions", chat.read_call, openai_error_response),
    WireFormat("/v1/responses", partial(chat.read_call, field="input"), openai_error_response),
    WireFormat("/v1/decisions", decisions.read_call, openai_error_response),
)


class _Endpoints:
    def __init__(self, backend: Backend, config: ServerConfig) -> None:
        self._backend, self._config = backend, config
        self._started = datetime.now(UTC)
        self._queue = Dispatcher(config.max_running, config.max_waiting, config.max_long)
        self._queues, audits = {"first": self._queue}, None
        self._cascade = cascade = backend if isinstance(backend, Cascading) else None
        self._fallback = ArmFallback(cascade.fallback, config) if cascade else None
        if cascade and self._fallback:
            self._queues["fallback"] = self._fallback.queue
            audits = lambda: {"": cascade.policy.audit.status()}  # noqa: E731
        self.metrics = Metrics(config, self._queues, audits)
        self._answerer = Answerer(self.metrics, config.log)
        self._reminders = Reminders()

    async def post(self, wire: WireFormat, request: Request) -> Response:
        started = time.perf_counter()
        try:
            check_access(request.headers, self._config)
            if wire.needs_content_type:
                require_json(request.headers)
            body = await receive_body(request, self._config.max_body_bytes)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_GONE)
        except (HttpError, InvalidInputError) as error:
            response = wire.write_error(error)
        else:
            answer = await while_connected(request.receive, self._dispatch(wire, body))
            response = answer or Response(status_code=CLIENT_GONE)
        self.metrics.count(wire.route, response, started)
        return response

    async def models(self, request: Request) -> Response:
        """List the one model, both in System One's shape and in OpenAI's."""
        check_access(request.headers, self._config)
        name, day = self._config.model, self._started.date().isoformat()
        model = {"name": name, "description": self._config.description, "release_date": day}
        card = {
            "id": name,
            "object": "model",
            "created": int(self._started.timestamp()),
            "owned_by": "bench",
        }
        return json_response({"models": [model], "object": "list", "data": [card]})

    async def health(self, _: Request) -> Response:
        load: dict[str, object] = {"running": self._queue.running, "waiting": self._queue.waiting}
        if self._cascade:
            load["budget_broken"] = self._cascade.policy.audit.is_broken
        return json_response({"status": "ok", **load})

    async def close(self) -> None:
        await self._answerer.close()
        for queue in self._queues.values():
            queue.close()

    async def _dispatch(self, wire: WireFormat, body: Body) -> Response:
        def read() -> Call:
            return replace(wire.read_call(parse_json(body.plain()), self._config), path=wire.route)

        def route_if_short() -> Routed | None:
            call = read()
            return None if is_long(call.request) else self._route(call)

        routed = await self._queue.run(route_if_short, on_error=wire.write_error)
        if routed is None:
            # A long request is parsed again, so that it waits as bytes, which may be compressed.
            routed = await self._queue.run(
                lambda: self._route(read()), long=True, on_error=wire.write_error
            )
        if isinstance(routed, Response):
            return routed
        ask = partial(self._fallback.ask, routed.call, wire.write_error) if self._fallback else None
        return await self._answerer.answer(routed, ask)

    def _route(self, call: Call) -> Routed:
        if call.veto == "prompt" and (call.chat or self._cascade):
            who = "so the fallback answers" if self._cascade else "but the arm still answers it"
            self._reminders.warn("prompt", f"{_OTHER_PROMPT}, {who}.")
        if self._cascade:
            usual, asked = self._config.usual_questions, call.request.questions
            if usual and any(usual.get(name) != question for name, question in asked.items()):
                # Otherwise anyone could use the server's key to ask the fallback anything.
                message = f"this server answers only its own questions: {listed(usual)}"
                raise invalid(("questions",), message)
            return route(call, self._cascade.first, self._cascade.policy)
        try:
            reply = live_reply(self._backend, call.request)
            return Routed(call, Decision(None, reply, NEVER_DRAWN), call.respond(reply))
        except BenchError as error:
            error.args = (without_state(str(error), call.request.state),)  # it may be logged
            raise


def create_app(backend: Backend, config: ServerConfig) -> Starlette:
    endpoints = _Endpoints(backend, config)
    routes = [
        *(
            Route(wire.route, partial(endpoints.post, wire), methods=["POST"])
            for wire in WIRE_FORMATS
        ),
        Route("/v1/models", endpoints.models),
        Route("/metrics", endpoints.metrics.respond),
        Route("/health", endpoints.health),
    ]
    app = application(routes, endpoints.close)
    app.add_exception_handler(HTTPException, _no_such_route)
    return app


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    posted = ", ".join(wire.route for wire in WIRE_FORMATS)
    message = f"The routes are POST {posted}, and GET /v1/models, /metrics and /health."
    return error_response(HttpError(status, status.name.lower(), message, error.headers))
