"""A case as chat-completions requests, in our words or the user's, and their replies as answers."""

import json
import math
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from bench.answers import Answer, finite, from_option, from_probabilities
from bench.backend import Arm
from bench.errors import BenchError, CaseError, RequestRefusedError
from bench.json_fields import dig, items, message_text
from bench.prompt import Message, Renderer, Wording
from bench.prompt.record import Record
from bench.questions import Closed, Regex, Request, Score
from bench.schema import Schema

from ..shared.grammars import to_regex
from ..shared.keys import file_text
from ..shared.language import parse_pattern
from ..shared.loose_answers import read_answers
from ..shared.scoring import closed_questions

Body = dict[str, Any]

_TOP_LOGPROBS = 20
"""The most that OpenAI's API gives."""

LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
"""Some servers ignore the first, and some refuse the second."""

_LETTER_ONLY = "Answer with the letter only."
_SPARE_TOKENS = 256
"""For white space, which a schema leaves free."""


class RequestWriter:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._extra = _json_object(arm, "body") or {}
        self.schema = _json_object(arm, "schema")
        self.limit_name = LIMIT_NAMES[0]
        self.defaults: Body = {}
        """Further fields for every request, which the user's own overrule."""
        if arm.method == "readout" and self.schema is not None:
            raise BenchError(f"{arm.label}: schema= is for the method json.")
        if self._extra.get("stream") or "messages" in self._extra:
            raise BenchError(f"{arm.label}: body= may set neither stream nor messages.")
        letters = replace(arm, answers="letters")
        if "tokenizer" in arm.keys:
            named = replace(letters, model=arm.keys["tokenizer"], revision=None)
            self._wording = Renderer.for_arm(named).wording
        else:
            self._wording = Wording.for_arm(letters)
        if arm.method == "json" and arm.system and self.schema is None and arm.schema:
            # Their prompt speaks of their schema. An API refuses `strict` unless it is closed.
            is_closed = arm.schema.get("additionalProperties") is False
            self.schema = {"strict": is_closed, "schema": arm.schema}

    @property
    def sends_schema(self) -> bool:
        """A user's `body=` may take the constraint away."""
        return "response_format" not in self._extra

    @property
    def sets_limit(self) -> bool:
        is_ours = not any(name in self._extra for name in LIMIT_NAMES)
        return is_ours and (self._arm.method == "readout" or not self.own_record)

    @property
    def own_record(self) -> bool:
        """Whether the reply follows the user's own conventions."""
        return self.schema is not None or not self.sends_schema

    def record(self, request: Request) -> Body:
        schema = self._wording.schema if self.own_record else None
        in_its_shape = (
            (lambda options: json.dumps(schema.record_of(options), ensure_ascii=False))
            if schema
            else None
        )
        message = self._wording.write_record(request, in_its_shape)
        # The user's schema may ask for more than the questions do.
        limit = (
            None if self.own_record else self._wording.record(request).max_tokens() + _SPARE_TOKENS
        )
        return self.constrained(message, self.schema or self._portable_schema(request), limit)

    def read_record(self, request: Request, text: str) -> dict[str, Answer]:
        if self.own_record:
            return read_own_record(request, text, self._wording.schema)
        return self._wording.record(request).parse(text)

    def constrained(self, message: Message, schema: Body, max_tokens: int | None) -> Body:
        return self._body(message, max_tokens, {"response_format": _response_format(schema)})

    def first_token(self, message: Message) -> Body:
        is_readout = self._arm.method == "readout"
        fields = {"logprobs": True, "top_logprobs": _TOP_LOGPROBS} if is_readout else {}
        return self._body(message, 1, fields)

    def letters(self, request: Request) -> list[tuple[Body, tuple[str, ...]]]:
        """For each question, a request and the letters of its options."""
        written = []
        for name, question in closed_questions(request).items():
            if len(question.options) > len(ascii_uppercase) and "tokenizer" not in self._arm.keys:
                raise RequestRefusedError(
                    f"question {name!r} has more options than there are letters; "
                    "give tokenizer= so that single-token codes can be found"
                )
            message = self._wording.write(request.state, question, name)
            if message.prefix:  # a chat API cannot start the answer for the model
                message = _without_prefix(message)
            spellings = tuple(text.strip() for text in message.spellings)
            written.append((self.first_token(message), spellings))
        return written

    def _body(self, message: Message, max_tokens: int | None, fields: Body) -> Body:
        messages = [{"role": role, "content": text} for role, text in message.turns]
        if not any(name in self._extra for name in LIMIT_NAMES):
            fields = {self.limit_name: max_tokens, **fields}
        body = {"messages": messages, "temperature": 0, **fields, **self.defaults, **self._extra}
        return {key: value for key, value in body.items() if value is not None}

    def _portable_schema(self, request: Request) -> Body:
        """With patterns spelt out, since llama-server drops a whole schema over a `\\d`."""
        spelt_out = {
            name: question.model_copy(update={"pattern": to_regex(parse_pattern(question.pattern))})
            for name, question in request.questions.items()
            if isinstance(question, Regex)
        }
        return Record(request.questions | spelt_out, self._wording.schema).json_schema()


def _without_prefix(message: Message) -> Message:
    *earlier, user = (
        text.removeprefix(message.prefix).strip() if at % 2 else f"{text}\n{_LETTER_ONLY}"
        for at, text in enumerate((*message.earlier, message.user))
    )
    return replace(message, earlier=tuple(earlier), user=user)


def _response_format(schema: Body) -> Body:
    """Users keep a bare schema, the `json_schema` object or the whole `response_format`."""
    if schema.get("type") == "json_schema":
        return schema
    if not isinstance(dig(schema, "schema"), dict):
        schema = {"strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": {"name": "answers", **schema}}


def _json_object(arm: Arm, key: str) -> Body | None:
    text = file_text(arm, key)
    if text is None:
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{arm.label}: {key}={arm.keys[key]} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise BenchError(f"{arm.label}: {key}={arm.keys[key]} must hold a JSON object.")
    return value


_IMPOSSIBLE = -9999
"""What OpenAI and vLLM write for a token whose log-probability they do not give."""


def is_lost_in_white_space(choice: object) -> bool:
    """A schema's grammar may allow any amount of it, and a model may then never stop."""
    text = message_text(dig(choice, "message", "content")) or ""
    is_cut_record = dig(choice, "finish_reason") == "length" and text.lstrip().startswith("{")
    return is_cut_record and text[-32:].isspace()


def content(reply: object) -> str:
    choice = dig(reply, "choices", 0)
    _check_not_refused(choice)
    if is_lost_in_white_space(choice):
        raise CaseError("the record ran on in white space; have the server's grammar forbid that")
    if dig(choice, "finish_reason") == "length":
        raise CaseError("the reply was cut off; raise its limit of tokens with body=")
    text = message_text(dig(choice, "message", "content"))
    if text is None:
        raise CaseError("invalid reply: it holds no message")
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


def read_own_record(request: Request, text: str, schema: Schema | None = None) -> dict[str, Answer]:
    """A record in the user's own schema, where a score of 4 on levels "1" to "5" means "4"."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        raise CaseError("invalid output: it is not JSON") from None
    if schema:
        return read_answers(request, record, schema)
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
