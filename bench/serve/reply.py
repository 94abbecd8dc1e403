"""A backend's reply as a System One reply, checked so that no client is sent a guess."""

from typing import NotRequired, cast

from typing_extensions import TypedDict

from bench.answers import Answer, from_probabilities, picked, probabilities_of
from bench.backend import Reply, checked_reply
from bench.questions import Question, Regex, Request


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class SystemOneReply(TypedDict):
    """What `bench serve` sends and `bench ask` prints."""

    model: str
    answers: dict[str, Answer]
    usage: Usage
    x_usage_unknown: NotRequired[bool]
    """The backend did not count tokens. Clients insist on numbers, so `usage` holds 0 for them."""


def system_one_reply(request: Request, reply: Reply, model: str) -> SystemOneReply:
    checked = checked_reply(request, reply).answers
    answers = {name: _served(request.questions[name], each) for name, each in checked.items()}
    usage = Usage(input_tokens=reply.prompt_tokens or 0, output_tokens=reply.generated_tokens or 0)
    served = SystemOneReply(model=model, answers=answers, usage=usage)
    if reply.prompt_tokens is None:
        served["x_usage_unknown"] = True
    return served


def _served(question: Question, answer: Answer) -> Answer:
    """Clients insist on probabilities, so a generated option gets them all."""
    served = {key: value for key, value in answer.items() if key in Answer.__annotations__}
    served.pop("x_generated", None)
    if probabilities_of(answer) is None:
        if not isinstance(question, Regex):
            certain = [float(option == picked(answer)) for option in question.options]
            served = {**from_probabilities(question, certain), question.type: served[question.type]}
        served["x_generated"] = True
    return cast(Answer, served)
