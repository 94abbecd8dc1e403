import pytest
from task_files import QUESTIONS, parts

REQUEST = {"state": "s", "questions": QUESTIONS}
STARS = {"type": "score", "criteria": ["1", "2", "3"]}


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"id": "a", **REQUEST, "domain": "support"}, {}),
        ({"case_id": "a", "request": REQUEST, "gold": {"refund": 2}}, {"refund": True}),
        (
            {"id": "a", "request": REQUEST, "label": {"refund": False, "anger": "2"}},
            {"refund": False, "anger": 2},
        ),
        (
            {"id": "a", "request": {"state": "s", "questions": {"q": STARS}}, "label": "1"},
            {"q": 1},
        ),
        (
            {"id": "a", "state": "s", "question": {"type": "noul"}, "expected": "no"},
            {"question": False},
        ),
        ({"id": "a", "state": "s", "question": STARS, "expected": 2}, {"question": 2}),
        ({"id": "a", "state": "s", "question": STARS, "labels": ["0"], "expected": None}, {}),
        (
            {
                "id": "a",
                "state": "s",
                "question": {"type": "choice"},
                "labels": ["x"],
                "expected": "x",
            },
            {"question": "x"},
        ),
    ],
)
def test_other_tools_rows_are_read_unchanged(files, row, gold):
    assert parts(files.load("t.jsonl", [row], None)) == [("a", "s", gold)]


def sys1bench_row(**choice):
    options = [{"key": "a", "description": "first"}, {"key": "b", "description": ""}]
    levels = [{"level": 1, "description": "low"}, {"level": 5, "description": "high"}]
    questions = {
        "pick": {"type": "choice", "criteria": options, "abstain_key": "none", **choice},
        "sure": {"type": "noul", "criteria": None, "ground_truth": False, "framing_id": "f0"},
        "size": {"type": "score", "criteria": levels, "ground_truth": 1},
    }
    return {"task_id": "t", "state": "s", "questions": questions}


def test_sys1bench_gold_is_taken_out_of_the_questions(files):
    rows = [
        sys1bench_row(ground_truth="b"),
        sys1bench_row(ground_truth="none"),
        sys1bench_row(ground_truth="none", allow_abstain=True),
    ]
    task = files.load("t.jsonl", rows, None)
    rest = {"sure": False, "size": 0}
    assert parts(task) == [
        ("t", "s", {"pick": "b", **rest}),
        ("t#2", "s", rest),
        ("t#3", "s", {"pick": "none", **rest}),
    ]
    assert task.cases[0].request.to_wire()["questions"] == {
        "pick": {"type": "choice", "criteria": {"a": "first", "b": None}},
        "sure": {"type": "noul"},
        "size": {"type": "score", "criteria": ["low", "high"]},
    }
    assert task.cases[2].request.questions["pick"].options == ("a", "b", "none")
    assert "Gold that abstains is unlabelled unless abstaining is an option." in task.notes


def test_gold_inside_a_question_of_our_own_format_is_refused(files):
    row = {"state": "s", "questions": {"q": {"type": "noul", "ground_truth": True}}}
    assert "q.ground_truth: the type 'noul' has no such field" in files.refusal(
        "t.jsonl", [row], None
    )
