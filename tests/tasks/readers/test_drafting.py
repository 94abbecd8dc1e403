import pytest

from bench.core.errors import BenchError
from bench.tasks import draft_questions

TABLE = """\
id,text,Team,refund,stars,code,price
1,Pay me back now,billing,Yes,2,007,1.5
2,It broke once again,"a: #b",no,4,null,2.5
3,Where is my parcel,Billing,,2,007,3.5
4,Hello to you all,billing,no,3,"x
y",4.5
"""


def test_a_draft_reads_back_with_the_right_gold(files):
    flags = {"gold": ["queue=team"]}
    draft, notes = draft_questions(files.source("t.csv", TABLE, None, **flags))
    task = files.load("t.csv", TABLE, draft, **flags)
    questions = task.cases[0].request.questions
    assert {name: question.type for name, question in questions.items()} == {
        "queue": "choice",
        "refund": "noul",
        "stars": "score",
        "code": "choice",
    }
    assert questions["queue"].options == ("a: #b", "billing")
    assert questions["code"].options == ("007", "null", "x\ny")
    assert task.cases[1].gold == {"queue": "a: #b", "refund": False, "stars": 2, "code": "null"}
    assert notes == ["State: 'text'.", "These columns don't look like labels: 'price'."]


def test_json_rows_can_be_drafted_from(files):
    rows = [{"state": "Pay me back now", "gold": {"refund": True}}, {"state": "Hi", "lang": "en"}]
    draft, _ = draft_questions(files.source("t.jsonl", rows, None))
    assert [case.gold for case in files.load("t.jsonl", rows, draft).cases] == [
        {"refund": True},
        {"lang": "en"},
    ]


def test_a_file_without_labels_has_nothing_to_draft(files):
    with pytest.raises(BenchError, match="no column looks like labels"):
        draft_questions(files.source("t.csv", "text\nHello\n", None))
