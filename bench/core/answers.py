"""Build answers in System One's shape, read them, and validate those of every backend."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Required, cast

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from bench.core.errors import CaseError, InvalidOutputError
from bench.core.questions import Choice, Closed, FieldType, Noul, Question, Regex, Request, Score

ROUNDING = 0.005
"""The most that rounding to two decimals moves one probability."""

_NOVEL_LOGIT_RANGE = 0.01
_MIN_THRESHOLD = 1e-300


@with_config(ConfigDict(extra="allow"))
class Answer(TypedDict, total=False):
    """An answer as rows and replies hold it. The key named after its type holds the value."""

    type: Required[FieldType]
    choice: str
    noul: float
    score: float
    regex: str
    free: str
    """The hash of a free field's value."""
    probabilities: dict[str, float]
    confidence: float
    legend: dict[str, Any]
    x_option_mass: float
    x_novel: bool
    """Whether the state is unlike any that the arm has learned from."""
    x_thresholds: dict[str, float]
    """By option, where a rare one is picked before it is the likeliest. The pick is the option
    whose probability is the greatest multiple of its threshold."""
    x_generated: bool
    """Whether the backend only named an option. Rows need it only for a noul of 0 or 1."""


def from_probabilities(
    question: Closed, probabilities: Sequence[float], option_mass: float | None = None
) -> Answer:
    """Build a readout's answer. `probabilities` follow `question.options`, and are rescaled."""
    total = math.fsum(probabilities) if all(map(math.isfinite, probabilities)) else math.nan
    if not total > 0 or min(probabilities) < 0:
        raise CaseError("the options' probabilities are not finite, negative or all zero")
    shares = [float(probability) / total for probability in probabilities]
    by_option = dict(zip(question.options, shares, strict=True))
    answer: Answer
    if isinstance(question, Noul):
        answer = {"type": "noul", "noul": shares[0]}
    elif isinstance(question, Choice):
        answer = {
            "type": "choice",
            "choice": max(by_option, key=by_option.__getitem__),
            "probabilities": by_option,
            "confidence": choice_confidence(shares),
        }
    else:
        answer = {
            "type": "score",
            "score": math.fsum(level * share for level, share in enumerate(shares)),
            "probabilities": by_option,
            "confidence": score_confidence(shares),
            "legend": dict(zip(question.options, question.criteria, strict=True)),
        }
    if option_mass is not None:
        answer["x_option_mass"] = option_mass
    return answer


def from_logits(
    question: Closed, logits: Sequence[float], is_novel: bool = False, shifts: Sequence[float] = ()
) -> Answer:
    """Pick the option of the highest logit.

    `shifts` are the part of the logits that favours rare options, and is no part of the
    probabilities. A novel state keeps its pick, at a probability barely above the others'.
    """
    if is_novel:
        scale = _NOVEL_LOGIT_RANGE / max(max(logits) - min(logits), _NOVEL_LOGIT_RANGE)
        return from_logits(question, [scale * logit for logit in logits]) | {"x_novel": True}
    if not any(shifts):
        return from_probabilities(question, _exponentials(logits))
    calibrated = [logit - shift for logit, shift in zip(logits, shifts, strict=True)]
    odds = [max(share, _MIN_THRESHOLD) for share in _exponentials([-shift for shift in shifts])]
    thresholds = {name: odd / sum(odds) for name, odd in zip(question.options, odds, strict=True)}
    return _with_thresholds(from_probabilities(question, _exponentials(calibrated)), thresholds)


def _exponentials(logits: Sequence[float]) -> list[float]:
    top = max(logits)
    return [math.exp(logit - top) for logit in logits]


def _with_thresholds(answer: Answer, thresholds: dict[str, float]) -> Answer:
    """Add thresholds to an answer. A choice then names the option that they pick."""
    answer["x_thresholds"] = thresholds
    if answer["type"] == "choice":
        shares = answer["probabilities"]
        answer["choice"] = _leading(shares, thresholds)
        answer["confidence"] = _above_chance(shares[answer["choice"]], len(shares))
    return answer


def _leading(shares: Mapping[str, float], thresholds: Mapping[str, float]) -> str:
    return max(shares, key=lambda option: shares[option] / thresholds.get(option, 1))


def from_option(question: Question, option: str) -> Answer:
    """Build a generated answer, which must be one of `question.options` or match its pattern."""
    if isinstance(question, Regex):
        if not question.matches(option):
            raise InvalidOutputError("invalid output: it does not match the question's pattern")
        return {"type": "regex", "regex": option}
    if option not in question.options:
        raise InvalidOutputError("invalid output: it is not one of the options")
    if isinstance(question, Noul):
        return {"type": "noul", "noul": int(option == "true")}
    if isinstance(question, Choice):
        return {"type": "choice", "choice": option}
    return {"type": "score", "score": int(option)}


def picked(answer: Answer) -> str:
    """Return the option that an answer stands for. Two answers agree when this is equal."""
    thresholds = answer.get("x_thresholds", {})
    match answer["type"]:
        case "choice":
            return answer["choice"]
        case "noul":
            return "true" if answer["noul"] >= thresholds.get("true", 0.5) else "false"
        case "regex":
            return answer["regex"]
        case "free":
            return answer["free"]
        case "score":
            levels = answer.get("probabilities")
            return _leading(levels, thresholds) if levels else str(round(answer["score"]))


def pick_probability(answer: Answer) -> float | None:
    """Return the probability of the `picked` option, or None for a generated answer."""
    shares = probabilities_of(answer)
    return shares[picked(answer)] if shares else None


def probabilities_of(answer: Answer) -> dict[str, float] | None:
    """Return the probabilities by option, or None for a generated answer.

    Older rows have no `x_generated`. There, a `noul` of exactly 0 or 1 counts as generated unless
    it comes with an option mass.
    """
    if answer["type"] != "noul":
        return answer.get("probabilities") or None
    if answer.get("x_generated", answer["noul"] in (0, 1) and "x_option_mass" not in answer):
        return None
    return {"true": answer["noul"], "false": 1 - answer["noul"]}


def choice_confidence(shares: Sequence[float]) -> float:
    """Return how far the likeliest option stands above chance, from 0 to 1."""
    return _above_chance(max(shares), len(shares))


def _above_chance(share: float, options: int) -> float:
    return 1.0 if options == 1 else max(0.0, (share - 1 / options) / (1 - 1 / options))


def score_confidence(shares: Sequence[float]) -> float:
    """Return how tightly the levels gather around the likeliest, from 0 for an even spread to 1."""
    levels = range(len(shares))
    likeliest = max(levels, key=shares.__getitem__)
    spread = sum(shares[level] * abs(level - likeliest) for level in levels)
    even_spread = sum(abs(level - levels[-1] / 2) for level in levels) / len(levels)
    return max(0.0, 1 - spread / even_spread)


def checked_answers(request: Request, answers: Mapping[str, object]) -> dict[str, Answer]:
    """Validate a backend's answers, and fill in what follows from them. Nothing is repaired."""
    checked = {}
    for name, question in request.questions.items():
        try:
            checked[name] = _checked(question, answers.get(name))
        except _InvalidAnswerError as problem:
            raise InvalidOutputError(f"invalid output: the answer to {name!r} {problem}") from None
    return checked


def finite(value: object) -> float | None:
    """Return `value` as a float if it is a finite number and no boolean, or else None."""
    if isinstance(value, bool) or not isinstance(value, float | Real):
        return None
    try:
        return float(value) if math.isfinite(value) else None
    except OverflowError:
        return None


class _InvalidAnswerError(Exception):
    """A fault of one answer. Its message continues a sentence that starts "the answer"."""


def _checked(question: Question, given: object) -> Answer:
    if given is None:
        raise _InvalidAnswerError("is missing")
    if not isinstance(given, Mapping) or given.get("type") != question.type:
        raise _InvalidAnswerError(f"is not of the type {question.type!r}")
    if any(finite(given.get(key, 0)) is None for key in ("confidence", "x_option_mass")):
        raise _InvalidAnswerError("has a confidence or an option mass that is not a number")
    if (thresholds := given.get("x_thresholds", {})) != {} and not (
        isinstance(thresholds, Mapping)
        and thresholds.keys() == set(getattr(question, "options", ()))
        and all(0 < (finite(threshold) or 0) <= 1 for threshold in thresholds.values())
    ):
        raise _InvalidAnswerError("has thresholds that are not one probability for each option")
    answer = {key: given[key] for key in given if key not in ("probabilities", "x_generated")}
    probabilities = None if isinstance(question, Regex) else given.get("probabilities")
    if isinstance(probabilities, Mapping) and not probabilities:
        probabilities = None
    stated = None
    if question.type in given or probabilities is None:  # either is enough, and both must agree
        stated = answer[question.type] = _value(question, given.get(question.type))
    if probabilities is not None and not isinstance(question, Regex):
        answer |= _read_out(question, probabilities, stated, dict(thresholds))
    checked = cast(Answer, answer)
    generated = given.get("x_generated") is True
    if generated:
        checked = from_option(question, picked(checked))
    if isinstance(question, Noul) and checked["noul"] in (0, 1):
        # A readout can round to 0.0 or 1.0; only `from_option` gives a whole number.
        is_whole = isinstance(checked["noul"], int) and "x_option_mass" not in checked
        checked["x_generated"] = generated or is_whole
    return checked


def _value(question: Question, value: object) -> str | float:
    if value is None:
        raise _InvalidAnswerError("is missing")
    if isinstance(question, Regex):
        if not isinstance(value, str) or not question.matches(value):
            raise _InvalidAnswerError("does not match the question's pattern")
        return value
    if isinstance(question, Choice):
        if not isinstance(value, str) or value not in question.criteria:
            raise _InvalidAnswerError("is not one of the options")
        return value
    highest = len(question.criteria) - 1 if isinstance(question, Score) else 1
    number = int(value) if isinstance(value, int) else finite(value)
    if number is None or not 0 <= number <= highest + ROUNDING:
        raise _InvalidAnswerError(f"is not a number from 0 to {highest}")
    return number if number <= highest else float(highest)


def _read_out(
    question: Closed, probabilities: object, stated: Any, thresholds: dict[str, float]
) -> Answer:
    if not isinstance(probabilities, Mapping) or probabilities.keys() != set(question.options):
        raise _InvalidAnswerError(
            "has probabilities that are not for exactly the question's options"
        )
    numbers = (finite(probabilities[option]) for option in question.options)
    shares = [share for share in numbers if share is not None and 0 <= share <= 1 + ROUNDING]
    if len(shares) < len(question.options):
        raise _InvalidAnswerError("has probabilities that are not all numbers from 0 to 1")
    # Any of them may have been rounded down, but only one above 0 may have been rounded up.
    lowest, highest = 1 - ROUNDING * (len(shares) + 1), 1 + ROUNDING * (sum(map(bool, shares)) + 1)
    total = math.fsum(shares)
    if not total or not lowest <= total <= highest:
        raise _InvalidAnswerError(f"has probabilities that sum to {total:.3g}, not 1")
    answer = from_probabilities(question, shares)
    if thresholds:
        answer = _with_thresholds(answer, thresholds)
        if answer.get("choice", stated) != stated and stated is not None:
            raise _InvalidAnswerError("has a choice that its thresholds do not pick")
    elif isinstance(question, Choice) and stated is not None:
        if max(shares) - probabilities[stated] > ROUNDING:
            raise _InvalidAnswerError("has a choice that is not its likeliest option")
        answer["choice"] = stated  # rounding can tie options, and then only this tells which led
    if isinstance(question, Noul) and stated is not None and abs(shares[0] - stated) > 4 * ROUNDING:
        raise _InvalidAnswerError("has a 'noul' that contradicts its probabilities")
    return answer
