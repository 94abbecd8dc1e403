"""Writing a case as chat-completions requests, and reading the replies as answers."""

import json
import math
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

from bench.arms.contract import SCHEMA_METHOD, Arm, Reply
from bench.chat import final_output, is_conversation, reply_turns
from bench.chat.output import check_finished
from bench.core.answers import Answer, finite, from_option, from_probabilities
from bench.core.errors import BenchError, CaseError, InvalidOutputError, RequestRefusedError
from bench.core.json_fields import dig, items
from bench.core.questions import Closed, Request
from bench.prompt import Message, Renderer, Wording
from bench.schema import Schema, find_schema

from ..shared.loose_answers import read_own_answers
from ..shared.scoring import closed_questions
from ..shared.whole_schema import SPARE_TOKENS, WholeSchema, portable_schema
from .formats import Body, constraint_fields
from .options import ChatOptions
from .quirks import reply_text

TOP_LOGPROBS = (20, 5)
"""The most that OpenAI's API gives, and the most that Azure's does."""

LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
"""Some servers ignore the first, and some refuse the second."""

_LETTER_ONLY = "Answer with the letter only."


class RequestWriter:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._options = options = arm.options_as(ChatOptions)
        self._extra = _json_object(arm, "body", options.body) or {}
        self.limit_name = LIMIT_NAMES[0]
        self.top_logprobs = TOP_LOGPROBS[0]
        self.defaults: Body = {}
        """Further fields for every request, which the user's own overrule."""
        given = _json_object(arm, "schema", options.schema_file)
        if arm.method != "json" and given is not None:
            raise BenchError(f"{arm.label}: schema= is for the method json.")
        if self._extra.get("stream") or "messages" in self._extra:
            raise BenchError(f"{arm.label}: body= may set neither 'stream' nor 'messages'.")
        letters = replace(arm, answers="letters")
        if options.tokenizer:
            named = replace(letters, model=options.tokenizer, revision=None)
            self._wording = Renderer(named).wording
        else:
            self._wording = Wording(letters)
        body_constrains = "response_format" in self._extra or bool(self._extra.get("tools"))
        if given is None and arm.system and not body_constrains:
            given = arm.schema  # their prompt speaks of their schema
        self.is_router = arm.method == "json" and (given is not None or body_constrains)
        """Whether the request is the user's own, to which no setting of ours is added."""
        self._constraint = constraint_fields(given) if given is not None else {}

    @property
    def router_fields(self) -> Body:
        return self._constraint | self._extra

    @property
    def sets_limit(self) -> bool:
        return not self.is_router and not any(name in self._extra for name in LIMIT_NAMES)

    def record(self, request: Request) -> Body:
        whole = WholeSchema.of(self._arm, request) if self._arm.method == SCHEMA_METHOD else None
        request = whole.request if whole else request
        schema = self._wording.schema if self.is_router else None
        in_its_shape = (
            (lambda options: json.dumps(schema.record_of(options), ensure_ascii=False))
            if schema
            else None
        )
        earlier: list[Body] = []
        if is_conversation(request.state):
            *earlier, last = request.state
            request = request.model_copy(update={"state": last["content"]})
        message = self._wording.write_record(request, in_its_shape)
        if self.is_router:
            body = self.routed(message)
        elif whole:
            body = self.constrained(message, whole.json_schema, whole.max_tokens)
        else:
            record = self._wording.record(request)
            limit = record.max_tokens() + SPARE_TOKENS
            body = self.constrained(message, portable_schema(record), limit)
        body["messages"][-1:-1] = earlier
        return body

    def read_record(self, request: Request, reply: object) -> dict[str, Answer]:
        schema = self._wording.schema
        about = schema or Schema.implied_by(request.questions, {})
        if self._arm.tool and not self._constraint.get("tools"):  # or `schema=` has named it
            about = replace(about, tool=self._arm.tool)
        record = output_of(reply, about, self.router_fields.get("tools"))
        if not self.is_router:
            return self._wording.record(request).answers_in(record)
        if not isinstance(record, dict):
            if len(about.fields) > 1:
                raise InvalidOutputError("invalid output: it is not a JSON object")
            return read_own_answers(request, dict.fromkeys(about.fields, record), schema)
        sent = dig(find_schema(self._constraint), "properties")
        # `schema=` may ask for other fields than the questions' schema, which then can't judge.
        if schema and (
            not isinstance(sent, dict)
            or sent.keys() == set(dig(schema.source, "properties") or sent)
        ):
            record = schema.validated(record)
        return read_own_answers(request, record, schema)

    def judge(self, request: Request, reply: object) -> Reply:
        """Judge a reply of the method `schema`."""
        choice = dig(reply, "choices", 0)
        try:
            _check_not_refused(choice)
        except CaseError as error:
            return Reply(answers={}, validity="refused", error=str(error))
        cut_off = dig(choice, "finish_reason") == "length"
        return WholeSchema.of(self._arm, request).judge(reply_text(reply), cut_off)

    def routed(self, message: Message) -> Body:
        return self._body(message, None, self._constraint)

    def constrained(self, message: Message, schema: Body, max_tokens: int) -> Body:
        return self._body(message, max_tokens, constraint_fields(schema))

    def first_token(self, message: Message) -> Body:
        is_readout = self._arm.method == "readout"
        fields = {"logprobs": True, "top_logprobs": self.top_logprobs} if is_readout else {}
        return self._body(message, 1, fields)

    def letters(self, request: Request) -> list[tuple[Body, tuple[str, ...]]]:
        """Return for each question its request, and the letters of its options."""
        written = []
        for name, question in closed_questions(request).items():
            if len(question.options) > len(ascii_uppercase) and not self._options.tokenizer:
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
        greedy = {} if self.is_router else {"temperature": 0}
        body = {"messages": messages, **greedy, **fields, **self.defaults, **self._extra}
        return {key: value for key, value in body.items() if value is not None}


def _without_prefix(message: Message) -> Message:
    *earlier, user = (
        text.removeprefix(message.prefix).strip() if index % 2 else f"{text}\n{_LETTER_ONLY}"
        for index, text in enumerate((*message.earlier, message.user))
    )
    return replace(message, earlier=tuple(earlier), user=user)


def _json_object(arm: Arm, key: str, path: Path | None) -> Body | None:
    if path is None:
        return None
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise BenchError(f"{arm.label}: cannot read {key}={path}: {cause}.") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{arm.label}: {key}={path} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise BenchError(f"{arm.label}: {key}={path} must hold a JSON object.")
    return value


_IMPOSSIBLE = -9999
"""What OpenAI and vLLM write for a token whose log-probability they do not give."""


def ran_on_in_white_space(reply: object) -> bool:
    """Return whether a record was cut off in white space, which a grammar may not bound."""
    choice, text = dig(reply, "choices", 0), reply_text(reply)
    is_cut_record = dig(choice, "finish_reason") == "length" and text.lstrip().startswith("{")
    return is_cut_record and text[-32:].isspace()


def output_of(reply: object, schema: Schema, tools: object = None) -> object:
    if ran_on_in_white_space(reply):
        raise CaseError("the record ran on in white space; have the server's grammar forbid that")
    if dig(reply, "choices", 0, "finish_reason") == "length":
        raise InvalidOutputError("the reply was cut off; raise its limit of tokens with body=")
    check_finished(reply)
    output = final_output(reply_turns(reply), schema, tools=tools)
    if output is None:
        raise CaseError("invalid reply: it holds no message")
    return output


def read_letters(question: Closed, letters: tuple[str, ...], reply: object) -> Answer:
    """Read a readout's reply: with probabilities if all letters are listed, or else the pick."""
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
        raise InvalidOutputError("the model refused to answer")
