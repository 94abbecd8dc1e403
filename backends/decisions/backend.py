"""An arm that sends each case as one `POST /v1/decisions`."""

from bench.arms.contract import Arm, Reply
from bench.chat import is_conversation
from bench.chat.decisions import answers_from_wire, question_to_wire
from bench.core.questions import Content, Request, as_text

from ..remote.endpoint import Endpoint, served_model
from ..remote.opening import choose_model
from ..remote.question_server import QuestionServerBackend

_ROUTE = "/decisions"


class DecisionsBackend(QuestionServerBackend):
    _model: str

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        self._base = self._client.endpoint.base_of(_ROUTE)
        with self._client.starting():
            self._round_trip_ms = self._client.round_trip_ms(f"{self._base}/models")
            self._model = choose_model(self._client, f"{self._base}/models", arm).name

    def answer(self, request: Request) -> Reply:
        body = _body(self._model, request)
        response = self._client.post(self._base + _ROUTE, body, request.state)
        answers = answers_from_wire(request.questions, response.body)
        return self._reply(request, body, response, answers)


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint = Endpoint(arm)
    body = _body(served_model(arm) or arm.model, request)
    return [endpoint.preview(endpoint.base_of(_ROUTE) + _ROUTE, body)]


def _body(model: str, request: Request) -> dict[str, object]:
    questions = [question_to_wire(name, question) for name, question in request.questions.items()]
    return {"model": model, "input": _input(request.state), "questions": questions}


def _input(state: Content) -> object:
    if isinstance(state, dict):
        return [{"role": "user", "content": [{"type": "input_json", "data": state}]}]
    return state if is_conversation(state) else as_text(state)
