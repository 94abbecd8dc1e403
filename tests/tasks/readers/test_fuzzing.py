"""A sound file gives its own cases, and any other gives sound cases or our own error."""

import contextlib
import copy
import csv
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from task_files import QUESTIONS, QUESTIONS_YAML, TaskFiles, parts, workbook

from bench.core.errors import BenchError
from bench.core.questions import Regex, gold_option
from bench.core.requests import parse_request
from bench.tasks import case_hash, draft_questions, load_task, warm_up_requests

REQUEST = {
    "state": {"a": ["b", 1]},
    "questions": {**QUESTIONS, "r": {"type": "regex", "pattern": ".+"}},
}
ROWS = [
    {"id": "a", **REQUEST, "gold": {"queue": "billing", "refund": True, "anger": 1, "r": "x"}},
    {"case_id": "a", "request": REQUEST, "label": {"anger": "1"}},
    {"state": "s", "question": {"type": "choice"}, "labels": ["x"], "expected": "x"},
    {"text": "some words here", "queue": "billing", "anger": 2},
    {
        "task_id": "t",
        "state": "s",
        "questions": {
            "c": {"type": "choice", "criteria": [{"key": "a"}], "ground_truth": "a"},
            "s": {"type": "score", "criteria": [{"level": 1}, {"level": 2}], "ground_truth": 2},
        },
    },
]
TABLE = [["id", "text", "queue", "refund", "anger"], [1, "Pay, me", "billing", True, 1], [2, "Hi"]]
SAMPLES = {
    "t.csv": b'Title\nid,text,queue,refund,anger\n1,"Pay, me",billing,yes,1\n2,Hi,,no,calm\n',
    "t.jsonl": "\n".join(map(json.dumps, ROWS[2:4])).encode(),
    "t.json": json.dumps(ROWS[2:4], indent=1).encode(),
}
WORDS = st.sampled_from(["", " ", "\ud800", "choice", "score", "state", "gold", "type", "1", "["])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
SYNTAX = st.sampled_from([*'",;\t\n\r\0[]{}:&*!|#<>-\\', "\\ud800", "<<: ", "? ", "9e99", "\ufeff"])
SPLICES = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=2) | SYNTAX.map(str.encode)),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return TaskFiles(tmp_path_factory.mktemp("fuzz"))


@pytest.fixture(scope="module")
def xlsx():
    saved = io.BytesIO()
    workbook({"One": TABLE}).save(saved)
    return saved.getvalue()


def spliced(content, splices):
    for where, length, new in splices:
        start = int(where * len(content))
        content = content[:start] + new + content[start + length :]
    return content


def slots(value):
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from slots(value[step])


def check(source):
    with contextlib.suppress(BenchError):
        draft_questions(source)[0].encode()
    with contextlib.suppress(BenchError):
        task = load_task(source)
        assert len({case.id for case in task.cases}) == len(task.cases) > 0
        assert task.hash and warm_up_requests(task, 2)
        for case in task.cases:
            assert case_hash(case) and case.model_dump_json()
            for name, gold in case.gold.items():
                question = case.request.questions[name]
                assert isinstance(question, Regex) or gold_option(gold) in question.options


@pytest.mark.engines
@pytest.mark.parametrize("sample", ROWS)
@given(data=st.data())
def test_rows_with_any_value_in_any_place(files, sample, data):
    row = json.loads(json.dumps(sample))
    for holder, step in data.draw(st.lists(st.sampled_from([*slots(row)]), min_size=1, max_size=2)):
        holder[step] = copy.deepcopy(data.draw(VALUES))
    with contextlib.suppress(BenchError):
        parse_request(row).model_dump_json()
    check(files.source("t.jsonl", [row]))


@pytest.mark.parametrize("name", SAMPLES)
@given(splices=SPLICES)
def test_damaged_text(files, name, splices):
    check(files.source(name, spliced(SAMPLES[name], splices)))


@given(splices=SPLICES)
def test_damaged_questions(files, splices):
    check(
        files.source("t.csv", SAMPLES["t.csv"], spliced(QUESTIONS_YAML.encode(), splices) or None)
    )


@given(
    splices=SPLICES,
    part=st.sampled_from([None, "xl/workbook.xml", "xl/styles.xml", "xl/worksheets/sheet1.xml"]),
)
def test_damaged_workbooks(files, xlsx, splices, part):
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(xlsx)) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, spliced(old.read(name), splices if name == part else []))
    check(files.source("t.xlsx", changed.getvalue() if part else spliced(xlsx, splices)))


TEXTS = st.text(st.sampled_from([*"ab é退,;\t|\"'\n{["]), max_size=12).map(lambda text: f"x{text}x")
GOLDS = st.fixed_dictionaries(
    {},
    optional={
        "queue": st.sampled_from(["billing", "technical"]),
        "refund": st.booleans(),
        "anger": st.integers(0, 2),
    },
)


def as_table(cases):
    golds = ("queue", "refund", "anger")
    rows = [[name, text, *(gold.get(it) for it in golds)] for name, text, gold in cases]
    return [["id", "text", *golds], *rows]


def as_csv(cases, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows(as_table(cases))
    return out.getvalue()


def as_objects(cases):
    return [{"id": name, "state": text, "gold": gold} for name, text, gold in cases]


WRITERS = {
    "t.csv": lambda cases: as_csv(cases, ","),
    "semicolons.csv": lambda cases: as_csv(cases, ";").encode("utf-8-sig"),
    "t.tsv": lambda cases: as_csv(cases, "\t").encode("utf-16"),
    "t.xlsx": lambda cases: {"One": as_table(cases)},
    "t.jsonl": as_objects,
    "t.json": lambda cases: json.dumps(as_objects(cases), indent=2, ensure_ascii=False),
}


@pytest.mark.parametrize("name", WRITERS)
@given(rows=st.lists(st.tuples(TEXTS, GOLDS), min_size=1, max_size=4))
def test_a_sound_file_gives_exactly_its_cases(files, name, rows):
    cases = [(f"c{number}", *row) for number, row in enumerate(rows)]
    assert parts(files.load(name, WRITERS[name](cases))) == cases
