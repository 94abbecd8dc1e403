"""The certified threshold, and what a cascade would do at it."""

from dataclasses import replace

import numpy as np
import pytest
from invented_runs import answering, case, pairs_of, run
from scipy.stats import binomtest

from bench.analysis.answers.certificate import Observation, ThresholdTests
from bench.analysis.compare.fallback import fallback
from bench.analysis.compare.verdict import judge, pair_runs
from bench.report.advice import Commands
from bench.report.document import to_markdown
from bench.report.verdict import verdict_document, verdict_json
from bench.results.rows import ArmSettings


def evidence(*groups):
    """Each group is a count of distinct requests, their confidence, and whether they agree."""
    requests = [(sure, agrees) for count, sure, agrees in groups for _ in range(count)]
    return ThresholdTests([Observation(*request, unit) for unit, request in enumerate(requests)])


def sure(probability):
    return {"x": probability, "y": 1 - probability}


def test_a_clean_record_needs_299_cases_for_one_percent():
    assert evidence((299, 0.95, True)).certify(0.01).share == 1
    assert evidence((298, 0.95, True)).certify(0.01) is None
    assert evidence((60, 0.95, True)).units_needed(0.01) == 299
    assert evidence((60, 0.95, False)).units_needed(0.01) is None


def test_it_stops_before_the_first_threshold_that_fails():
    found = evidence(
        (700, 0.99, True), (3, 0.95, False), (50, 0.8, False), (247, 0.6, True)
    ).certify(0.01)
    assert (found.threshold, found.share, found.disagreement) == (0.95, 0.703, 0.003)
    assert found.bound == pytest.approx(binomtest(3, 1000, alternative="less").proportion_ci().high)


def test_the_grid_tells_probabilities_near_one_apart():
    assert evidence((400, 0.999995, True), (100, 0.99998, False)).certify(0.01).share == 0.8


def test_copies_add_no_evidence_and_a_common_mistake_weighs_in_full():
    assert (
        ThresholdTests([Observation(0.9, True, number % 50) for number in range(1000)]).certify(
            0.01
        )
        is None
    )
    distinct = [Observation(0.9, True, number) for number in range(1000)]
    assert ThresholdTests([*distinct, Observation(0.9, False, -1)]).certify(0.01)
    assert ThresholdTests([*distinct, *[Observation(0.9, False, -1)] * 100]).certify(0.01) is None


def test_the_baselines_failures_never_help():
    assert evidence((200, 0.9, True), (200, 0.0, None)).certify(0.01) is None
    assert evidence((400, 0.9, True), (20, 0.9, None)).certify(0.01) is None


@pytest.mark.engines
def test_the_budget_holds_in_repeated_trials():
    chance, broken = np.random.default_rng(0), 0
    for _ in range(1000):
        confidence = chance.uniform(0.5, 1, 400)
        agrees = chance.random(400) < confidence
        found = ThresholdTests(list(map(Observation, confidence, agrees, range(400)))).certify(0.03)
        broken += (1 - found.threshold) ** 2 > 0.03  # the true share that is kept and changed
    assert broken <= 50


def test_one_unsure_or_novel_answer_sends_the_whole_request_back():
    ours = [
        case(n, questions={"a": sure(0.99), "b": sure(0.6 if n % 2 else 0.99)}) for n in range(400)
    ]
    ours[0].answers["a"]["x_novel"] = True
    theirs = [case(n, questions={"a": "x", "b": "y" if n % 2 else "x"}) for n in range(400)]
    first, baseline = run("decision", ours), run("b", theirs)
    found = fallback(baseline, first, pairs_of(baseline, first), 0.01)
    assert (found.first, found.threshold, found.share) == ("decision", 0.99, 199 / 400)


def priced_pair(gold="x"):
    def priced(label, price, values, ms):
        cases = [
            case(n, value, ms=ms, gold=gold, prompt_tokens=1000) for n, value in enumerate(values)
        ]
        return run(label, cases, settings=ArmSettings(keys={"price_in": price}))

    return (
        priced("decision", "0.1", [sure(0.99)] * 300 + [sure(0.6)] * 100, 10),
        priced("guidance", "2", "x" * 300 + "y" * 100, 500),
    )


def test_a_request_that_falls_back_pays_for_both_arms():
    first, baseline = priced_pair()
    found = fallback(first, baseline, pairs_of(first, baseline), 0.01)
    assert vars(found.cascade) == pytest.approx(
        {"p50_ms": 10, "p95_ms": 510, "cost_per_1000_cases": 0.1 + 2 / 4, "accuracy": 0.75}
    )
    assert found.baseline_alone.cost_per_1000_cases == pytest.approx(2)


def test_a_log_with_no_gold_ends_in_the_certificate_unless_a_drop_was_named():
    runs = pair_runs(priced_pair(gold=None), "guidance")
    verdict = judge(runs, disagreement_budget=0.01, max_accuracy_drop=0.01)
    assert "Not enough data" in to_markdown("", "", verdict_document(verdict, Commands()))
    verdict = replace(verdict, drop_is_default=True)
    text = to_markdown("", "", verdict_document(verdict, Commands()))
    assert "decision can answer 75% of requests alone. With 95% confidence, at most 1%" in text
    assert "Not enough data" not in text
    assert verdict_json(verdict, Commands())["pairs"][0]["fallback"]["arm"] == (
        'cascade,first="decision:branch,price_in=0.1",fallback="guidance,price_in=2",threshold=0.99,budget=1%'
    )


@pytest.mark.parametrize("is_log", [False, True])
def test_with_no_budget_only_a_log_is_shown_a_threshold(is_log):
    first, baseline = priced_pair()
    baseline = replace(baseline, header=baseline.header.model_copy(update={"replayed": is_log}))
    verdict = judge(pair_runs([first, baseline], "guidance"))
    text = to_markdown("", "", verdict_document(verdict, Commands(), verbose=True))
    assert ("threshold" in text) == ("requests alone" in text) == is_log
    assert verdict_json(verdict, Commands())["pairs"][0]["fallback"]["threshold"] == 0.99


def test_a_noisy_baseline_is_pointed_out():
    def twice(label, value, later):
        repeats = [case(n, later if n < 5 else value, repeat=1) for n in range(50)]
        return run(label, [*(case(n, value) for n in range(50)), *repeats])

    runs = pair_runs([twice("decision", sure(0.9), sure(0.9)), twice("b", "x", "y")], "b")
    verdict = judge(runs, disagreement_budget=0.01)
    text = to_markdown("", "", verdict_document(verdict, Commands()))
    assert "b disagrees with itself on 10.0%" in text


def test_generators_and_incomplete_runs_get_no_threshold():
    one, other = answering("a", "xy"), answering("b", "xy")
    assert fallback(one, other, pairs_of(one, other), 0.1) is None
    first, baseline = priced_pair()
    assert (
        judge(pair_runs([replace(first, cases=first.cases[:350]), baseline])).pairs[0].fallback
        is None
    )


def test_nothing_is_certified_that_the_newest_cases_break():
    rows = answering("decision", [sure(0.99)] * 500).cases
    stamped = [row.model_copy(update={"arrived": 1e9 + place}) for place, row in enumerate(rows)]
    ours, theirs = run("decision", stamped), answering("big", ["x"] * 485 + ["y"] * 15)
    found = fallback(ours, theirs, pairs_of(ours, theirs), 0.05)
    assert (found.threshold, found.newest_disagreement) == (None, 0.15)
