"""An arm on a server that takes typed questions, and has its own model and wording."""

import json

from bench.arms.contract import Arm, Description, Exchange, Reply
from bench.core.json_fields import count
from bench.core.questions import Request

from ..shared.loose_answers import read_answers, read_usage
from .client import Client, Response
from .endpoint import Endpoint


class QuestionServerBackend:
    _model: str | None
    _round_trip_ms: float

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._client = Client(Endpoint(arm))

    def describe(self) -> Description:
        return Description(
            model=self._model and self._client.redact(self._model),
            url=self._client.endpoint.shown(),
            round_trip_ms=self._round_trip_ms,
            warnings=self._client.replay_warnings(cold=self._arm.cache == "cold"),
        )

    def forget(self) -> None:
        """Do nothing, since the protocols have no way to clear a server's cache."""

    def close(self) -> None:
        self._client.close()

    def _reply(self, request: Request, sent: object, response: Response, answers: object) -> Reply:
        """Check the answers that a response holds, and add what it cost."""
        tokens_in, tokens_out = read_usage(response.body)
        cached = count(response.body, "usage", "input_tokens_details", "cached_tokens")
        exchanged = (sent, response.body) if self._arm.transcript else ()
        texts = [json.dumps(side, ensure_ascii=False) for side in exchanged]
        return Reply(
            answers=read_answers(request, answers),
            prompt_tokens=tokens_in,
            cached_tokens=cached if tokens_in else None,
            generated_tokens=tokens_out,
            requests=response.requests,
            client_cpu_ms=response.cpu_ms,
            exchanges=[Exchange(*map(self._client.without_keys, texts))] if texts else [],
        )
