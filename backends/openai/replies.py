"""Chat completions as answers."""

import json
import math

from bench.answers import Answer, finite, from_option, from_probabilities
from bench.errors import CaseError
from bench.questions import Closed, Request, Score

from ..shared.json_fields import dig, items
from ..shared.loose_answers import read_answers

_IMPOSSIBLE = -9999
"""What OpenAI and vLLM write for a token whose log-probability they do not give."""


def content(reply: object) -> str:
    choice = dig(reply, "choices", 0)
    _check_not_refused(choice)
    if dig(choice, "finish_reason") == "length":
        raise CaseError("the reply was cut off; raise max_completion_tokens with body=")
    text = dig(choice, "message", "content")
    if not isinstance(text, str):
        raise CaseError("invalid reply: it holds no message")
    return text


def read_own_record(request: Request, text: str) -> dict[str, Answer]:
    """A record in the user's own schema, where a score of 4 on levels "1" to "5" means "4"."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        raise CaseError("invalid output: it is not JSON") from None
    for name, question in request.questions.items():
        numbered = isinstance(question, Score) and all(
            str(level).removeprefix("-").isdigit() for level in question.criteria
        )
        if numbered and (value := finite(dig(record, name))) is not None:
            record[name] = f"{value:g}"
    return read_answers(request, record)


def read_letters(question: Closed, letters: tuple[str, ...], reply: object) -> Answer:
    """Probabilities if every letter is listed. If not, only the likeliest letter is known."""
    choice = dig(reply, "choices", 0)
    _check_not_refused(choice)
    listed = {
        token: logprob
        for entry in reversed(items(choice, "logprobs", "content", 0, "top_logprobs"))
        if isinstance(token := dig(entry, "token"), str)
        and (logprob := finite(dig(entry, "logprob"))) is not None
        and _IMPOSSIBLE < logprob < 1e-3
    }
    if not listed:
        raise CaseError("invalid reply: it holds no top_logprobs")
    spelt = [token for token in listed if token.removeprefix(" ") in letters]
    if not spelt:
        raise CaseError("none of the options' letters is among the reply's top_logprobs")
    best = max(spelt, key=listed.__getitem__)
    # Some tokenizers start an answer with " A" and others with "A".
    tokens = [" " * best.startswith(" ") + letter for letter in letters]
    if not all(token in listed for token in tokens):
        return from_option(question, question.options[tokens.index(best)])
    shares = [math.exp(listed[token] - listed[best]) for token in tokens]
    mass = min(1.0, math.fsum(shares) * math.exp(listed[best]))
    return from_probabilities(question, shares, mass)


def _check_not_refused(choice: object) -> None:
    if dig(choice, "message", "refusal") or dig(choice, "finish_reason") == "content_filter":
        raise CaseError("the model refused to answer")
