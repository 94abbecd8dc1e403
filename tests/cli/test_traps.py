"""Planted traps, each of which once got a flattering yes or pass."""

import csv
import json
import time
from functools import lru_cache
from pathlib import Path

import pytest
from invented_runs import answering, case, run, store
from tracked_runs import invoke, store_runs, tracked_run

import bench
from bench.core.errors import BenchError
from bench.results.jsonl import append_rows
from bench.results.rows import ProbeRow
from bench.results.store import Results

RESULTS = "results/results.jsonl"
QUESTIONS = {"q": {"type": "choice", "criteria": {"x": None, "y": None}}}
BUDGET = "--baseline", "old", "--max-accuracy-drop", 1


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(*words):
    return " ".join(invoke(*words).stdout.split())


def status(*flags):
    return invoke("check", *flags).exit_code


def pair(*flags):
    return json.loads(invoke("compare", "--json", *BUDGET, *flags).stdout)["pairs"][0]


def planted(old, new, golds=None, **header):
    store(
        RESULTS,
        answering("old", old, golds=golds, **header),
        answering("new", new, golds=golds, **header),
    )


def test_copies_count_as_one():
    spellings = "message {}", "Message  {}.", "MESSAGE {}?", "message {}!"
    cases = [
        {"state": form.format(name), "q": "x"} for name in "abcdefghij" for form in spellings * 10
    ]
    bench.run(dict.fromkeys(("old", "new"), lambda _: {"q": "x"}), task=cases, questions=QUESTIONS)
    found = pair()
    assert (found["units"], found["switch"]["answer"]) == (10, "not enough data")
    assert found["accuracy_difference"]["interval"][0] < -0.25
    assert found["agreement_interval"][0] < 0.75
    assert "390 of 400 cases repeat" in said("compare")


@pytest.mark.parametrize(
    ("old", "new", "golds", "answer", "reason"),
    [
        (
            "x" * 2000,
            "x" * 300 + "y" * 1700,
            ["x"] * 300 + [None] * 1700,
            "not enough data",
            "no label says",
        ),
        ("u" * 10 + "x" * 1990, "x" * 2000, "u" * 10 + "x" * 1990, "no", "cases of q=u"),
        ("u" * 3 + "x" * 1997, "x" * 2000, None, "not enough data", "cases of q=u"),
        (
            "u" * 20 + "x" * 3980,
            "u" * 10 + "x" * 3990,
            "u" * 20 + "x" * 3980,
            "no",
            "q=u",
        ),
        (
            [None] * 450 + ["x"] * 550,
            "y" * 400 + "x" * 600,
            "x" * 1000,
            "not enough data",
            "failed on too",
        ),
        ([None] * 450 + ["x"] * 550, "x" * 600 + "y" * 400, "x" * 1000, "no", "loses more"),
        ([None] * 20 + ["x"] * 380, ["x"] * 380 + [None] * 20, None, "no", "failed cases"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_compare_check_and_report_agree(old, new, golds, answer, reason):
    planted(old, new, golds)
    assert pair()["switch"]["answer"] == answer
    assert status(*BUDGET, "--allow-inconclusive") == {"no": 1, "not enough data": 3}[answer]
    invoke("report", *BUDGET, "--output", "report.md")
    assert f"? {answer.capitalize()}." in Path("report.md").read_text()
    assert reason in said("compare", *BUDGET)
    assert reason in said("check", *BUDGET)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x" * 60, "y" * 60, 1),
        ("x" * 60, "y" + "x" * 59, 0),
        ([None] * 27 + ["x"] * 33, "y" * 24 + "x" * 36, 3),
        ([None] * 2 + ["x"] * 58, ["x"] * 58 + [None] * 2, 1),
        ([None] * 9 + ["x"] * 51, [None] * 9 + ["x"] * 51, 0),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_default_check_judges_answers_too(old, new, expected):
    planted(old, new, "x" * 60)
    assert status("--baseline", "old", "--allow-inconclusive") == expected


def test_a_fall_is_seen_from_summaries_alone():
    results = store_runs(
        RESULTS, *(tracked_run(day, 100) for day in range(4)), tracked_run(9, 100, wrong=20)
    )
    results.run_path("g3-ours").unlink()
    assert status() == 1


def test_accuracy_cannot_creep_away():
    store_runs(RESULTS, *(tracked_run(day, [100] * 100, wrong=2 * day) for day in range(5)))
    assert status() == 1
    assert "accuracy, since run g0-ours" in said("check")


def test_a_cache_makes_no_arm_fast():
    def repeated(label, first_ms, later_ms):
        rows = [
            case(
                12 * repeat + n,
                ms=later_ms if repeat else first_ms,
                id=str(n),
                case_hash=str(n),
                repeat=repeat,
            )
            for repeat in range(30)
            for n in range(12)
        ]
        return run(label, rows)

    store(RESULTS, repeated("old", 10, 10), repeated("new", 60, 0.01))
    assert pair()["speedup"] == pytest.approx(1 / 6)
    assert status("--baseline", "old") == 1
    assert status("new", "--max-latency", "p50=30ms") == 1
    assert "first asking, old is 6.0× as fast as new (6.0–6.0). On all askings, new is" in said(
        "compare"
    )


def test_a_real_cache_is_noticed():
    @lru_cache
    def slow(state):
        time.sleep(0.005)
        return {"q": "x"}

    cases = [{"state": name} for name in "abcdef"]
    found = bench.run(
        [lambda request: slow(request["state"])], task=cases, questions=QUESTIONS, repeat=5
    )
    assert next(iter(found.arms.values())).p50_ms >= 5


def test_a_slowdown_with_no_interval_is_not_excused():
    store_runs(
        RESULTS, tracked_run(0, [10] * 4, label="old"), tracked_run(0, [120] * 4, label="new")
    )
    assert status("--baseline", "old", "--allow-inconclusive") == 3


def test_the_first_command_gives_an_interval():
    arms = dict.fromkeys("ab", lambda _: {"queue": "sales", "refund": False, "anger": 0})
    assert bench.run(arms, parallel=8).pairs[0].speedup_interval


@pytest.mark.parametrize("broken", ["import nowhere", "def route(:", ""])
def test_a_run_that_never_started_is_no_pass(broken):
    sound = "def route(request):\n    return {'queue': 'sales', 'refund': False, 'anger': 0}"
    flags = "--max-latency", "p50=9s", "--allow-inconclusive"

    def measure(code):
        Path("router.py").write_text(code)
        invoke("run", "--backend", "python,target=router.py:route", "--limit", 9)

    measure(sound)
    with pytest.raises(BenchError):
        measure(broken)
    assert status(*flags) == 3
    assert "ended before it measured a case" in said("check", *flags)
    measure(sound)
    assert status(*flags) == 0
    assert sorted(path.name for path in Path("results").iterdir()) == ["results.jsonl", "runs"]


def test_an_open_loop_has_no_queue_of_ours_unless_asked(probe):
    probe.on_answer = lambda label, request: time.sleep(0.05)
    flags = "run", "--backend", "probe", "--rate", 200, "--limit", 12
    assert "own queue" not in said(*flags)
    assert "waited in bench's own queue" in said(*flags, "--parallel", 1)


def test_fields_that_were_left_out_are_named():
    fields = {
        "queue": {"enum": ["x", "y"]},
        "reason": {"type": "string"},
        "total": {"type": "number"},
    }
    schema = {"type": "object", "properties": fields}
    arms = dict.fromkeys(("old", "new"), lambda _: {"queue": "x"})
    bench.run(arms, task=[{"state": "a"}], questions=schema)
    invoke("report", "--output", "report.md")
    assert "These figures leave out 'reason', 'total'." in Path("report.md").read_text()


def test_the_whole_record_is_counted_too():
    def arm(label, wrong):
        answers = ({name: "xy"[n < wrong and name == "a"] for name in "abcd"} for n in range(100))
        return run(label, [case(n, questions=answer) for n, answer in enumerate(answers)])

    store(RESULTS, arm("old", 0), arm("new", 16))
    assert "96% of 400 questions" in said("compare")
    assert "The whole record agrees on 84% of 100 requests" in said("compare")


def statuses(latencies_ms, first_day=0, **settings):
    found = []
    for day, ms in enumerate(latencies_ms, first_day):
        store_runs(RESULTS, tracked_run(day, ms, **settings))
        found.append(status())
    return found


def test_slow_runs_add_up_and_never_become_the_baseline():
    assert statuses([100, 106, 96, 140, 133, 147, 138, 143, 136])[3:] == [3, 3, 3, 1, 1, 1]
    statuses([101, 100], first_day=20)
    assert "against 3 earlier runs" in said("check")


def test_a_quiet_machine_passes_early():
    assert statuses([100, 103, 98.5, 102, 100.5])[2:] == [0, 0, 0]


def test_a_busy_machine_is_no_regression_and_no_baseline():
    def measured(day, ms, probe_ms):
        one = tracked_run(day, ms)
        one.probes_ms.append(probe_ms)
        append_rows(store_runs(RESULTS, one).run_path(one.header.run), [ProbeRow(ms=probe_ms)])
        return status()

    assert [measured(day, 100, 10) for day in range(4)][-1] == 0
    assert measured(5, 200, 18) == 3
    assert "The machine itself was slow" in said("check")
    assert [measured(6, 900, 18), measured(7, 200, 10), measured(8, 100, 10)] == [1, 1, 0]


@pytest.mark.parametrize(("probe_ms", "expected"), [(19, 0), (15.7, 3)])
def test_a_busy_machine_excuses_a_large_slowdown_only_if_it_explains_all_of_it(probe_ms, expected):
    for day, (ms, probed_ms) in enumerate([(100, 10), (200, probe_ms)]):
        one = tracked_run(day, ms)
        one.probes_ms.append(probed_ms)
        store_runs(RESULTS, one)
    assert bench.check(allow_inconclusive=True).exit_status == expected


def test_a_run_times_the_machine():
    bench.run([lambda _: {"q": "x"}], task=[{"state": "a"}], questions=QUESTIONS)
    assert Results(RESULTS).summaries()[0].probe_ms > 0


@pytest.mark.parametrize(("ms", "expected"), [(100, 0), (150, 1)])
def test_added_cases_keep_the_baseline(ms, expected):
    statuses([100] * 4)
    assert statuses([[ms] * 20 + [900] * 3], first_day=9, task_hash="longer") == [expected]


def test_a_report_opens_with_the_check():
    statuses([100, 101, 100, 99, 170])
    for name in ("report.md", "report.html"):
        invoke("report", "--output", name)
        text = Path(name).read_text()
        assert text.index("Regressed: ours on tickets") < text.index("The trend of p50 over 5")
        assert "nothing to compare" not in text


@pytest.fixture
def sheet():
    """Of 2,000 cases, the new arm is alone right on 90 and alone wrong on 110: it loses 1 point."""

    def old(request):
        return {"q": "xy"[(int(request["state"]) % 2) ^ (int(request["state"]) < 90)]}

    def new(request):
        return {"q": "xy"[(int(request["state"]) % 2) ^ (90 <= int(request["state"]) < 200)]}

    Path("task.jsonl").write_text("".join(f'{{"state": "{n}"}}\n' for n in range(2000)))
    Path("q.json").write_text(json.dumps(QUESTIONS))
    bench.run([old, new], task="task.jsonl", questions="q.json")
    invoke("explain", "--csv", "sheet.csv")
    Path("task.jsonl").unlink()
    rows = list(csv.DictReader(Path("sheet.csv").read_text("utf-8-sig").splitlines()))

    def fill(chosen, label=lambda row: "XY"[int(row["state"]) % 2]):
        with Path("sheet.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(
                row | {"q": label(row) if chosen(n, row) else ""} for n, row in enumerate(rows)
            )

    return fill


@pytest.mark.engines
def test_a_sheet_settles_a_stored_run(sheet):
    def difference():
        return pair("--labels", "sheet.csv")["accuracy_difference"]

    sheet(lambda n, row: True)
    whole = difference()
    assert whole["difference"] == pytest.approx(-0.01)
    flags = "--baseline", "old", "--max-accuracy-drop", 4, "--tolerance", "900%"
    assert [status(*flags), status(*flags, "--labels", "sheet.csv")] == [3, 0]

    sheet(lambda n, row: n < 80)
    low, high = difference()["interval"]
    assert -0.05 < low < whole["interval"][0] < -0.01 < high

    sheet(lambda n, row: row["q: new"] == "x")  # no random part, so it speaks for no other row
    assert difference()["interval"][0] < -0.055

    sheet(lambda n, row: int(row["state"]) < 90)  # only where the new arm is right
    assert difference()["interval"][0] < -0.01

    sheet(lambda n, row: n < 80)
    Path("sheet.csv").write_text(Path("sheet.csv").read_text().replace("-2", "-9"))  # other runs
    assert not difference()["projected"]

    sheet(lambda n, row: n == 3, lambda row: "z")
    with pytest.raises(BenchError, match=r"sheet\.csv, row 5, q: 'z' is not an option"):
        difference()
    sheet(lambda n, row: n in (3, 6), lambda row: "z")
    with pytest.raises(BenchError, match=r"(?s)2 errors.*row 5, q.*row 8, q"):
        difference()


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"<<<<<<< HEAD\n", b"\n\n", b"torn\n"])
def test_results_are_never_overwritten(start):
    path = store_runs(RESULTS, tracked_run(0, 100)).path
    path.write_bytes(before := start + path.read_bytes())
    with pytest.raises(BenchError, match="holds results"):
        invoke("export", "--output", path)
    assert path.read_bytes() == before


def test_with_no_baseline_the_failures_of_either_arm_count_as_wrong():
    sound = answering("sound", "x" * 200, golds="x" * 200)
    failing = answering("failing", [None] * 20 + ["x"] * 180, golds="x" * 200)
    store(RESULTS, sound, failing)
    found = bench.compare().figures["pairs"][0]["accuracy_difference"]
    assert found["difference"] == pytest.approx(0.1) and found["interval"][0] > 0
    as_baseline = bench.compare(baseline="failing").figures["pairs"][0]["accuracy_difference"]
    assert as_baseline["difference"] == 0


def test_gold_that_changed_between_the_runs_settles_nothing():
    old = answering("old", "x" * 1000, golds="x" * 1000)
    store(RESULTS, old, answering("new", "y" * 200 + "x" * 800, golds="y" * 200 + "x" * 800))
    assert pair()["switch"]["answer"] == "not enough data"
    assert "different gold for 200 cases" in said("compare")


def test_one_wrong_pick_of_an_option_is_no_sign_of_knowing_it():
    planted("u" * 5 + "x" * 2995, "x" * 2999 + "u", "u" * 5 + "x" * 2995)
    assert pair()["switch"]["obstacle"] == "lost options"
