"""First askings and all askings are both judged, and the worse verdict counts."""

import json

import pytest
from invented_runs import case, run, store
from tracked_runs import invoke

import bench
from bench.results.store import Results

RESULTS = "results/results.jsonl"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repeated(label, first_ms, later_ms, day=1, messages=60):
    rows = [
        case(messages * repeat + n, ms=ms, id=str(n), case_hash=str(n), repeat=repeat)
        for repeat, ms in enumerate([first_ms, *[later_ms] * 3])
        for n in range(messages)
    ]
    return run(label, rows, run=f"{label}{day}", group=f"g{day}", time=f"2026-03-0{day}T00:00:00Z")


def checked(*flags):
    return json.loads(invoke("check", "--json", *flags).stdout)["checks"][0]


@pytest.mark.parametrize("baseline", ["paired", "pinned", "history"])
@pytest.mark.parametrize(
    ("first_ms", "later_ms", "verdict", "askings"),
    [(100, 300, "regressed", "all"), (300, 1, "regressed", "first"), (100, 1, "pass", "first")],
)
def test_the_worse_reading_counts(baseline, first_ms, later_ms, verdict, askings):
    label, flags = "new", []
    if baseline == "paired":
        store(RESULTS, repeated("old", 100, 100, 5))
        flags = ["--baseline", "old"]
    else:
        path = "pinned/results.jsonl" if baseline == "pinned" else RESULTS
        store(path, *(repeated(label, 100, 100, day) for day in range(1, 5)))
        flags = ["--baseline", path] if baseline == "pinned" else []
    store(RESULTS, repeated(label, first_ms, later_ms, 5))
    found = checked(*flags)
    assert (found["verdict"], found["askings"]) == (verdict, askings)


def test_a_summary_that_guessed_is_made_again_from_its_cases():
    runs = [*(repeated("new", 100, 10, day) for day in range(1, 5)), repeated("new", 100, 40, 5)]
    results = store(RESULTS, *runs)
    results.append(row.model_copy(update={"askings": {}}) for row in results.summaries())
    assert checked()["verdict"] == "regressed"


def test_a_summary_and_a_budget_take_the_worse_reading():
    store(RESULTS, repeated("worn", 10, 90), repeated("cached", 90, 1, messages=12))
    worn, cached = Results(RESULTS).summaries()
    assert (worn.p50_ms, worn.p95_ms, cached.p50_ms, cached.p95_ms) == (90, 90, 90, None)
    for label in ("worn", "cached"):
        assert checked(label, "--max-latency", "p50=50ms")["verdict"] == "regressed"


def test_compare_gives_both_ratios_only_where_they_differ():
    store(RESULTS, repeated("old", 100, 100), repeated("new", 100, 300), repeated("same", 100, 100))
    worn = json.loads(invoke("compare", "old", "new", "--json").stdout)["pairs"][0]
    assert (worn["speedup"], worn["speedup_all_askings"]) == pytest.approx((1, 2.5))
    assert "On all askings, old is 2.5× as fast as new" in worn["summary"]
    assert "askings" not in invoke("compare", "old", "same").stdout


def test_a_group_is_not_one_asking():
    def threads(label, short_ms):
        rows = [case(n, ms=short_ms if n % 5 else 100, unit=str(n // 5)) for n in range(100)]
        return run(label, rows)

    store(RESULTS, threads("old", 10), threads("new", 20))
    found = checked("--baseline", "old")
    assert (found["verdict"], found["ratio"], found["askings"]) == ("regressed", 2, None)


def test_copies_are_asked_again_and_other_messages_of_a_group_are_not():
    cases = [{"state": text, "group": "one"} for text in ("Hello", "hello!", "Goodbye")]
    found = bench.run([lambda _: {"q": True}], task=cases, questions={"q": {"type": "noul"}})
    (row,) = found.arms.values()
    assert {name: speed.cases for name, speed in row.askings.items()} == {"first": 2, "all": 3}
