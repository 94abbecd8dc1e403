"""An arm on a chat-completions API."""

import json
import secrets
from collections.abc import Sequence

from bench.answers import Answer
from bench.backend import Arm, Description, Exchange, Reply
from bench.errors import CaseError
from bench.json_fields import count, dig, started_cold, total
from bench.prompt import Message
from bench.prompt.record import Record
from bench.questions import Request

from ..remote.client import Client, Response
from ..remote.endpoint import Endpoint
from ..remote.opening import PROBE, PROBE_MESSAGE, choose_model, ignored_constraint
from ..shared.scoring import closed_questions
from .wire import Body, RequestWriter, content, read_letters

_ROUTE = "/chat/completions"
_TAKE_SALTS = ("sglang", "vllm")
"""By `owned_by` in their model lists. Other APIs refuse a field that they do not know."""

_PROBE_TOKENS = 256


class ChatBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._writer = RequestWriter(arm)
        self._client = Client(Endpoint.for_arm(arm))
        self._base = _base(self._client.endpoint)
        self.forget()
        with self._client.starting():
            self._round_trip_ms = self._client.round_trip_ms(f"{self._base}/models")
            self._model = choose_model(self._client, f"{self._base}/models", arm)
            self._probe()

    def describe(self) -> Description:
        controlled = bool(self._cache_fields())
        return Description(
            model=self._client.redact(self._model.weights or self._model.name),
            url=self._client.endpoint.shown(),
            round_trip_ms=self._round_trip_ms,
            warnings=[] if controlled else self._client.replay_warnings(self._arm.cache == "cold"),
        )

    def answer(self, request: Request) -> Reply:
        if self._arm.method == "readout":
            bodies, responses, answers = self._read_out(request)
        else:
            bodies = [self._writer.record(request)]
            responses = self._post(bodies, request)
            answers = self._writer.read_record(request, content(responses[0].body))
        usages = [dig(response.body, "usage") for response in responses]
        cached = [count(usage, "prompt_tokens_details", "cached_tokens") for usage in usages]
        return Reply(
            answers=answers,
            prompt_tokens=total([count(usage, "prompt_tokens") for usage in usages]),
            cached_tokens=total(cached),
            generated_tokens=total([count(usage, "completion_tokens") for usage in usages]),
            requests=sum(response.requests for response in responses),
            cold=started_cold(cached) if self._arm.cache == "cold" else None,
            exchanges=list(map(_exchange, bodies, responses)) if self._arm.transcript else [],
        )

    def forget(self) -> None:
        self._salt = secrets.token_hex(16)

    def close(self) -> None:
        self._client.close()

    def _read_out(self, request: Request) -> tuple[list[Body], list[Response], dict[str, Answer]]:
        bodies, letters = zip(*self._writer.letters(request), strict=True)
        responses = self._post(bodies, request)
        answers = {
            name: read_letters(question, own, response.body)
            for (name, question), own, response in zip(
                closed_questions(request).items(), letters, responses, strict=True
            )
        }
        return list(bodies), responses, answers

    def _post(self, bodies: Sequence[Body], request: Request) -> list[Response]:
        common = {"model": self._model.name, **self._cache_fields()}
        whole = [common | body for body in bodies]
        return self._client.post_together(self._base + _ROUTE, whole, request.state)

    def _cache_fields(self) -> Body:
        cold = self._arm.cache == "cold"
        if self._model.owner in _TAKE_SALTS:
            return {"cache_salt": secrets.token_hex(16) if cold else self._salt}
        return {"cache_prompt": False} if cold and self._model.owner == "llamacpp" else {}

    def _probe(self) -> None:
        if self._arm.method == "readout":
            [response] = self._post([self._writer.letters(PROBE)[0][0]], PROBE)
            if not dig(response.body, "choices", 0, "logprobs", "content", 0, "top_logprobs"):
                raise CaseError("it gave no top_logprobs, so use the method json")
        elif self._writer.sends_schema:
            message, record = Message(user=PROBE_MESSAGE), Record(PROBE.questions)
            body = self._writer.constrained(message, record.json_schema(), _PROBE_TOKENS)
            [response] = self._post([body], PROBE)
            text = dig(response.body, "choices", 0, "message", "content") or content(response.body)
            try:
                record.parse(str(text))
            except CaseError:
                raise ignored_constraint(self._client.endpoint) from None


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint, writer = Endpoint.for_arm(arm), RequestWriter(arm)
    if arm.method == "readout":
        bodies = [body for body, _ in writer.letters(request)]
    else:
        bodies = [writer.record(request)]
    model = {"model": arm.keys.get("served_model", arm.model)}
    return [endpoint.preview(_base(endpoint) + _ROUTE, model | body) for body in bodies]


def _base(endpoint: Endpoint) -> str:
    """`url=` is a bare host, a base URL as OpenAI's clients take it, or the route itself."""
    path = endpoint.url.path.rstrip("/")
    return path.removesuffix(_ROUTE) if path else "/v1"


def _exchange(body: Body, response: Response) -> Exchange:
    choice = dig(response.body, "choices", 0)
    output = dig(choice, "logprobs", "content", 0) or dig(choice, "message", "content")
    prompt = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in body["messages"])
    return Exchange(prompt, output if isinstance(output, str) else json.dumps(output))
