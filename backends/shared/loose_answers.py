"""The many forms in which servers and users' functions answer, put into the one that is checked."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic_core import to_jsonable_python

from bench.answers import ROUNDING, Answer, checked_answers, finite, from_option
from bench.errors import CaseError
from bench.json_fields import count, dig
from bench.questions import Noul, Question, Request, Score
from bench.schema import Schema

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_answers(
    request: Request, answers: object, schema: Schema | None = None
) -> dict[str, Answer]:
    """From full System One answers or plain values, by id or in the shape of the `schema`."""
    if not isinstance(answers, Mapping):
        raise CaseError("invalid reply: it holds no answers by question id")
    record = to_jsonable_python(answers, fallback=_plain, by_alias=True) if schema else {}
    read: dict[str, object] = {}
    for name, question in request.questions.items():
        field = schema and schema.field_for(name, question)
        if field and not isinstance(answers.get(name), Mapping):
            read[name] = from_option(question, field.option_in(record))
        else:
            read[name] = _answer(question, answers.get(name))
    return checked_answers(request, read)


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else None


def read_usage(reply: object) -> tuple[int | None, int | None]:
    """Input and output tokens."""
    if dig(reply, "x_usage_unknown"):
        return None, None
    return count(reply, "usage", "input_tokens"), count(reply, "usage", "output_tokens")


def _answer(question: Question, given: object) -> dict[str, object]:
    if not isinstance(given, Mapping):
        return {"type": question.type, question.type: _value(question, given)}
    answer = {"type": given.get("type", question.type), "x_generated": given.get("x_generated")}
    if question.type in given:
        answer[question.type] = _value(question, given[question.type])
    if type(answer.get("noul")) is int and answer["noul"] in (0, 1):
        answer["noul"] = float(answer["noul"])  # JSON may write a probability as a whole number
    answer["probabilities"] = _by_option(question, given.get("probabilities"))
    mass = finite(given.get("x_option_mass", given.get("x_label_mass")))
    if mass is not None and 0 <= mass <= 1 + ROUNDING:
        answer["x_option_mass"] = mass
    return answer


def _value(question: Question, value: Any) -> object:
    if isinstance(value, Enum):
        value = value.value
    if getattr(value, "shape", None) == ():  # a scalar of numpy or torch
        value = value.item()
    if isinstance(question, Noul) and isinstance(value, str):
        return _TRUTHS.get(value.lower(), value)
    if isinstance(question, Score):
        if isinstance(value, str) and value in question.criteria:
            return question.criteria.index(value)
        return str(value) if isinstance(value, bool) else value  # true is no level
    return value


def _by_option(question: Question, probabilities: object) -> object:
    """A score's may come as a list, or by the levels' text."""
    if isinstance(probabilities, list) and (isinstance(question, Score) or not probabilities):
        probabilities = dict(enumerate(probabilities))
    if not isinstance(probabilities, Mapping):
        return probabilities
    by_key = {str(key): value for key, value in probabilities.items()}
    if isinstance(question, Score) and by_key.keys() != set(question.options):
        levels = [str(level) for level in question.criteria]
        if sorted(levels) == sorted(by_key):
            return dict(zip(question.options, map(by_key.get, levels), strict=True))
    return by_key
