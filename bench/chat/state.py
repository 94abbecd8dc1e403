"""A call's messages as a state: the user's own message, or the conversation that led to it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

from bench.chat.messages import Turn
from bench.chat.output import is_about, options_of, parse_output
from bench.chat.paths import from_json
from bench.core.errors import CaseError
from bench.core.questions import Content, as_text
from bench.schema import Schema

_VALIDATOR_WORDS = re.compile(
    r"\d validation errors? for|recall the function|valid json"
    r"|(match|follow|conform to) the (json )?schema",
    re.IGNORECASE,
)
_FRAMEWORK_FEEDBACK = re.compile(
    r"(Validation feedback:|\d+ validation errors?:).*Fix the errors and try again\.\s*", re.DOTALL
)
"""Pydantic AI's whole message, which it also sends when the user's own code rejects an answer."""
_RETRY_WORDS = re.compile(
    r"valid|json|schema|pars(e|ing)|format|try again|retry|must be|one of|not allowed|required"
    r"|(fix|correct) (it|this|that|the|your)|^\W*error",
    re.IGNORECASE,
)
_MIN_PREAMBLE_CALLS = 3


def spoken_turns(turns: Iterable[Turn], schema: Schema) -> list[Turn]:
    """Return the user's and assistant's text, up to the user's last message, without tools."""
    spoken: list[Turn] = []
    previous_role = ""
    for role, text, calls, has_media in turns:
        if calls and not text:
            records = (from_json(call.arguments) for call in calls)
            text = next((as_text(record) for record in records if is_about(record, schema)), "")
        if role == "user" and not text and has_media and previous_role != "user":
            spoken.append(Turn(role))  # so that no earlier message passes for this one
        elif role in ("user", "assistant") and text:
            if spoken and spoken[-1].role == role:
                text = "\n\n".join(filter(None, (spoken.pop().text, text)))
            spoken.append(Turn(role, text))
        previous_role = role
    return spoken[:-1] if spoken and spoken[-1].role == "assistant" else spoken


def shared_examples(calls: Sequence[Sequence[Turn]], schema: Schema) -> list[Turn]:
    """Return the exchanges with which the `spoken_turns` of most calls open."""
    shared: list[Turn] = []
    sharing = calls
    while True:
        start = len(shared)
        exchanges = Counter(
            tuple(turns[start : start + 2]) for turns in sharing if turns[start + 2 :]
        )
        exchange, times = exchanges.most_common(1)[0] if exchanges else ((), 0)
        # A message that some call ends with was a user's own, in a conversation that went on.
        if 2 * times <= len(calls) or any(
            tuple(turns[start:]) == exchange[:1] for turns in sharing
        ):
            break
        shared += exchange
        sharing = [
            turns
            for turns in sharing
            if tuple(turns[start : start + 2]) == exchange and turns[start + 2 :]
        ]
    # Unless many calls all share them, they may be one conversation's, or a usual greeting. Only
    # answered turns are then examples.
    is_preamble = (
        len(sharing) == len(calls)
        and len({tuple(turns) for turns in calls[:100]}) >= _MIN_PREAMBLE_CALLS
    )
    for index, turn in enumerate(shared):
        if turn.role == "assistant" and not is_preamble:
            is_answer = turn.text.startswith("{") or _is_valid(parse_output(turn.text), schema)
            if not is_answer or _is_retry(turn.text, sharing[0][index + 1].text, schema):
                return shared[: max(0, index - 1)]
    return shared


def state_of(spoken: Sequence[Turn], schema: Schema, examples: Sequence[Turn] = ()) -> Content:
    """Return a lone message as its text, and a conversation as a list of `role` and `content`.

    `spoken` is from `spoken_turns`, and not empty. Retries after a validation error are left out,
    and so are `examples` if it opens with them.
    """
    turns = list(spoken)
    if len(turns) > len(examples) and turns[: len(examples)] == list(examples):
        del turns[: len(examples)]
    del turns[len(turns) - 2 * count_retries(turns, schema) :]
    if len(turns) == 1:
        return turns[0].text
    return [{"role": turn.role, "content": turn.text} for turn in turns]


def count_retries(spoken: Sequence[Turn], schema: Schema) -> int:
    """Count the last exchanges that are a reply followed by a validator's complaint."""
    end = len(spoken)
    while end > 2 and _is_retry(spoken[end - 2].text, spoken[end - 1].text, schema):
        end -= 2
    return (len(spoken) - end) // 2


def is_conversation(state: object) -> TypeGuard[list[dict[str, Any]]]:
    """Return whether a state is one that `state_of` could have made of several turns."""
    return (
        isinstance(state, list)
        and bool(state)
        and all(isinstance(turn, dict) and turn.keys() == {"role", "content"} for turn in state)
        and all(turn["role"] in ("user", "assistant") for turn in state)
        and all(isinstance(turn["content"], str) for turn in state)
        and state[-1]["role"] == "user"
    )


def _is_retry(reply: str, message: str, schema: Schema) -> bool:
    """Return whether `message` is a validator's complaint about `reply`. In doubt, it is not."""
    if _FRAMEWORK_FEEDBACK.fullmatch(message):
        return True
    output = parse_output(reply)
    if _is_valid(output, schema):
        return False
    if isinstance(output, dict) or reply.startswith(("{", "```")):
        words = set(re.findall(r"\w+", message))
        return bool(_RETRY_WORDS.search(message) or words & schema.keys)
    return bool(_VALIDATOR_WORDS.search(message))


def _is_valid(output: object, schema: Schema) -> bool:
    try:
        return bool(options_of(output, schema))
    except CaseError:
        return False
