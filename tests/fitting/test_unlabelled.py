"""From messages without labels to heads: the pool, `bench label` and `bench ask --task`."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_encoders import MINILM
from tracked_runs import invoke

import bench
from bench.core.errors import BenchError
from bench.fitting import labels
from bench.fitting.candidate import Candidate
from bench.fitting.choosing import choose
from bench.fitting.features import unit
from bench.fitting.heads import Dataset, Target, held_out_scores
from bench.fitting.pool import Pool
from bench.settings.model import Settings, TaskSettings
from bench.tasks import load_task
from bench.tasks.readers.labelling import Sheets
from bench.workflows.answers_file import write_answers
from bench.workflows.label import write_label_sheet
from bench.workflows.label_sheet import labels_for_task

TICKETS = load_task(TaskSettings(task="tickets-train"))
GOLD = {case.request.state: case.gold_options for case in TICKETS.cases}
TAUGHT = labels.gather(TICKETS, TaskSettings(), None, 0, Sheets())
QUESTIONS = Path(bench.__file__).parents[1] / "datasets/tickets/questions.yaml"
TASK = {"task": "messages.csv", "questions": QUESTIONS}
FLAGS = ["--task", "messages.csv", "--questions", str(QUESTIONS)]


@pytest.fixture(autouse=True)
def messages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("messages.csv", [{"text": state} for state in GOLD])


def read(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows, encoding="utf-8", delimiter=","):
    with Path(path).open("w", encoding=encoding, errors="replace", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        table.writeheader()
        table.writerows(rows)


def labelled(path, count, *flags, **saving):
    """Write a sheet, fill it in, and save it sorted as a spreadsheet might."""
    invoke("label", *FLAGS, "--count", str(count), "--output", path, *flags)
    rows = sorted(read(path), key=lambda row: row["state"])
    for row in rows:
        gold = GOLD[row["state"]]
        anger = TICKETS.questions["anger"].criteria[int(gold["anger"])]
        row |= gold | {"refund": gold["refund"].upper(), "anger": anger}
    write(path, rows, **saving)
    return {row["state"] for row in rows}


def clusters(shares, strangers=0):
    """Options' texts that lie off their clusters, a pool, and the labels of its first states."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(len(shares), 32))
    truth = random.choice(len(shares), 600, p=shares)
    states = [centres[truth] + random.normal(size=(600, 32)), random.normal(size=(strangers, 32))]
    options = centres + 1.5 * random.normal(size=centres.shape)
    return unit(options).astype(np.float32), unit(np.vstack(states)).astype(np.float32), truth


@pytest.mark.parametrize("strangers", [0, 600])
@pytest.mark.parametrize("shares", [[0.2] * 5, [0.8, 0.1, 0.05, 0.05, 0]])
def test_the_pool_helps_with_unequal_options_and_states_that_fit_none(shares, strangers):
    options, states, truth = clusters(shares, strangers)
    alone = ((states[:600] @ options.T).argmax(1) == truth).mean()
    assert (Pool(states).head(options)(states[:600]).argmax(1) == truth).mean() > alone + 0.03


def test_a_pool_of_nearly_one_option_changes_no_answer_without_labels():
    options, states, _ = clusters([0.97, 0.03, 0, 0])
    options[0] = unit(states.mean(0, keepdims=True))[0]
    picks = Pool(states).head(options)(states).argmax(1)
    assert (picks == (states @ options.T).argmax(1)).all()


@pytest.mark.parametrize(("is_related", "used"), [(True, ["q"]), (False, [])])
def test_the_pool_is_used_only_where_cross_validation_shows_a_gain(is_related, used):
    options, states, truth = clusters([0.1] * 10)
    count, pool, truth = 40, states[40:], truth[:40]
    if not is_related:  # states that lie between the options, and drag their centres together
        pool = unit(options[np.arange(500) % 10] - states[:500] / 2 + options[np.arange(500) % 5])
    targets = {"q": Target(truth, len(options))}
    data = Dataset(states[:count], targets, np.arange(count) % 5, {"q": options})
    scores = held_out_scores(data, [("q", "logistic")])
    known = replace(TAUGHT, questions={"q": None}, targets=targets, groups=np.arange(count))
    found = Candidate("embed", None, known, data, scores).with_pool(Pool(pool))
    assert found.pooled == used


def test_with_no_labels_it_fits_what_embed_can_answer_and_claims_nothing():
    found = bench.fit(**TASK)
    assert (found.figures["heads"], found.figures["overall"]) == (["queue"], None)
    assert "These questions need labels, and have no head yet: 'refund', 'anger'." in str(found)
    assert "%" not in str(found)
    assert bench.run([found.backend], task="tickets").arms["fitted"].accuracy > 0.75
    for flags, cause in [({"features": "tfidf"}, "tfidf needs"), ({"hold_out": 0.2}, "no test")]:
        with pytest.raises(BenchError, match=cause):
            bench.fit(**TASK, **flags)


def test_the_pool_holds_no_labelled_or_held_out_case_and_no_copy():
    cases = [
        {
            "state": state,
            "group": str(row // 2),
            "gold": {"queue": gold["queue"]} if row % 2 else {},
        }
        for row, (state, gold) in enumerate(GOLD.items())
    ]
    cases += [{"state": case["state"].upper(), "group": case["group"]} for case in cases]
    task = load_task(TaskSettings(group_column="group"), cases=cases, questions=TICKETS.questions)
    found = labels.gather(task, TaskSettings(), None, 0.25, Sheets())
    kept = {case.group for case in found.cases}
    expected = [case for case in cases[:240] if case["group"] in kept and not case["gold"]]
    assert sorted(map(str.upper, found.pool)) == sorted(one["state"].upper() for one in expected)
    assert len(found.pool) == 90


@pytest.mark.engines
@pytest.mark.parametrize(
    "saving",
    [{"encoding": "cp1252", "delimiter": ";"}, {"encoding": "utf-16", "delimiter": "\t"}],
)
def test_accuracy_is_estimated_only_from_the_cases_drawn_at_random(saving):
    first = labelled("first.csv", 40, **saving)
    bench.fit(**TASK, labels="first.csv", features="tfidf")
    second = labelled("second.csv", 30, "--fitted", "fitted", **saving)
    assert (len(second), first & second) == (30, set())
    both = bench.fit(**TASK, labels=["first.csv", "second.csv"], features="tfidf")
    assert (both.figures["cases"], both.figures["overall"]["labels"]) == (70, 3 * 40)
    assert "On the 40 cases drawn at random" in str(both)
    for source in (TASK | {"labels": "second.csv"}, TASK | {"task": "second.csv"}):
        assert "accuracy is not known" in str(bench.fit(**source, features="tfidf"))


@pytest.mark.parametrize("name", ["saved.parquet", "saved.json", "saved.jsonl"])
def test_a_sheet_is_read_back_as_pandas_saves_it(name):
    write_label_sheet(Settings.of(**TASK), Path("sheet.csv"), 5, None)
    sheet = pd.read_csv("sheet.csv").assign(queue=[["sales"]] * 5, refund=True)
    if name.endswith("parquet"):
        sheet.to_parquet(name)
    else:
        sheet.to_json(name, **{"orient": "records", "lines": True} if name[-1] == "l" else {})
    found = labels_for_task([name], load_task(TaskSettings(**TASK)))
    assert found == Sheets(
        {case: {"queue": "sales", "refund": "true"} for case in found.options}, set()
    )
    assert len(found.options) == 5


def test_labels_outlive_a_reworded_question():
    labelled("sheet.csv", 20)
    Path("new.yaml").write_text(QUESTIONS.read_text().replace("deliveries", "couriers"))
    found = bench.fit("messages.csv", questions="new.yaml", labels="sheet.csv", features="tfidf")
    assert found.figures["overall"]["labels"] == 60


def test_a_sheet_leaves_out_copies_and_labelled_cases_and_overwrites_no_labels():
    blank, done = dict.fromkeys(TICKETS.questions, ""), {"refund": "no", "anger": "calm"}
    rows = [{"text": text} | blank for text in ("=1+1 is late", "Order 12", "order 34!", "Done")]
    write("messages.csv", [*rows, {"text": "DONE", "queue": "sales"} | done])
    settings = Settings.of(**TASK)
    for _ in range(2):  # an empty sheet may be written again
        assert write_label_sheet(settings, Path("sheet.csv"), 9, None) == 2
    assert not load_task(TaskSettings(task="sheet.csv", questions=QUESTIONS)).disputes_only
    sheet = read("sheet.csv")
    assert {row["state"] for row in sheet} == {"'=1+1 is late", "Order 12"}
    write("sheet.csv", [row | {"refund": "yes"} for row in sheet])
    for name in ("sheet.csv", "messages.csv"):
        with pytest.raises(BenchError, match="would be lost"):
            write_label_sheet(settings, Path(name), 9, None)


def test_the_chosen_cases_are_unsure_and_varied():
    def view(place, logit):
        return [np.array([logit, 0])], np.array([[place, 0.0]]), False

    views = [view(row / 100, 0.1) for row in range(20)] + [view(5, 0.5), view(9, 9)]
    assert sorted(place // 20 for place in choose(views, 2, 0)) == [0, 1]
    assert 21 not in choose(views, 2, 0)


@pytest.mark.engines
def test_answers_are_written_for_every_case_and_stay_text():
    arm = bench.fit("tickets-train", encoder=MINILM).backend
    learned = next(iter(GOLD))
    write("new.csv", [{"text": text} for text in (learned, "=cmd|' /C calc'!A0", "เบรกไม่ทำงาน")])
    for name in ("answers.csv", "answers.csv", "answers.jsonl", "answers.jsonl"):
        invoke("ask", "--task", "new.csv", "--backend", arm, "--output", name)
    first, formula, thai = read("answers.csv")
    assert (first["queue"], first["refund"]) == (GOLD[learned]["queue"], GOLD[learned]["refund"])
    assert (formula["state"][:2], first["novel"], thai["novel"]) == ("'=", "false", "true")
    line = json.loads(Path("answers.jsonl").read_text("utf-8").splitlines()[0])
    assert line["answers"]["anger"] == first["anger"] == "annoyed"
    assert line["confidence"]["queue"] == pytest.approx(float(first["queue: confidence"]), abs=1e-4)
    for task, output in [("new.csv", "messages.csv"), ("answers.csv", "answers.csv")]:
        with pytest.raises(BenchError, match="would be lost"):
            write_answers(Settings.of(task=task, backend=[arm]), Path(output))


def test_a_failed_case_keeps_its_row():
    Path("router.py").write_text(
        "def route(request):\n"
        "    assert '?' not in request['state']\n"
        "    return {'queue': 'sales', 'refund': False, 'anger': 0}\n"
    )
    settings = Settings.of(**TASK, backend=["python,target=router.py:route"])
    tally, rows = write_answers(settings, Path("answers.csv")), read("answers.csv")
    assert [bool(row["error"]) for row in rows] == ["?" in state for state in GOLD]
    assert tally.failed.total() == sum(not row["queue"] for row in rows) > 0
    assert {row["queue: confidence"] for row in rows} == {""}
