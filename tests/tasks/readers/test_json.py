import json

import pytest
from task_files import QUESTIONS, parts

from bench.core import limits
from bench.tasks.readers import json_values, opening, text

GOLD = {"queue": "billing", "refund": True, "anger": 1}
FIRST = {"id": "t1", "state": " Pay\u2028me ", "questions": QUESTIONS, "gold": GOLD}
SECOND = {"state": {"b": [1], "a": None}, "questions": QUESTIONS}
EXPECTED = [("t1", " Pay\u2028me ", GOLD), ("2", {"b": [1], "a": None}, {})]
LINES = [json.dumps(row, ensure_ascii=False) for row in (FIRST, SECOND)]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n\r\n  \r\n".join(LINES) + "\r\n",
        "\ufeff" + "\n\ufeff".join(LINES),
        "\n".join(LINES).encode("utf-16"),
        json.dumps([FIRST, SECOND]),
        json.dumps([FIRST, SECOND], indent=2),
        json.dumps(FIRST, indent=2) + "\n" + json.dumps(SECOND, indent=2),
    ],
    ids=["lines", "blank lines", "joined files", "utf-16", "array", "indented", "from jq"],
)
def test_every_layout_gives_the_same_cases(files, content):
    task = files.load("t.json", content, None)
    assert (parts(task), task.name) == (EXPECTED, "t.json")
    assert [note.split(".")[0] for note in task.notes] == ["Read as utf-16"] * isinstance(
        content, bytes
    )


def test_a_single_request_is_one_case(files):
    task = files.load("t.json", json.dumps({"model": "m", **SECOND}, indent=1), None)
    assert task.cases[0].request.to_wire() == SECOND


def test_an_array_is_read_through_a_window_smaller_than_itself(files, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_LINE_CHARS", 40)
    states = [{"state": "x" * (number % 20)} for number in range(200)]
    task = files.load("t.json", json.dumps(states, indent=1))
    assert [{"state": case.request.state} for case in task.cases] == states
    for size in (30, 500):
        refusal = files.refusal("t.json", json.dumps([{"state": "x" * size}]))
        assert refusal.startswith("t.json, item 1 (line 1): longer than the limit")


def test_rows_with_only_a_state_take_the_questions_file(files):
    task = files.load("t.jsonl", ["bare", {"state": "b", "Queue": "Billing"}, FIRST])
    assert parts(task) == [("1", "bare", {}), ("2", "b", {"queue": "billing"}), EXPECTED[0]]
    assert task.cases[0].request.questions["queue"].instructions == "Which team?"
    assert task.notes == (
        "Gold: queue from 'Queue'.",
        "--questions is not used for the rows that have their own (1).",
    )


def test_keys_serve_as_columns(files):
    content = [{"body": "a", "lang": "en"}] * 60 + [{"body": "b", "team": "billing", "refund": 0}]
    task = files.load("t.jsonl", content, gold=["queue=Team"])
    assert parts(task)[-1] == ("61", "b", {"queue": "billing", "refund": False})
    assert (task.notes[0], task.notes[-1]) == ("State: 'body'.", "Not used: 'lang'.")
    assert "has the key 'tema'" in files.refusal("t.jsonl", content, gold=["queue=tema"])


def test_misspelt_gold_does_not_go_unnoticed(files):
    assert files.load("t.jsonl", [{**SECOND, "golds": GOLD}], None).notes == ("Not used: 'golds'.",)


def test_each_bad_line_is_named_with_its_field(files):
    lines = [
        '{"state": "a", ',
        LINES[0],
        LINES[0],
        LINES[1].replace('"technical"', '"billing"'),
        json.dumps({**SECOND, "gold": {"qeue": "billing", "queue": "biling"}}),
        json.dumps({"state": 5}),
        "[]",
        LINES[1] + LINES[1],
    ]
    assert files.refusal("t.jsonl", "\n".join(lines), None).split("\n  t.jsonl, ") == [
        "t.jsonl has 9 errors:",
        "line 1, column 16: not valid JSON: expecting property name enclosed in double quotes",
        "line 3: id: 't1' is repeated from line 2. Give each case its own id",
        "line 4: questions.queue.criteria: the key 'billing' is repeated. Rename or remove one",
        "line 5: gold.qeue: there is no such question. Did you mean 'queue'?",
        "line 5: gold.queue: 'biling' is not an option. Did you mean 'billing'? "
        "Leave it empty if it has no label.",
        "line 6: state: must be text, an object or a list. Put it in quotes",
        "line 6: questions: missing. Add them, or pass --questions FILE",
        "line 7: a case must be an object with `state` and `questions`",
        f"line 8, column {len(LINES[1]) + 1}: not valid JSON Lines: "
        "give each case a line of its own",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"state": "secret \\ud83d"}', "line 1: state: holds half of a surrogate pair (U+D83D)"),
        ('{"state": "a", "id": "\\udc00"}', "id: holds half of a surrogate pair"),
        ('{"state": {"secret": NaN}}', "line 1: state: holds NaN or infinity"),
        ('{"state": [1e999]}', "line 1: state: holds NaN or infinity"),
        ('{"state": [' + "9" * 5000 + "]}", "a number with too many digits"),
        ('{"state": ' + "[" * 33 + "]" * 33 + "}", "deeper than the limit of 32 levels"),
        ('{"state": ' + "[" * 10**5 + "]" * 10**5 + "}", "deeper than the limit of 32 levels"),
        ('[\n{"state": "secret"},\n{"state": 1}]', "item 2 (line 3): state: must be text"),
        ('[\n{"state": "secret"},\n', "the array has no `]`"),
        ("// mine\n[]", "starts with a comment"),
        ("[]", "t.json has no cases"),
    ],
    ids=range(11),
)
def test_what_json_cannot_carry_is_refused_without_quoting_the_state(files, content, message):
    refusal = files.refusal("t.json", content)
    assert message in refusal
    assert "secret" not in refusal


def test_size_limits(files, monkeypatch):
    for module in (limits, json_values):
        monkeypatch.setattr(module, "MAX_CASES", 2)
    monkeypatch.setattr(text, "MAX_LINE_CHARS", 100)
    three = [{"state": "a"}] * 3
    assert len(files.load("t.jsonl", three[:2]).cases) == 2
    assert "limit of 2 cases" in files.refusal("t.jsonl", three)
    assert "limit of 2 cases" in files.refusal("t.json", json.dumps(three))
    assert "line 2: longer than the limit" in files.refusal("t.jsonl", ["a", "b" * 99])
    monkeypatch.setattr(opening, "MAX_FILE_BYTES", 400)
    assert "t.jsonl is over the limit" in files.refusal("t.jsonl", "\n" * 401)


def test_arrays_on_lines_of_their_own_are_a_tables_rows(files):
    task = files.load("t.jsonl", [["text", "refund"], ["Pay me", "yes"], ["Hello", "no"]])
    assert parts(task) == [("1", "Pay me", {"refund": True}), ("2", "Hello", {"refund": False})]


def test_the_cases_may_lie_a_few_levels_down(files):
    document = {"data": {"page": {"rows": [{"text": "Pay me"}, {"text": "Hello"}]}}}
    assert parts(files.load("t.json", json.dumps(document))) == [
        ("1", "Pay me", {}),
        ("2", "Hello", {}),
    ]
