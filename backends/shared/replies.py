"""Reading a System One reply: tolerant of the forms that servers use, never of a wrong value."""

import math
from collections.abc import Mapping
from enum import Enum

from bench.answers import Answer, from_option, from_probabilities, picked
from bench.errors import CaseError
from bench.questions import Closed, Noul, Question, Regex, Request, Score

from .json_fields import count, dig, finite

_ROUNDING = 0.005
"""The most that rounding to two decimals moves one probability."""

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_answers(request: Request, answers: object) -> dict[str, Answer]:
    """An answer to each question, from full System One answers or plain values, by id."""
    if not isinstance(answers, Mapping):
        raise CaseError("invalid reply: it holds no answers by question id")
    read = {}
    for name, question in request.questions.items():
        try:
            read[name] = read_answer(question, answers.get(name))
        except CaseError as error:
            raise CaseError(f"question {name!r}: {error}") from None
    return read


def read_answer(question: Question, answer: object) -> Answer:
    if not isinstance(answer, Mapping):
        return _from_value(question, answer)
    if answer.get("type", question.type) != question.type:
        raise CaseError(f"the answer's type is not {question.type}")
    probabilities = answer.get("probabilities")
    if isinstance(question, Regex) or probabilities is None or _is_empty(probabilities):
        read = _from_value(question, answer.get(question.type))
    else:
        read = from_probabilities(question, _shares(question, probabilities))
        if question.type in answer:
            _reconcile(read, _from_value(question, answer[question.type]))
    if answer.get("x_generated") is True:
        return from_option(question, picked(read))
    mass = finite(answer.get("x_option_mass", answer.get("x_label_mass")))
    if mass is not None and 0 <= mass <= 1 + _ROUNDING:
        read["x_option_mass"] = mass
    return read


def read_usage(reply: object) -> tuple[int | None, int | None]:
    """Input and output tokens."""
    if dig(reply, "x_usage_unknown"):
        return None, None
    return count(reply, "usage", "input_tokens"), count(reply, "usage", "output_tokens")


def _is_empty(probabilities: object) -> bool:
    return isinstance(probabilities, Mapping | list) and not probabilities


def _from_value(question: Question, value: object) -> Answer:
    if isinstance(value, Enum):
        value = value.value
    if getattr(value, "shape", None) == ():  # a scalar of numpy or torch
        value = value.item()  # type: ignore[attr-defined]
    if value is None:
        raise CaseError("the reply has no answer to it")
    if isinstance(question, Noul):
        value = _TRUTHS.get(value.lower()) if isinstance(value, str) else value
        truth = int(value) if isinstance(value, bool) else finite(value)
        if truth is None or not 0 <= truth <= 1:
            raise CaseError("a noul must be true, false or a probability from 0 to 1")
        return {"type": "noul", "noul": truth}
    if isinstance(question, Score):
        if isinstance(value, str) and value in question.criteria:
            value = question.criteria.index(value)
        level, highest = finite(value), len(question.criteria) - 1
        if level is None or not 0 <= level <= highest + _ROUNDING:
            raise CaseError(f"a score must be a level's text or a number from 0 to {highest}")
        return {"type": "score", "score": int(level) if level.is_integer() else level}
    if not isinstance(value, str):
        raise CaseError(f"a {question.type} must be answered with text")
    return from_option(question, value)


def _shares(question: Closed, probabilities: object) -> list[float]:
    keyings = [question.options]
    if isinstance(question, Score):
        keyings.append(tuple(str(level) for level in question.criteria))
        if isinstance(probabilities, list):
            probabilities = dict(enumerate(probabilities))
    if not isinstance(probabilities, Mapping):
        raise CaseError("its probabilities are not a map from option to number")
    by_key = {str(key): value for key, value in probabilities.items()}
    keys = next((keys for keys in keyings if sorted(keys) == sorted(by_key)), None)
    if keys is None:
        raise CaseError("its probabilities are not for exactly the question's options")
    shares = [share for key in keys if (share := finite(by_key[key])) is not None]
    if len(shares) < len(keys) or not all(0 <= share <= 1 + _ROUNDING for share in shares):
        raise CaseError("its probabilities are not all numbers from 0 to 1")
    total = math.fsum(shares)
    if total and abs(total - 1) > _ROUNDING * (len(shares) + 1):
        raise CaseError(f"its probabilities sum to {total:.3g}, not 1")
    return shares


def _reconcile(read: Answer, stated: Answer) -> None:
    """Rounding can tie options, and then only the stated choice tells which one led."""
    if read["type"] == "choice":
        shares = read["probabilities"]
        if shares[read["choice"]] - shares[stated["choice"]] > _ROUNDING:
            raise CaseError("its choice is not its likeliest option")
        read["choice"] = stated["choice"]
    elif read["type"] == "noul" and abs(read["noul"] - stated["noul"]) > 4 * _ROUNDING:
        raise CaseError("its noul contradicts its probabilities")
