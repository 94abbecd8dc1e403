import json
from xml.etree import ElementTree

import pytest
from tracked_runs import invoke, store_runs, tracked_run

from bench.core.errors import BenchError
from bench.settings.budgets import parse_percentage

NOISY_MS = [100, 118, 84, 105, 79, 122, 96, 110, 88, 125, 92, 101]
RAMP_MS = range(91, 111)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(*runs):
    return store_runs("results/results.jsonl", *runs)


def steady(days=5, **settings):
    return [tracked_run(day, 100, **settings) for day in range(days)]


def pair(new_ms, old_ms=100, **new):
    store(tracked_run(0, old_ms, label="old"), tracked_run(0, new_ms, label="new", **new))


def checked(*flags):
    done = invoke("check", "--json", *flags)
    return done.exit_code, json.loads(done.stdout)


def text_of(*flags):
    return " ".join(invoke("check", *flags).stdout.split())


def test_paired_output():
    store(
        tracked_run(0, RAMP_MS, label="old", case={"prompt_tokens": 50}, versions={"torch": "1"}),
        tracked_run(
            0,
            [1.25 * ms for ms in RAMP_MS],
            label="new",
            wrong=1,
            case={"prompt_tokens": 60},
            versions={"torch": "2"},
        ),
    )
    done = invoke("check", "--baseline", "old")
    assert done.exit_code == 1
    assert [line.rstrip() for line in done.stdout.splitlines()] == PAIRED_OUTPUT.splitlines()


PAIRED_OUTPUT = """\
regressed: new on tickets, against old, in 20 pairs of blocks.

measure               baseline  candidate       change     verdict
──────────────────────────────────────────────────────────────────
p50 ms                     100        126       +25.0%   regressed
p95 ms                       –          –            –  not judged
questions/s               9.95       7.96       -20.0%   regressed
failed cases                 0          0           +0        pass
prompt tokens a case      50.0       60.0       +20.0%
accuracy                100.0%      95.0%  -5.0 points
agreement               100.0%      95.0%  -5.0 points

- The slowdown in p50 is 1.25× (95% interval 1.25–1.25); the limit is 1.10×.
- There are too few cases to judge the tail: p95 needs 59.
- The slowdown in throughput is 1.25× (95% interval 1.25–1.25); the limit is
  1.10×.
- Possible causes: torch 1 → 2.
- Checked run g0-new, of 2026-01-01 00:00 UTC.
"""


@pytest.mark.parametrize("metric", ["p50", "throughput"])
@pytest.mark.parametrize(("ms", "status", "verdict"), [(105, 0, "pass"), (125, 1, "regressed")])
def test_both_modes_give_the_ratio_of_costs(metric, ms, status, verdict):
    store(*steady(), tracked_run(9, ms), tracked_run(9, 100, label="old"))
    for flags, mode in ((["--baseline", "old"], "paired"), (["ours"], "history")):
        code, report = checked("--metric", metric, *flags)
        assert (code, report["verdict"], report["checks"][0]["mode"]) == (status, verdict, mode)
        assert report["ratio"] == pytest.approx(ms / 100)
        assert report["interval"] == pytest.approx([ms / 100] * 2, rel=0.03)


def test_inconclusive_says_how_much_more_to_measure():
    pair(NOISY_MS)
    code, report = checked("--baseline", "old")
    needed = report["checks"][0]["samples_to_settle"]
    assert (code, report["verdict"]) == (3, "inconclusive")
    advice = f"About {needed} different messages should settle it"
    assert needed > 12
    assert advice in text_of("--baseline", "old")
    assert checked("--baseline", "old", "--allow-inconclusive")[0] == 0
    assert checked("--baseline", "old", "--tolerance", "50%")[0] == 0


def test_no_baseline_is_never_a_pass():
    store(tracked_run(0, 100))
    code, report = checked("--allow-inconclusive")
    assert (code, report["ratio"], report["interval"]) == (3, None, None)
    assert "no earlier run of this arm" in text_of()
    assert "the baseline itself" in text_of("--baseline", "g0-ours")


def test_a_short_history_says_why_it_proves_little():
    store(*steady(3))
    assert "Runs spread by 0.5%, but they are so few that one run can prove only" in text_of()


def test_a_noisy_history_says_what_it_can_prove():
    store(*(tracked_run(day, ms) for day, ms in enumerate(NOISY_MS)), tracked_run(20, 130))
    assert checked()[0] == 3
    assert "Runs spread by 15%, so one run can prove only a slowdown over 1.95×." in text_of()
    assert "This run stays out of the baseline" in text_of()


@pytest.mark.parametrize("count", ["prompt_tokens", "generated_tokens", "forward_passes"])
def test_a_count_regresses_however_noisy_the_machine(count):
    store(*(tracked_run(day, ms, case={count: 100}) for day, ms in enumerate(NOISY_MS)))
    store(tracked_run(20, 100, case={count: 110}))
    assert checked()[0] == 3
    store(tracked_run(21, 100, case={count: 122}))
    assert checked()[0] == 1
    assert f"{count.replace('_', ' ')} a case 110 122 +10.9% regressed" in text_of()


def test_tokens_where_there_were_none_are_growth():
    store(*steady(case={"generated_tokens": 0}), tracked_run(9, 100, case={"generated_tokens": 1}))
    assert checked()[0] == 1


def test_passes_do_not_count_under_load():
    store(*steady(parallel=8, case={"forward_passes": 1}))
    store(tracked_run(9, 100, parallel=8, case={"forward_passes": 3}))
    assert checked()[0] == 0


@pytest.mark.parametrize("failed", [1, 20])
def test_failing_fast_is_a_regression(failed):
    pair(1, failed=failed)
    assert checked("--baseline", "old", "--allow-inconclusive")[0] == 1


@pytest.mark.parametrize("flag", ["--max-accuracy-drop", "--max-agreement-drop"])
def test_budgets_for_answers(flag):
    ms = [100] * 200
    store(*(tracked_run(day, ms) for day in range(5)))
    store(tracked_run(9, ms, wrong=20), tracked_run(9, ms, label="old"))
    for mode in (["ours"], ["--baseline", "old"]):
        assert [checked(*mode, flag, points)[0] for points in (20, 11, 9, 4)] == [0, 3, 3, 1]
        excused = [checked(*mode, flag, points, "--allow-inconclusive")[0] for points in (11, 9)]
        assert excused == [0, 3]


def test_a_budget_that_cannot_be_checked_does_not_pass():
    store(*steady()).run_path("g3-ours").unlink()
    assert checked("--max-agreement-drop", 5, "--allow-inconclusive")[0] == 3
    assert "Agreement can't be checked" in text_of("--max-agreement-drop", 5)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"task": "other", "task_hash": "t2"}, "cases (task_hash) t1 → t2"),
        ({"settings": {"repeat": 2}}, "cases (repeat) 1 → 2"),
        ({"parallel": 8}, "load (parallel) 1 → 8"),
        ({"settings": {"rate": 5}}, "load (rate) none → 5.0"),
        ({"settings": {"cache": "cold"}}, "cache shared → cold"),
        ({"machine": {"cores": 4}, "machine_hash": "m"}, "machine cores none → 4"),
        ({"model": "larger"}, "model none → larger"),
    ],
)
def test_unlike_runs_are_not_compared(change, named):
    store(*steady(2), tracked_run(9, 900, **change))
    code, report = checked("--allow-inconclusive", "g9")
    assert (code, report["ratio"]) == (3, None)
    assert f"Not compared with run g1-ours, which differs in {named}." in text_of("g9")


@pytest.mark.parametrize("baseline", [[], ["--baseline", "g0-ours"], ["--baseline", "old"]])
def test_an_incomplete_run_is_never_a_baseline(baseline):
    store(tracked_run(0, 1, missing=1))
    store(tracked_run(1, 1, label="old", missing=1), tracked_run(1, 100))
    assert checked("g1-ours", "--allow-inconclusive", *baseline)[0] == 3
    assert "an incomplete run is never a baseline" in text_of("g1-ours", *baseline)


def test_an_incomplete_run_never_passes():
    store(*steady(), tracked_run(9, 100, missing=1, flags={"limit": 21}))
    assert checked("--allow-inconclusive")[0] == 3
    assert "bench run --resume g9" in text_of()


def test_a_pinned_baseline_catches_a_creep():
    creep = [tracked_run(day, 100 * 1.03**day * (1 + day % 2 / 100)) for day in range(12)]
    store(*creep)
    store_runs("pinned/baseline.jsonl", creep[0])
    assert checked()[1]["verdict"] != "regressed"
    for baseline in ("g0-ours", "g0", "pinned/baseline.jsonl"):
        code, report = checked("--baseline", baseline)
        assert (code, report["checks"][0]["baseline_runs"]) == (1, ["g0-ours"])


def test_a_committed_file_needs_no_run_files(tmp_path):
    committed = store_runs("old/results.jsonl", *steady()).path.rename(tmp_path / "baseline.jsonl")
    store(tracked_run(9, 125))
    assert checked("--baseline", committed)[0] == 1


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ({"wrong": 60}, {"wrong": 69}, 3),
        ({"wrong": 60}, {"wrong": 62}, 0),
        ({"wrong": 60}, {"wrong": 50}, 0),
        ({"failed": 100}, {"wrong": 90}, 3),
    ],
)
def test_a_fall_that_the_missing_cases_might_prove_is_no_pass(tmp_path, before, after, code):
    runs = [tracked_run(day, [100] * 300, **before) for day in range(5)]
    committed = store_runs("old/results.jsonl", *runs).path.rename(tmp_path / "baseline.jsonl")
    store(tracked_run(9, [100] * 300, **after))
    flags = ["--baseline", committed, "--metric", "p50", "--allow-inconclusive"]
    assert checked(*flags)[0] == code
    assert ("Keep that folder beside each results file" in text_of(*flags)) == bool(code)


def test_a_label_from_other_runs_is_a_pinned_baseline():
    store(*steady(label="main"), tracked_run(9, 125, label="branch"))
    code, report = checked("--baseline", "main")
    assert (code, [(arm["label"], arm["mode"]) for arm in report["checks"]]) == (
        1,
        [("branch", "pinned")],
    )


def test_every_arm_is_checked_but_one_tried_long_ago(caplog):
    store(tracked_run(0, 5, label="tried"), *steady(label="slow"), *steady())
    store(tracked_run(8, 200, label="slow"), tracked_run(9, 100))
    code, report = checked()
    verdicts = {arm["label"]: arm["verdict"] for arm in report["checks"]}
    assert (code, verdicts) == (1, {"slow": "regressed", "ours": "pass"})
    assert report["ratio"] == pytest.approx(2)
    assert checked("ours")[0] == 0


def test_markdown_is_appended_and_labels_stay_text(tmp_path):
    label = "[bold]<b>|\x1b[2J"
    store(tracked_run(0, 100, label="old"), tracked_run(0, 200, label=label, run="g0-new"))
    summary = tmp_path / "summary.md"
    summary.write_text("An earlier step.\n")
    assert "[bold]<b>|\\x1b[2J" in text_of("--baseline", "old", "--markdown", summary)
    written = summary.read_text()
    assert written.startswith("An earlier step.\n")
    assert "# bench check: regressed" in written
    assert r"\[bold\]&lt;b&gt;\|\\x1b\[2J on tickets" in written
    assert "| p50 ms | 100 | 200 | +100.0% | regressed |" in written


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline", "nope"], "not a results file"),
        (["--baseline", "x" * 5000], "not a results file"),
        (["nope"], "no run, group or label 'nope'"),
        (["--results", "none.jsonl"], "no runs in none.jsonl"),
        (["--max-accuracy-drop", "nan"], "from 0 to 100"),
        (["--metric", "p42"], "p50, p95 or throughput, not 'p42'"),
        *((["--max-latency", bad], "such as p95=300ms") for bad in ("300ms", "p95=300", "p50=0s")),
        (["--accept", "--baseline", "g0"], "does not go with --baseline"),
        (["--markdown", "results/results.jsonl"], "holds results"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input(flags, message):
    store(*steady(2))
    with pytest.raises(BenchError, match=message):
        invoke("check", *flags)


def cut(path, lines):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))


@pytest.mark.parametrize("baseline", [[], ["--baseline", "old"], ["--max-latency", "p50=1s"]])
def test_a_killed_run_is_not_passed_over_for_an_older_one(baseline):
    results = store(*steady(), tracked_run(4, 100, label="old"))
    assert checked(*baseline, "ours")[0] == 0
    summaries = results.path.read_bytes()
    killed = {"missing": 9, "flags": {"limit": 29}}
    store(tracked_run(9, 100, label="old", **killed), tracked_run(9, 300, **killed))
    results.path.write_bytes(summaries)
    assert checked(*baseline, "--allow-inconclusive")[0] == 3
    assert "Run g9-ours is incomplete" in text_of(*baseline)
    assert "To finish it: bench run --resume g9" in text_of(*baseline)


def test_a_killed_run_is_not_hidden_by_a_later_run_of_another_arm():
    store(*steady(), *steady(label="other"), tracked_run(8, 300, missing=1))
    store(tracked_run(9, 100, label="other"))
    assert checked()[0] == 3


@pytest.mark.parametrize(
    ("damaged", "flags"),
    [("g9-ours", ["ours"]), ("g9-ours", ["--baseline", "old"]), ("g9-old", ["--baseline", "old"])],
)
def test_a_run_file_that_lost_cases_is_not_judged(damaged, flags):
    results = store(*steady(), tracked_run(9, 100), tracked_run(9, 100, label="old"))
    cut(results.run_path(damaged), 14)
    assert checked(*flags, "--allow-inconclusive")[0] == 3
    assert f"The file of run {damaged} has lost cases: 13 of 20 are left." in text_of(*flags)


@pytest.mark.parametrize("flags", [["ours"], ["--baseline", "old"]])
def test_a_slow_tail_regresses_though_the_median_holds(flags):
    store(*(tracked_run(day, [100] * 60) for day in range(5)))
    store(tracked_run(9, [100] * 60, label="old"), tracked_run(9, [600, *[100] * 5] * 10))
    code, report = checked(*flags)
    assert (code, report["metric"], report["ratio"]) == (1, "p95", pytest.approx(6))
    assert checked(*flags, "--metric", "p50")[0] == 0
    for metrics in (["p95", "p50"], ["p50", "p95"]):
        assert checked(*flags, "--metric", metrics[0], "--metric", metrics[1])[0] == 1


def test_too_short_a_tail_holds_up_only_a_check_that_names_it():
    pair(100)
    assert checked("--baseline", "old")[0] == 0
    assert checked("--baseline", "old", "--metric", "p95")[0] == 3
    assert checked("--baseline", "old", "--metric", "p95", "--allow-inconclusive")[0] == 0


def test_arms_that_both_fail_on_most_cases_do_not_pass():
    store(*(tracked_run(0, [100] * 100, label=label, failed=90) for label in ("old", "new")))
    assert checked("--baseline", "old", "--allow-inconclusive")[0] == 3


@pytest.mark.parametrize("spike_at", [0, 1, 4, 7])
def test_one_spike_hides_no_regression(spike_at):
    quiet_ms = [100, 103, 98, 101, 96, 104, 99, 102]
    quiet_ms[spike_at] = 300
    store(*(tracked_run(day, ms) for day, ms in enumerate(quiet_ms)), tracked_run(9, 170))
    code, report = checked()
    assert (code, report["ratio"]) == (1, pytest.approx(1.7, abs=0.02))


@pytest.mark.parametrize(
    ("worse", "flags"),
    [
        ({"ms": 170}, []),
        ({"ms": 100, "failed": 1}, []),
        ({"ms": 100, "case": {"prompt_tokens": 70}}, []),
        ({"ms": 100, "wrong": 8}, ["--max-accuracy-drop", 5]),
        ({"ms": 100, "wrong": 8}, ["--max-agreement-drop", 5]),
    ],
)
def test_a_regression_fails_until_it_is_accepted(worse, flags):
    worse, flags = {"case": {"prompt_tokens": 50}} | worse, [*flags, "--allow-inconclusive"]
    store(*steady(case={"prompt_tokens": 50}), *(tracked_run(day, **worse) for day in range(5, 30)))
    assert checked(*flags)[0] == 1
    assert "leaves out 24 runs that looked worse, since g5-ours" in text_of(*flags)
    assert "bench check g29-ours --accept" in text_of(*flags)
    assert [checked(*flags, *accept)[0] for accept in (["g29-ours", "--accept"], [])] == [0, 0]
    store(tracked_run(30, **worse))
    assert checked(*flags)[1]["checks"][0]["baseline_runs"] == ["g29-ours"]
    assert checked(*flags)[0] == 0
    store(tracked_run(31, **worse | {"ms": 220}))
    assert checked(*flags)[0] == 1


def test_a_lasting_regression_is_no_noise_round_a_pinned_run():
    store(*steady(6), *(tracked_run(day, 170) for day in range(6, 13)))
    assert checked("--baseline", "g0-ours")[0] == 1


def test_an_incomplete_run_cannot_be_accepted():
    store(*steady(), tracked_run(9, 100, missing=1))
    with pytest.raises(BenchError, match="g9-ours is incomplete"):
        invoke("check", "--accept")


@pytest.mark.parametrize(
    ("ms", "failed", "budget", "status"),
    [
        ([100] * 59, 0, "p95=300ms", 0),
        ([100] * 58, 0, "p95=300ms", 3),
        ([100] * 57 + [400] * 3, 0, "p95=0.3s", 3),
        ([100] * 50 + [400] * 10, 0, "p95=300ms", 1),
        ([100] * 50 + [400] * 10, 0, "p50=300ms", 0),
        ([400] * 16, 0, "p95=300ms", 1),
        ([1] * 60, 20, "p50=300ms", 1),
    ],
)
def test_a_latency_budget_needs_no_baseline(ms, failed, budget, status):
    store(tracked_run(0, ms, failed=failed))
    assert checked("--max-latency", budget)[0] == status


def test_a_latency_budget_joins_a_baseline_only_when_asked():
    store(*steady(), tracked_run(9, 200))
    assert checked("--max-latency", "p50=1s")[0] == 0
    assert checked("--max-latency", "p50=1s", "--tolerance", "10%")[0] == 1
    assert checked("--max-latency", "p50=150ms", "--tolerance", "500%")[0] == 1


def test_junit_has_a_case_for_each_arm_and_budget():
    odd = tracked_run(0, 200, label="<b>&\x1b\uffff", run="g0-odd")
    store(tracked_run(0, 100, label="old"), tracked_run(0, 100, label="new"), odd)
    checked("--baseline", "old", "--max-latency", "p50=150ms", "--junit", "out/report.xml")
    root = ElementTree.parse("out/report.xml").getroot()
    outcomes = {
        (case.get("classname")[:3], case.get("name")): [child.tag for child in case]
        for case in root.iter("testcase")
    }
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["12", "3", "2"]
    assert outcomes["new", "p50 ms"] == outcomes["new", "p50 ms, against its budget"] == []
    assert outcomes["<b>", "p50 ms"] == outcomes["<b>", "p50 ms, against its budget"] == ["failure"]


def test_junit_is_not_green_without_a_baseline():
    store(tracked_run(0, 100))
    checked("--junit", "report.xml", "--allow-inconclusive")
    assert ElementTree.parse("report.xml").getroot().get("errors") == "1"


def test_tolerances():
    texts = ["10%", "0.1", "2.5 %", "0", "150%"]
    assert [parse_percentage("--tolerance", text) for text in texts] == [0.1, 0.1, 0.025, 0, 1.5]
    for text in ("10", "-5%", "nan", "", "ten", "1e400%"):
        with pytest.raises(BenchError, match="such as 10%"):
            parse_percentage("--tolerance", text)
