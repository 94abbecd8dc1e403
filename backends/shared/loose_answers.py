"""Reading answers in the many forms that servers and users' functions give them."""

from collections.abc import Mapping

from bench.core.answers import ROUNDING, Answer, checked_answers, finite, from_option
from bench.core.errors import CaseError, InvalidOutputError
from bench.core.json_fields import count, dig
from bench.core.questions import Noul, Question, Request, Score
from bench.core.validation import quoted
from bench.schema import Schema

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def read_answers(request: Request, answers: object) -> dict[str, Answer]:
    """Read and check answers by id, which are full System One answers or plain values."""
    by_id = _by_id(answers)
    read = {
        name: _answer(question, by_id.get(name)) for name, question in request.questions.items()
    }
    return checked_answers(request, read)


def read_own_answers(request: Request, answers: object, schema: Schema | None) -> dict[str, Answer]:
    """Read a user's answers, which may also be in the `schema`'s shape or name a level's number."""
    by_id, read = _by_id(answers), {}
    for name, question in request.questions.items():
        field, given = schema and schema.field_for(name, question), by_id.get(name)
        if field and not isinstance(given, Mapping):
            read[name] = from_option(question, field.option_in(by_id))
            continue
        alone = request.model_copy(update={"questions": {name: question}})
        try:
            read |= read_answers(alone, {name: _level_text(question, given)})
        except CaseError as error:
            detail = "" if given is None else f"; it is {quoted(given)}"
            raise type(error)(f"{error}{detail}") from None
    return checked_answers(request, read)


def _by_id(answers: object) -> Mapping[str, object]:
    if not isinstance(answers, Mapping):
        raise CaseError(
            f"invalid reply: it is a {type(answers).__name__}, and holds no answers by question id"
        )
    return answers


def _level_text(question: Question, given: object) -> object:
    """Turn a number into its level's text. On the levels "1" to "5", 4 means "4"."""
    if not isinstance(question, Score) or (number := finite(given)) is None:
        return given
    is_numbered = all(str(level).removeprefix("-").isdecimal() for level in question.criteria)
    if not is_numbered or tuple(question.criteria) == question.options:
        return given
    if f"{number:g}" not in question.criteria:
        raise InvalidOutputError(f"invalid output: its levels are {quoted(question.criteria)}")
    return f"{number:g}"


def read_usage(reply: object) -> tuple[int | None, int | None]:
    """Return a reply's input and output tokens, where they are known."""
    if dig(reply, "x_usage_unknown"):
        return None, None
    return count(reply, "usage", "input_tokens"), count(reply, "usage", "output_tokens")


def _answer(question: Question, given: object) -> dict[str, object]:
    if not isinstance(given, Mapping):
        return {"type": question.type, question.type: _value(question, given)}
    answer = {"type": given.get("type", question.type), "x_generated": given.get("x_generated")}
    if question.type in given:
        answer[question.type] = _value(question, given[question.type])
    if type(answer.get("noul")) is int and answer["noul"] in (0, 1):
        answer["noul"] = float(answer["noul"])  # JSON may write a probability as a whole number
    answer["probabilities"] = _by_option(question, given.get("probabilities"))
    mass = finite(given.get("x_option_mass", given.get("x_label_mass")))
    if mass is not None and 0 <= mass <= 1 + ROUNDING:
        answer["x_option_mass"] = mass
    if given.get("x_novel") is True:
        answer["x_novel"] = True
    if thresholds := given.get("x_thresholds"):
        answer["x_thresholds"] = thresholds
    return answer


def _value(question: Question, value: object) -> object:
    if isinstance(question, Noul) and isinstance(value, str):
        return _TRUTHS.get(value.lower(), value)
    if isinstance(question, Score):
        if isinstance(value, str) and value in question.criteria:
            return question.criteria.index(value)
        return str(value) if isinstance(value, bool) else value  # true is no level
    return value


def _by_option(question: Question, probabilities: object) -> object:
    """Key probabilities by option. A score's may come as a list, or by the levels' text."""
    if isinstance(probabilities, list) and (isinstance(question, Score) or not probabilities):
        probabilities = dict(enumerate(probabilities))
    if not isinstance(probabilities, Mapping):
        return probabilities
    by_key = {str(key): value for key, value in probabilities.items()}
    if isinstance(question, Score) and by_key.keys() != set(question.options):
        levels = [str(level) for level in question.criteria]
        if sorted(levels) == sorted(by_key):
            return dict(zip(question.options, map(by_key.get, levels), strict=True))
    return by_key
