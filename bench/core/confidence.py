"""Decide when an arm is sure of a request, for both the certificate and the live cascade."""

from collections.abc import Mapping

from bench.core.answers import Answer, pick_probability


def is_novel(answers: Mapping[str, Answer]) -> bool:
    return any(answer.get("x_novel") for answer in answers.values())


def request_confidence(answers: Mapping[str, Answer]) -> float:
    """Return the lowest probability that any answer gives to its pick.

    It is 0 for a failure, which has no answers, for a novel state, and where any answer was
    generated.
    """
    if is_novel(answers):
        return 0.0
    return min((pick_probability(answer) or 0.0 for answer in answers.values()), default=0.0)


def is_sure(confidence: float, threshold: float) -> bool:
    return confidence > 0 and confidence >= threshold
