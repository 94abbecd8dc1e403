import pytest

from bench.core.requests import parse_request
from bench.core.validation import InvalidInputError


def choice(count):
    return {"type": "choice", "criteria": dict.fromkeys(map(str, range(count)))}


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"type": "choise"}, "type: 'choise' is not a question type. Did you mean 'choice'?"),
        ({"type": "choice"}, "criteria: missing. Give an object that maps each option's name"),
        ({"type": "choice", "criteria": ["a"]}, "criteria: must be an object"),
        ({"type": "choice", "criteria": {"a": 1}}, "criteria.a: must be text, an object or a list"),
        (choice(0), "criteria: has too few options: the minimum is 1"),
        (choice(256), "criteria: has 256 options, and the limit is 255"),
        ({"type": "score", "criteria": ["a"] * 11}, "criteria: has 11 levels, and the limit is 10"),
        (
            {"type": "noul", "criteria": {"yes": "a"}},
            'criteria: must be an object with the keys "true"',
        ),
        (
            {"type": "noul", "instruction": "a"},
            "instruction: the type 'noul' has no such field. Did you mean",
        ),
        ({"type": "regex", "pattern": "("}, "pattern: not a regular expression"),
        ({"type": "regex", "pattern": "a" * 2001}, "pattern: has 2,001 characters, and the limit"),
        ({"type": "regex", "pattern": "a", "max_tokens": 0}, "max_tokens: must be greater than"),
    ],
)
def test_a_bad_question_gets_one_plain_fault(question, message):
    with pytest.raises(InvalidInputError) as refused:
        parse_request({"state": "s", "questions": {"q": question}})
    [problem] = refused.value.errors
    assert str(problem).startswith(f"questions.q.{message}")


def test_every_fault_has_its_location():
    with pytest.raises(InvalidInputError) as refused:
        parse_request({"questions": {"a": 1, "b": {}}})
    locations = [problem.location for problem in refused.value.errors]
    assert locations == [("state",), ("questions", "a"), ("questions", "b", "type")]


def test_the_most_that_is_allowed_passes_and_one_more_does_not():
    questions = {str(number): {"type": "noul"} for number in range(999)} | {"q": choice(255)}
    request = parse_request({"model": "any", "state": "", "questions": questions})
    assert len(request.questions) == 1000
    with pytest.raises(InvalidInputError, match="there are 1,001, and the limit is 1,000"):
        parse_request({"state": "", "questions": {**questions, "more": {"type": "noul"}}})
