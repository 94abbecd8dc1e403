"""Detecting what chat servers do unasked, which would silently make a figure wrong."""

import re
from collections.abc import Callable, Collection

from bench.chat import token_usage
from bench.chat.output import parse_output
from bench.core.answers import finite
from bench.core.errors import RequestRefusedError
from bench.core.json_fields import count, dig, items

from .formats import Body

_THINKING_PARTS = ("thinking", "reasoning")
_NO_PENALTIES = {"frequency_penalty": 0, "presence_penalty": 0}
_THINKING_OFF_IN_TEMPLATE = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
_NO_REASONING = {"reasoning_effort": "none"}

THINKING_SWITCHES: tuple[Body, ...] = (_NO_REASONING, _THINKING_OFF_IN_TEMPLATE)

PLAIN_DECODING: dict[str | None, Body] = {
    "vllm": {"repetition_penalty": 1, **_NO_PENALTIES, **_THINKING_OFF_IN_TEMPLATE},
    "sglang": {"repetition_penalty": 1, **_NO_PENALTIES, **_THINKING_OFF_IN_TEMPLATE},
    "llamacpp": {"repeat_penalty": 1, **_NO_PENALTIES, **_THINKING_OFF_IN_TEMPLATE},
    "me": {"repeat_penalty": 1},  # llama-cpp-python
    "organization_owner": {"repeat_penalty": 1},  # LM Studio
    "ollama": {**_NO_PENALTIES, **_NO_REASONING},
}
"""The fields that turn off penalties and thinking, by `owned_by` in a server's models."""


def reply_text(reply: object) -> str:
    """Return a reply's text, without its thinking. The content is text or a list of parts."""
    content = dig(reply, "choices", 0, "message", "content")
    if isinstance(content, str):
        return content
    texts = [
        part if isinstance(part, str) else dig(part, "text")
        for part in items(content)
        if dig(part, "type") not in _THINKING_PARTS
    ]
    return "\n".join(text for text in texts if isinstance(text, str))


def thinks(reply: object) -> bool:
    message = dig(reply, "choices", 0, "message")
    return bool(
        count(reply, "usage", "completion_tokens_details", "reasoning_tokens")
        or token_usage(dig(reply, "usage")).unseen_tokens
        or any(dig(message, key) for key in ("reasoning", "reasoning_content", "thinking"))
        or any(dig(part, "type") in _THINKING_PARTS for part in items(message, "content"))
        or reply_text(reply).lstrip().startswith("<think>")
    )


def ignores_schema(reply: object, schema: Body) -> bool:
    """Return whether a reply is prose or lacks a required key. Cut-off JSON doesn't count."""
    output = parse_output(reply_text(reply), in_prose=False)
    if isinstance(output, dict):
        return any(key not in output for key in map(str, items(schema, "required")))
    return isinstance(output, str) and bool(output) and not output.startswith("{")


def wrote_one_token(reply: object) -> bool:
    choice = dig(reply, "choices", 0)
    words = reply_text(reply).split()
    tokens = count(reply, "usage", "completion_tokens") or 0
    return max(tokens, len(items(choice, "logprobs", "content")), len(words)) <= 1


THINKING = (
    "the model thinks before it answers, which takes time and changes answers. "
    "If that is not meant, switch it off with body=."
)
PENALTY = (
    "the server does not always write the likeliest token, as when it has a repetition penalty. "
    "Switch that off with body=, or for Ollama with PARAMETER repeat_penalty 1 in a Modelfile."
)


def passed_over_the_likeliest(reply: object) -> bool:
    """Return whether a reply's log-probabilities show a token that was not the likeliest."""
    pairs = (
        (finite(dig(token, "logprob")), finite(dig(token, "top_logprobs", 0, "logprob")))
        for token in items(reply, "choices", 0, "logprobs", "content")
    )
    return any(
        chosen is not None and top is not None and chosen < top - 0.01 for chosen, top in pairs
    )


_PIECE = re.compile(r"[A-Za-z]{1,12}|\d{1,3}|[^\sA-Za-z\d]{1,6}")
"""Few tokenizers make less than a token of each of these."""

_PADDING_WORDS = 16
_CONTEXT_UNITS = (256, 1000)
_NEAR_TOKENS = 4


class CutDetector:
    """Detects, from its count of tokens, that a server has cut a prompt to fit its context.

    A low count alone proves nothing, since some servers leave cached tokens out of it. So a
    doubtful prompt is sent again, with new words at its start. The count of a whole prompt grows,
    though by less than the words if the server only estimates it.
    """

    def __init__(self, least_tokens: int, contexts: Collection[int]) -> None:
        """Take the token count of a very short prompt, and any known context sizes."""
        self._least_tokens = least_tokens
        self._contexts = contexts
        self._whole_pieces = 0

    def check(self, body: Body, reply: object, count_for: Callable[[Body], int | None]) -> None:
        tokens = count(reply, "usage", "prompt_tokens")
        if not tokens or tokens <= self._least_tokens:
            return
        pieces = sum(len(_PIECE.findall(turn["content"])) for turn in body["messages"])
        if pieces <= self._whole_pieces or (tokens >= pieces and not self._is_a_context(tokens)):
            return
        longer = count_for(body | {"messages": _padded(body["messages"], pieces)})
        if longer is not None and longer <= tokens:
            raise RequestRefusedError(
                f"the prompt is too long, and the server cut it to {tokens:,} tokens. Raise its "
                "context: for Ollama, set OLLAMA_CONTEXT_LENGTH where it starts"
            )
        self._whole_pieces = pieces

    def _is_a_context(self, tokens: int) -> bool:
        nearby = range(tokens - _NEAR_TOKENS, tokens + _NEAR_TOKENS + 1)
        return any(
            size in self._contexts or any(size % unit == 0 for unit in _CONTEXT_UNITS)
            for size in nearby
        )


def _padded(messages: list[Body], mark: int) -> list[Body]:
    """Add words to the first turn after the system's, since Ollama drops turns from there."""
    first = int(messages[0]["role"] == "system")
    words = f"{mark} " + "and so " * (_PADDING_WORDS // 2)
    padded = messages[first] | {"content": words + messages[first]["content"]}
    return [*messages[:first], padded, *messages[first + 1 :]]
