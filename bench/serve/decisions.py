"""`POST /v1/decisions`, OpenAI's form of typed questions."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from bench.arms.contract import Reply
from bench.chat.decisions import answer_to_wire, content_of, question_from_wire, question_to_wire
from bench.core.json_fields import dig, items
from bench.core.questions import Content, Question, Regex, Request, as_text
from bench.core.requests import parse_question, parse_questions, parse_state
from bench.core.validation import invalid
from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.errors import json_response
from bench.serve.inference import system_one_reply
from bench.serve.responses import usage_of


def read_call(body: object, config: ServerConfig) -> Call:
    asked: list[Any] = items(body, "questions")
    if not asked:
        raise invalid(("questions",), "must be a list of at least one question")
    names = [dig(question, "name") or f"question {n}" for n, question in enumerate(asked, 1)]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise invalid(("questions",), "their names must be text, and all different")
    usual = config.usual_questions or {}
    questions = parse_questions(
        dict(zip(names, asked, strict=True)), lambda name, wire: _question(name, wire, usual)
    )
    request = Request(state=parse_state(_state(dig(body, "input"))), questions=questions)

    def respond(reply: Reply) -> Response:
        served = system_one_reply(request, reply, config.model)
        answers = list(map(answer_to_wire, asked, served["answers"].values()))
        return json_response({**served, "answers": answers, "usage": usage_of(reply)})

    return Call(request, respond, config.veto_on(request))


def _question(name: str, wire: object, usual: Mapping[str, Question]) -> Question:
    """Parse a question, or return the served one that it stands for.

    This format loses some of a question's wording, by which fitted heads know their own.
    """
    known = usual.get(name)
    if known and not isinstance(known, Regex) and wire == question_to_wire(name, known):
        return known
    return parse_question(name, question_from_wire(wire, ("questions", name)))


def _state(given: object) -> Content:
    """Return a lone message's content, or several messages as a list of `role` and `content`."""
    if isinstance(given, str):
        return given
    if not (isinstance(given, list) and given and all(isinstance(item, dict) for item in given)):
        raise invalid(("input",), "must be text, or a list of messages")
    turns = []
    for index, item in enumerate(given):
        if "role" not in item:  # a tool's call or its output
            if isinstance(item.get("output"), list):
                item = item | {"output": content_of(item["output"], ("input", index, "output"))}
            turns.append(item)
            continue
        content = content_of(item.get("content"), ("input", index, "content"))
        if len(given) == 1 and item["role"] == "user":
            return content
        turns.append({"role": item["role"], "content": as_text(content)})
    return turns
