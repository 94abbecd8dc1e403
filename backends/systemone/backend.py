"""An arm that sends each case as one `POST /v1/systemone`."""

from dataclasses import replace

from bench.arms.contract import Arm, Reply
from bench.core.errors import CaseError
from bench.core.json_fields import dig
from bench.core.questions import Request

from ..remote.client import NoSuchRouteError, Response, message_in
from ..remote.endpoint import Endpoint, served_model
from ..remote.question_server import QuestionServerBackend

_ANY_MODEL = "jev-latest"
"""The official client's default, which most servers take to mean their own model."""


class SystemOneBackend(QuestionServerBackend):
    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        self._model = _named_model(arm)
        self._paths = _paths(self._client.endpoint)
        with self._client.starting():
            self._round_trip_ms = self._client.round_trip_ms(self._paths[0])

    def answer(self, request: Request) -> Reply:
        body = _body(self._arm, request)
        response = self._post(body, request)
        reply = response.body
        if dig(reply, "answers") is None:
            if dig(reply, "success") is not False and dig(reply, "result") is not None:
                reply = dig(reply, "result")
            elif said := message_in(reply):
                raise CaseError(f"the server failed: {self._client.redact(said, request.state)}")
        if dig(response.body, "success") is False:
            raise CaseError("the server failed: its reply says success: false")
        if isinstance(model := dig(reply, "model"), str) and model not in ("", _ANY_MODEL):
            self._model = model
        return self._reply(request, body, replace(response, body=reply), dig(reply, "answers"))

    def _post(self, body: object, request: Request) -> Response:
        first, *others = self._paths
        try:
            return self._client.post(first, body, request.state)
        except NoSuchRouteError:
            if not others:
                raise
        self._paths = others
        return self._post(body, request)


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint = Endpoint(arm)
    return [endpoint.preview(_paths(endpoint)[0], _body(arm, request))]


def _paths(endpoint: Endpoint) -> list[str]:
    """Return the paths to try. A URL such as `/models/x` may be the route itself or a base."""
    given, standard = endpoint.url.path, f"{endpoint.root}/v1/systemone"
    if given.rstrip("/").endswith("/systemone"):
        return [given.rstrip("/")]
    return [standard] if given.endswith(("/", "/v1")) else [given, standard]


def _named_model(arm: Arm) -> str | None:
    return served_model(arm) or arm.common.model


def _body(arm: Arm, request: Request) -> dict[str, object]:
    wire = request.to_wire()
    # Several servers refuse a question without instructions.
    for question in wire["questions"].values():
        question.setdefault("instructions", "")
    return {"model": _named_model(arm) or _ANY_MODEL, **wire}
