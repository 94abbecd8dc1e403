"""Turn parsed JSON into questions and requests, with errors that a person can act on."""

import math
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from bench.core.limits import MAX_NESTING, MAX_QUESTIONS
from bench.core.questions import Choice, Content, Noul, Question, Regex, Request, Score
from bench.core.validation import (
    TOO_DEEP,
    FieldError,
    InvalidInputError,
    Location,
    invalid,
    quoted,
    suggestion,
)

_TYPES: dict[str, type[Question]] = {"choice": Choice, "noul": Noul, "score": Score, "regex": Regex}
_CONTENT = "text, an object or a list"
_CRITERIA = {
    "choice": "an object that maps each option's name to its description, or to null",
    "noul": 'an object with the keys "true" and "false", either or both',
    "score": "a list of levels, lowest first",
}


def parse_request(value: object) -> Request:
    """Parse a System One request. Keys other than `state` and `questions` are ignored."""
    if not isinstance(value, dict):
        raise invalid((), "a request must be an object with `state` and `questions`")
    errors: list[FieldError] = []
    try:
        state = parse_state(value.get("state"))
    except InvalidInputError as error:
        errors += error.errors
    try:
        questions = parse_questions(value.get("questions"))
    except InvalidInputError as error:
        errors += error.errors
    if errors:
        raise InvalidInputError(*errors)
    return Request(state=state, questions=questions)


def parse_state(value: object) -> Content:
    if value is None:
        raise invalid(("state",), "missing. Give the text that the questions are about")
    if not isinstance(value, str | dict | list):
        raise invalid(("state",), f"must be {_CONTENT}. Put it in quotes")
    check_json(value, ("state",))
    return value


def parse_questions(
    value: object, parse: Callable[[str, object], Question] | None = None
) -> dict[str, Question]:
    """Parse questions by id. A caller may give a caching `parse` in place of `parse_question`."""
    here = ("questions",)
    if value is None:
        raise invalid(here, "missing")
    if not isinstance(value, dict) or not value:
        raise invalid(here, "must be an object that maps ids to questions, with at least one")
    if len(value) > MAX_QUESTIONS:
        raise invalid(here, f"there are {len(value):,}, and the limit is {MAX_QUESTIONS:,} a case")
    questions = {}
    errors: list[FieldError] = []
    for name, question in value.items():
        try:
            questions[name] = (parse or parse_question)(name, question)
        except InvalidInputError as error:
            errors += error.errors
    if errors:
        raise InvalidInputError(*errors)
    return questions


def as_json(value: object, name: str) -> Any:
    """Convert a program's objects, such as questions and numpy's numbers, to plain JSON values."""

    def plain(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise invalid((name,), f"holds a {type(other).__name__}, which JSON can't carry")
        return other.tolist()

    try:
        return to_jsonable_python(value, fallback=plain, inf_nan_mode="null")
    except ValueError as error:
        raise invalid((name,), f"can't be made JSON: {error}") from None


def check_json(value: object, location: Location, depth: int = 0) -> None:
    """Refuse a value that could not be tokenised, sent or stored."""
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise invalid(
                location,
                f"holds half of a surrogate pair (U+{ord(value[error.start]):04X}), as when an "
                "emoji is cut in two. Remove it",
            ) from None
    elif isinstance(value, dict | list):
        if depth >= MAX_NESTING:
            raise invalid(location, TOO_DEEP)
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise invalid(location, "has a key that is not text")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_json(item, location, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise invalid(location, "holds NaN or infinity, which JSON can't carry. Use null or text")
    elif not isinstance(value, int | float | None):
        raise invalid(location, f"holds a {type(value).__name__}, which JSON can't carry")


def parse_question(name: object, value: object) -> Question:
    location = ("questions", str(name))
    check_json(name, location)
    if not isinstance(name, str):
        raise invalid(location, "a question's id must be text")
    if not isinstance(value, dict):
        raise invalid(location, "must be an object with `type`, `instructions` and `criteria`")
    check_json(value, location)
    kind = value.get("type")
    if not isinstance(kind, str) or kind not in _TYPES:
        problem = "missing" if kind is None else f"{quoted(kind)} is not a question type"
        raise invalid((*location, "type"), f"{problem}. {suggestion(str(kind or ''), _TYPES)}")
    try:
        return _TYPES[kind].model_validate(value)
    except ValidationError as error:
        # A value that fits no member of a union is reported once for each member.
        errors = dict.fromkeys(_explained(kind, detail, location) for detail in error.errors())
        raise InvalidInputError(*errors) from None


def _explained(kind: str, error: ErrorDetails, location: Location) -> FieldError:
    field, *inner = error["loc"]
    here = (*location, field)
    context: dict[str, Any] = error.get("ctx", {})
    unit = {"choice": "options", "score": "levels"}.get(kind, "characters")
    match error["type"]:
        case "extra_forbidden":
            fix = suggestion(str(field), _TYPES[kind].model_fields)
            return FieldError(here, f"the type {kind!r} has no such field. {fix}")
        case "missing":
            return FieldError(here, f"missing. Give {_CRITERIA.get(kind, 'a regular expression')}")
        case "too_long" | "string_too_long":
            size, limit = len(error["input"]), context["max_length"]
            return FieldError(here, f"has {size:,} {unit}, and the limit is {limit:,}")
        case "too_short" | "string_too_short":
            return FieldError(here, f"has too few {unit}: the minimum is {context['min_length']}")
        case "value_error":
            return FieldError(here, str(context["error"]))
    if field == "criteria" and (not inner or error["type"] == "literal_error"):
        return FieldError(here, f"must be {_CRITERIA[kind]}")
    if field in ("criteria", "instructions"):
        entry = inner[:1] if field == "criteria" else []
        return FieldError((*here, *entry), f"must be {_CONTENT}. Put a number in quotes")
    return FieldError(here, error["msg"].replace("Input should", "must"))
