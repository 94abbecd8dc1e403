"""An arm on a chat-completions API."""

import json
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from threading import Lock

from bench.arms.contract import SCHEMA_METHOD, Arm, Description, Exchange, Reply
from bench.cascade.protocols import RawReply
from bench.chat import token_usage
from bench.core.answers import Answer
from bench.core.errors import CaseError, RequestRefusedError
from bench.core.json_fields import count, dig, started_cold, total
from bench.core.questions import Request
from bench.prompt import Message
from bench.prompt.record import Record
from bench.schema import find_schema

from ..remote.client import Client, Response, UnreachableError, longest_wait_ms
from ..remote.endpoint import Endpoint, served_model
from ..remote.opening import (
    PROBE,
    PROBE_MESSAGE,
    ServedModel,
    UnnamedModelError,
    choose_model,
    ignored_constraint,
)
from ..remote.refusals import refused_by_server
from ..shared.scoring import closed_questions
from ..shared.whole_schema import with_costs
from . import quirks
from .formats import Body
from .wire import LIMIT_NAMES, TOP_LOGPROBS, RequestWriter, ran_on_in_white_space, read_letters

_ROUTE = "/chat/completions"
_TAKE_SALTS = ("sglang", "vllm")
"""The `owned_by` of the servers that take `cache_salt`. Others refuse unknown fields."""

_PROBE_TOKENS = 256
_LONG_ANSWER = Message(user="Count from one to twenty, in words.")
_REPETITIVE = Message(user="Tell me about the word red, and the colour of a red room.")
_PENALTY_TOKENS = 32

log = logging.getLogger("bench")


class ChatBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._writer = RequestWriter(arm)
        self._client = Client(Endpoint(arm))
        self._base = self._client.endpoint.base_of(_ROUTE)
        self._warnings: dict[str, None] = {}
        self._is_described = False
        self.forget()
        self._round_trip_ms: float | None = None
        self._model = ServedModel(served_model(arm) or ("" if arm.may_be_down else arm.model))
        self._is_probed, self._probing = False, Lock()
        with self._client.starting():
            try:
                self._start()
            except UnnamedModelError:
                pass  # a chat call names its own model, and any other request will say so
            except (UnreachableError, CaseError) as error:
                if not arm.may_be_down:
                    raise
                log.warning("%s is down, and requests that need it fail: %s", arm.label, error)

    def _start(self) -> None:
        with self._probing:
            if self._is_probed:
                return
            self._round_trip_ms = self._client.round_trip_ms(f"{self._base}/models")
            self._model = choose_model(self._client, f"{self._base}/models", self._arm)
            if is_ollama := self._ollama_contexts() is not None:
                self._model = replace(self._model, owner="ollama")
            reply = self._probe()
            if is_ollama and not self._writer.is_router:
                self._check_penalty()
            # The probe has made it load the model.
            contexts = self._ollama_contexts() if is_ollama else None
            least_tokens = count(reply, "usage", "prompt_tokens") or 0
            self._cuts = quirks.CutDetector(least_tokens, contexts or [])
            self._is_probed = True

    def describe(self) -> Description:
        self._is_described = True
        cold = self._arm.cache == "cold"
        replays = [] if self._cache_fields() else self._client.replay_warnings(cold)
        return Description(
            model=self._client.redact(self._model.weights or self._model.name) or None,
            url=self._client.endpoint.shown(),
            round_trip_ms=self._round_trip_ms,
            warnings=[*replays, *self._warnings],
        )

    def answer(self, request: Request) -> Reply:
        judged = None
        self._start()
        if self._arm.method == "readout":
            bodies, responses, answers = self._read_out(request)
        elif self._arm.method == SCHEMA_METHOD:
            bodies, answers = [self._writer.record(request)], {}
            try:
                responses = self._ask(bodies, request)
            except CaseError as error:
                return refused_by_server(error)
            judged = self._writer.judge(request, responses[0].body)
        else:
            bodies = [self._writer.record(request)]
            responses = self._ask(bodies, request)
            try:
                answers = self._writer.read_record(request, responses[0].body)
            except CaseError as error:  # it may quote the reply
                raise type(error)(self._client.without_keys(str(error))) from None
        usages = [token_usage(dig(response.body, "usage")) for response in responses]
        cached = [usage.cached_tokens for usage in usages]
        reply = Reply(
            answers=answers,
            prompt_tokens=total([usage.prompt_tokens for usage in usages]),
            cached_tokens=total(cached),
            generated_tokens=total([usage.generated_tokens for usage in usages]),
            requests=sum(response.requests for response in responses),
            wait_ms=longest_wait_ms(responses),
            client_cpu_ms=sum(response.cpu_ms for response in responses),
            cold=started_cold(cached) if self._arm.cache == "cold" else None,
            exchanges=list(map(self._exchange, bodies, responses)) if self._arm.transcript else [],
        )
        return with_costs(judged, reply) if judged else reply

    def relay(self, route: str, body: Body, request: Request) -> RawReply:
        """Send a client's request as it is. Only `served_model=` overrules its model."""
        model = {"model": name} if (name := served_model(self._arm)) else {}
        received = self._client.relay(self._base + route, body | model)
        return RawReply(received.status, received.headers.multi_items(), received.content)

    def forget(self) -> None:
        self._salt = secrets.token_hex(16)

    def close(self) -> None:
        self._client.close()

    def _read_out(self, request: Request) -> tuple[list[Body], list[Response], dict[str, Answer]]:
        bodies, letters = zip(*self._writer.letters(request), strict=True)
        responses = self._ask(bodies, request)
        answers = {
            name: read_letters(question, spelt, response.body)
            for (name, question), spelt, response in zip(
                closed_questions(request).items(), letters, responses, strict=True
            )
        }
        return list(bodies), responses, answers

    def _ask(self, bodies: Sequence[Body], request: Request) -> list[Response]:
        def count_for(body: Body) -> int | None:
            limit = {name: 1 for name in LIMIT_NAMES if name in body}
            with suppress(CaseError):
                return count(self._post([body | limit], request)[0].body, "usage", "prompt_tokens")
            return None

        responses = self._post(bodies, request)
        for body, response in zip(bodies, responses, strict=True):
            self._cuts.check(body, response.body, count_for)
            if quirks.thinks(response.body):
                self._warn(quirks.THINKING)
            if self._arm.method == "readout" and quirks.passed_over_the_likeliest(response.body):
                self._warn(quirks.PENALTY)
        return responses

    def _warn(self, warning: str) -> None:
        if self._is_described and warning not in self._warnings:  # too late for the run's row
            log.warning("%s: %s", self._arm.label, warning)
        self._warnings[warning] = None

    def _post(self, bodies: Sequence[Body], request: Request) -> list[Response]:
        common = {"model": self._model.name, **self._cache_fields()}
        whole = [common | body for body in bodies]
        return self._client.post_together(self._base + _ROUTE, whole, request.state)

    def _cache_fields(self) -> Body:
        cold = self._arm.cache == "cold"
        if self._model.owner in _TAKE_SALTS:
            return {"cache_salt": secrets.token_hex(16) if cold else self._salt}
        return {"cache_prompt": False} if cold and self._model.owner == "llamacpp" else {}

    def _exchange(self, body: Body, response: Response) -> Exchange:
        choice = dig(response.body, "choices", 0)
        message = dig(choice, "message", "tool_calls") or dig(choice, "message", "content")
        output = dig(choice, "logprobs", "content", 0) or message
        prompt = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in body["messages"])
        text = output if isinstance(output, str) else json.dumps(output)
        return Exchange(prompt, self._client.without_keys(text))

    def _probe(self) -> object:
        """Find the fields that this server needs, and check that it supports the method."""
        if self._writer.is_router:
            return self._probe_router()
        reply = self._first_accepted()
        if quirks.thinks(reply):
            reply = self._without_thinking() or reply
        if self._arm.method != "readout":
            try:
                self._writer.read_record(PROBE, reply)
            except CaseError:
                if not quirks.reply_text(reply) or quirks.thinks(reply):
                    raise
                if not ran_on_in_white_space(reply):
                    raise ignored_constraint(self._client.endpoint) from None
        elif not dig(reply, "choices", 0, "logprobs", "content", 0, "top_logprobs"):
            raise CaseError("it gave no top_logprobs, so use the method json")
        if self._writer.sets_limit and not (
            self._arm.method == "readout" and quirks.wrote_one_token(reply)
        ):
            self._find_limit()
        return reply

    def _probe_router(self) -> object:
        """Send the user's schema without their prompt, so that only a constraint gives a record."""
        response_format = self._writer.router_fields.get("response_format")
        schema = find_schema(response_format)
        if not schema and not self._writer.router_fields.get("tools"):
            return None
        reply = self._post([self._writer.routed(Message(user=PROBE_MESSAGE))], PROBE)[0].body
        if schema and quirks.ignores_schema(reply, schema):
            if dig(response_format, "json_schema", "strict") is True:
                raise ignored_constraint(self._client.endpoint)
            self._warn("the server does not enforce the schema, so the replies are unconstrained.")
        return reply

    def _send_probe(self) -> object:
        body = self._writer.first_token(_LONG_ANSWER)
        if self._arm.method != "readout":
            schema = Record(PROBE.questions).json_schema()
            body = self._writer.constrained(Message(user=PROBE_MESSAGE), schema, _PROBE_TOKENS)
        return self._post([body], PROBE)[0].body

    def _first_accepted(self) -> object:
        writer, refusals = self._writer, []
        plain = quirks.PLAIN_DECODING.get(self._model.owner)
        for top_logprobs, sampling, defaults, limit_name in product(
            TOP_LOGPROBS if self._arm.method == "readout" else TOP_LOGPROBS[:1],
            [{}, {"temperature": None}],
            [plain, {}] if plain else [{}],
            LIMIT_NAMES,
        ):
            writer.defaults, writer.limit_name = defaults | sampling, limit_name
            writer.top_logprobs = top_logprobs
            try:
                reply = self._send_probe()
            except RequestRefusedError as refusal:
                refusals.append(refusal)
                continue
            if sampling:
                self._warn("the server refuses temperature 0, so its answers are sampled.")
            return reply
        raise refusals[0]

    def _without_thinking(self) -> object:
        before = self._writer.defaults
        for switch in quirks.THINKING_SWITCHES:
            self._writer.defaults = before | switch
            with suppress(CaseError):
                if not quirks.thinks(reply := self._send_probe()):
                    return reply
        self._writer.defaults = before
        return None

    def _find_limit(self) -> None:
        accepted = self._writer.limit_name
        for name in dict.fromkeys([accepted, *LIMIT_NAMES]):
            self._writer.limit_name = name
            with suppress(CaseError):
                [response] = self._post([self._writer.first_token(_LONG_ANSWER)], PROBE)
                if quirks.wrote_one_token(response.body):
                    return
        self._writer.limit_name = accepted
        if self._arm.method == "readout":
            self._warn("the server ignores token limits, so this readout generates text too.")

    def _ollama_contexts(self) -> list[int] | None:
        """Return the context sizes of Ollama's loaded models, or None for another server."""
        # Ollama's `owned_by` is the model's namespace, so it can only rule other servers out.
        if self._model.owner in quirks.PLAIN_DECODING.keys() - {"ollama", "me"}:
            return None
        loaded = dig(self._client.look_up(f"{self._client.endpoint.root}/api/ps"), "models")
        if not isinstance(loaded, list):
            return None
        return [size for model in loaded if (size := count(model, "context_length"))]

    def _check_penalty(self) -> None:
        """Warn if the model has a repetition penalty, which Ollama's chat route can't turn off."""
        fields = {self._writer.limit_name: _PENALTY_TOKENS, "logprobs": True, "top_logprobs": 1}
        with suppress(CaseError):
            [response] = self._post([self._writer.first_token(_REPETITIVE) | fields], PROBE)
            if quirks.passed_over_the_likeliest(response.body):
                self._warn(quirks.PENALTY)


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint, writer = Endpoint(arm), RequestWriter(arm)
    if arm.method == "readout":
        bodies = [body for body, _ in writer.letters(request)]
    else:
        bodies = [writer.record(request)]
    model = {"model": served_model(arm) or arm.model}
    return [endpoint.preview(endpoint.base_of(_ROUTE) + _ROUTE, model | body) for body in bodies]
