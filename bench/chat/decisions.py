"""Converting questions and answers to and from OpenAI's `/v1/decisions` format."""

from collections.abc import Mapping
from typing import Any

from bench.core.answers import Answer, finite
from bench.core.errors import CaseError, InvalidOutputError, RequestRefusedError
from bench.core.json_fields import dig, items
from bench.core.questions import Choice, Content, Noul, Question, Score, as_text
from bench.core.validation import Location, invalid

Wire = dict[str, Any]


def question_to_wire(name: str, question: Question) -> Wire:
    asked = {"name": name, "instructions": as_text(question.instructions)}
    match question:
        case Noul():
            # A predicate has no place for what its answers mean.
            meanings = (question.criteria or {}).items()
            lines = [f"{truth}: {as_text(meaning)}" for truth, meaning in meanings if meaning]
            text = "\n".join([asked["instructions"], *lines]).strip()
            return {"type": "predicate", **asked, "instructions": text}
        case Choice():
            choices = [
                {"value": option} | ({"description": as_text(meaning)} if meaning else {})
                for option, meaning in question.criteria.items()
            ]
            return {"type": "choice", **asked, "choices": choices}
        case Score():
            levels = [{"label": as_text(level)} for level in question.criteria]
            return {"type": "score", **asked, "levels": levels}
    raise RequestRefusedError(f"question {name!r} is a regex, which /v1/decisions has no form for")


def question_from_wire(wire: object, place: Location) -> Wire:
    """Return a question as a System One request would hold it."""
    kind = dig(wire, "type")
    if kind not in ("predicate", "choice", "score"):
        raise invalid((*place, "type"), "must be predicate, choice or score")
    asked = {
        "instructions": content_of(dig(wire, "instructions"), (*place, "instructions")) or None
    }
    if kind == "predicate":
        return {"type": "noul", **asked}
    if kind == "score":
        levels = [
            (dig(level, "label"), dig(level, "description")) for level in items(wire, "levels")
        ]
        if not levels or not all(isinstance(label, str) for label, _ in levels):
            raise invalid((*place, "levels"), "must be a list of objects, each with a label")
        criteria = [f"{label}: {meaning}" if meaning else label for label, meaning in levels]
        return {"type": "score", **asked, "criteria": criteria}
    choices = items(wire, "choices")
    values = [dig(choice, "value") for choice in choices]
    if not all(isinstance(value, str | bool) for value in values):
        raise invalid((*place, "choices"), "each must have a value that is text or a boolean")
    options = _options(values)
    if len(set(options)) < max(2, len(options)):
        raise invalid((*place, "choices"), "must be at least two, and all different")
    meanings = (dig(choice, "description") for choice in choices)
    return {"type": "choice", **asked, "criteria": dict(zip(options, meanings, strict=True))}


def content_of(given: object, place: Location) -> Content:
    """Return the content of a text, or of a list of parts. A lone JSON part stays JSON."""
    if isinstance(given, str):
        return given
    if not isinstance(given, list):
        raise invalid(place, "must be text, or a list of parts")
    parts = [dig(part, "data" if dig(part, "type") == "input_json" else "text") for part in given]
    if not all(isinstance(part, str | dict | list) for part in parts):
        raise invalid(place, "holds a part that is neither text nor JSON; images are not supported")
    return parts[0] if len(parts) == 1 else "\n".join(map(as_text, parts))


def answer_to_wire(question: Wire, answer: Answer) -> Wire:
    """Return an answer in this format. It must have probabilities."""
    named: Wire = {"type": question["type"], "name": question.get("name")}
    named |= {key: True for key in ("x_novel", "x_generated") if answer.get(key)}
    if "x_thresholds" in answer:
        named["x_thresholds"] = answer["x_thresholds"]
    if answer["type"] == "noul":
        return named | {"probability": float(answer["noul"])}
    shares = answer["probabilities"]
    named["confidence"] = answer["confidence"]
    if answer["type"] == "score":
        levels = [
            {"label": level["label"], "value": index, "probability": shares[str(index)]}
            for index, level in enumerate(question["levels"])
        ]
        return named | {"score": float(answer["score"]), "probabilities": levels}
    values = [choice["value"] for choice in question["choices"]]
    by_option = dict(zip(_options(values), values, strict=True))
    listed = [
        {"value": value, "probability": shares[option]} for option, value in by_option.items()
    ]
    return named | {"choice": by_option[answer["choice"]], "probabilities": listed}


def answers_from_wire(questions: Mapping[str, Question], reply: object) -> dict[str, Wire]:
    """Return a reply's answers in System One's shape, by question id and not yet checked."""
    given = items(reply, "answers")
    if len(given) != len(questions):
        raise CaseError(f"invalid reply: it has {len(given)} answers to {len(questions)} questions")
    answers = {}
    for (name, question), wire in zip(questions.items(), given, strict=True):
        if dig(wire, "type") == "refusal":
            raise InvalidOutputError(f"the model refused to answer {name!r}")
        if dig(wire, "name") not in (None, name):
            raise CaseError("invalid reply: its answers are not in the order of the questions")
        answer = {key: dig(wire, key) for key in ("x_novel", "x_generated")}
        if thresholds := dig(wire, "x_thresholds"):
            answer["x_thresholds"] = thresholds
        if isinstance(question, Noul):
            answer["noul"] = dig(wire, "probability")
        elif isinstance(question, Score):
            # By position, whichever number the server starts its levels at.
            levels = sorted(
                items(wire, "probabilities"), key=lambda level: finite(dig(level, "value")) or 0
            )
            answer["probabilities"] = [dig(level, "probability") for level in levels]
        else:
            answer["choice"] = dig(wire, "choice")
            answer["probabilities"] = {
                str(dig(entry, "value")): dig(entry, "probability")
                for entry in items(wire, "probabilities")
            }
        answers[name] = answer
    return answers


def _options(values: list[Any]) -> list[str]:
    """Return an option name for each value. The text "true" and the boolean get two names."""
    texts = {value for value in values if isinstance(value, str)}
    spelt = {
        truth: f"{text} (boolean)" if text in texts else text
        for truth, text in ((True, "true"), (False, "false"))
    }
    return [value if isinstance(value, str) else spelt[value] for value in values]
