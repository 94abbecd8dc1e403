import json

import pytest

from bench.arms.contract import Arm
from bench.core.errors import CaseError
from bench.core.questions import Choice, Noul, Regex, Request, Score
from bench.prompt import Wording
from bench.prompt.record import Record

REQUEST = Request(
    state="I was charged twice.",
    questions={
        "queue": Choice(instructions="Which team?", criteria={"退款": None, "tech": "bugs"}),
        "refund": Noul(instructions="Is money owed?"),
        "anger": Score(instructions="How angry?", criteria=["calm", "furious"]),
        "count": Regex(instructions="How often?", pattern=r"\d|many", max_tokens=4),
    },
)
RECORD = {"queue": "退款", "refund": False, "anger": 1, "count": "many"}
FIELDS = """Answer with one JSON object that has these keys.

"queue": Which team?
- "退款"
- "tech": bugs

"refund": Is money owed? (true or false)

"anger": How angry?
- 0: calm
- 1: furious

"count": How often?
A string that matches this pattern: \\d|many"""


def test_the_message_follows_the_order():
    def message(**settings):
        arm = Arm(backend="guidance", method="json", label="", **settings)
        return Wording(arm).write_record(REQUEST).user

    assert message() == f"{REQUEST.state}\n\n{FIELDS}"
    assert message(order="options-first") == f"{FIELDS}\n\n{REQUEST.state}"


def test_the_schema_admits_only_answers():
    assert Record(REQUEST.questions).json_schema() == {
        "type": "object",
        "properties": {
            "queue": {"type": "string", "enum": ["退款", "tech"]},
            "refund": {"type": "boolean"},
            "anger": {"type": "integer", "enum": [0, 1]},
            "count": {"type": "string", "pattern": r"^(\d|many)$"},
        },
        "required": list(RECORD),
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("pattern", "anchored"), [("^a$", "^a$"), (r"a\$", r"^a\$$"), (r"a\\$", r"^a\\$")]
)
def test_a_pattern_is_anchored_once(pattern, anchored):
    request = Request(state="", questions={"q": Regex(pattern=pattern)})
    assert Record(request.questions).json_schema()["properties"]["q"]["pattern"] == anchored


def test_a_record_fits_even_at_a_token_a_byte():
    assert Record(REQUEST.questions).max_tokens() > len(
        json.dumps(RECORD, ensure_ascii=False).encode()
    )


def test_a_record_becomes_generated_answers():
    assert Record(REQUEST.questions).parse(json.dumps(RECORD, indent=2)) == {
        "queue": {"type": "choice", "choice": "退款"},
        "refund": {"type": "noul", "noul": 0},
        "anger": {"type": "score", "score": 1},
        "count": {"type": "regex", "regex": "many"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(RECORD)[:-1], "cut off"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a JSON object"),
        ("{}", "no valid answer for 'queue'"),
        (json.dumps(RECORD | {"queue": "sales"}), "for 'queue'"),
        (json.dumps(RECORD | {"refund": 1}), "for 'refund'"),
        (json.dumps(RECORD | {"anger": True}), "for 'anger'"),
        (json.dumps(RECORD | {"anger": 2}), "for 'anger'"),
        (json.dumps(RECORD | {"count": "12"}), "for 'count'"),
    ],
    ids=lambda text: text[-24:],
)
def test_anything_else_is_a_failure(text, message):
    with pytest.raises(CaseError, match=message):
        Record(REQUEST.questions).parse(text)
