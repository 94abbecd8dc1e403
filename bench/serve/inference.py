"""One System One request, from its JSON to its reply: for `serve`, `ask` and the Python API."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NotRequired, cast

from typing_extensions import TypedDict

from bench.arms.contract import Arm, Backend, Reply, checked_reply
from bench.arms.worker import Worker, open_arm
from bench.core.answers import Answer, from_probabilities, picked, probabilities_of
from bench.core.questions import Question, Regex, Request
from bench.core.requests import parse_request, parse_state
from bench.core.strict_json import Decoder, JsonError
from bench.core.validation import InvalidInputError, invalid

log = logging.getLogger(__name__)

NO_IMAGES = "images are not supported"

# Unknown fields are ignored, but these are where System One clients attach images.
_IMAGE_FIELDS = ("assets", "images")


def parse_json(content: bytes) -> object:
    try:
        text = content.decode(json.detect_encoding(content)).rstrip()
        value, end, repeated_keys = Decoder().decode(text, len(text) - len(text.lstrip()))
    except UnicodeDecodeError:
        raise invalid((), "the request is not UTF-8 text") from None
    except JsonError as error:
        raise invalid((), f"{error.message}, at character {error.offset + 1}") from None
    if end < len(text):
        raise invalid((), f"send one JSON object; more follows it at character {end + 1}")
    if repeated_keys:
        raise InvalidInputError(*repeated_keys)
    return value


def text_request(
    value: object, *, allow_regex: bool, usual: Mapping[str, Question] | None = None
) -> Request:
    """Parse a request, and refuse images. One that has no questions is asked `usual`."""
    if isinstance(value, dict):
        for field in _IMAGE_FIELDS:
            if value.get(field):
                raise invalid((field,), NO_IMAGES)
        if not allow_regex:
            # Before parsing, which would compile the pattern.
            _refuse_regex(value.get("questions"))
    if usual and isinstance(value, dict) and "questions" not in value:
        request = Request(state=parse_state(value.get("state")), questions=dict(usual))
    else:
        request = parse_request(value)
    if _holds_image(request.state):
        raise invalid(("state",), f"{NO_IMAGES}, and it holds an image_url part")
    return request


def _refuse_regex(questions: object) -> None:
    for name, question in questions.items() if isinstance(questions, dict) else ():
        if isinstance(question, dict) and question.get("type") == "regex":
            message = "regex questions need a server that was started with --allow-regex"
            raise invalid(("questions", name, "type"), message)


def _holds_image(value: object) -> bool:
    """Return whether a state has an image part, which a model would be shown as base64."""
    if isinstance(value, dict):
        is_image = value.get("type") == "image_url" and "image_url" in value
        return is_image or any(map(_holds_image, value.values()))
    return isinstance(value, list) and any(map(_holds_image, value))


def open_to_answer(arm: Arm) -> tuple[Backend, str]:
    """Open an arm for live requests. Return its backend, and the model name for its replies."""
    if arm.common.max_rps:
        log.warning("max_rps= has no effect here. It limits only measured runs.")
    backend = open_arm(arm.map(lambda member: replace(member, live=True)))
    return backend, backend.describe().model or arm.label


class SystemOneUsage(TypedDict):
    input_tokens: int
    output_tokens: int


class SystemOneReply(TypedDict):
    """What `bench serve` sends and `bench ask` prints."""

    model: str
    answers: dict[str, Answer]
    usage: SystemOneUsage
    x_usage_unknown: NotRequired[bool]
    """The backend did not count tokens. Clients insist on numbers, so `usage` holds 0 for them."""
    x_answered_by: NotRequired[str]
    """From a cascade: `first` or `fallback`."""


def live_reply(backend: Backend, request: Request) -> Reply:
    """Return the backend's checked reply, after restarting its worker if that has died."""
    if isinstance(backend, Worker):
        backend.revive()
    return checked_reply(request, backend.answer(request))


def ask_backend(backend: Backend, request: Request, model: str) -> SystemOneReply:
    return system_one_reply(request, live_reply(backend, request), model)


def system_one_reply(request: Request, reply: Reply, model: str) -> SystemOneReply:
    """Put a reply that has passed `checked_reply` into System One's shape."""
    answers = {
        name: _served_answer(request.questions[name], answer)
        for name, answer in reply.answers.items()
    }
    usage = SystemOneUsage(
        input_tokens=reply.prompt_tokens or 0, output_tokens=reply.generated_tokens or 0
    )
    served = SystemOneReply(model=model, answers=answers, usage=usage)
    if reply.prompt_tokens is None:
        served["x_usage_unknown"] = True
    if reply.answered_by:
        served["x_answered_by"] = reply.answered_by
    return served


def _served_answer(question: Question, answer: Answer) -> Answer:
    """Return an answer as clients need it. A generated option gets a probability of 1."""
    served = {key: value for key, value in answer.items() if key in Answer.__annotations__}
    served.pop("x_generated", None)
    if probabilities_of(answer) is None:
        if not isinstance(question, Regex):
            certain = [float(option == picked(answer)) for option in question.options]
            served = {**from_probabilities(question, certain), question.type: served[question.type]}
        served["x_generated"] = True
    return cast(Answer, served)
