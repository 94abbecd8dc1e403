import numpy as np
import pytest
from invented_runs import answering, case, pairs_of, run
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from bench.analysis.answers.difference import accuracy_difference
from bench.analysis.answers.quality import (
    accuracy,
    agreement,
    breakdown,
    by_option,
    self_agreement,
)
from bench.analysis.matching import picks


def test_figures_equal_scikit_learns():
    rng = np.random.default_rng(0)
    golds = rng.choice(list("xxxyz"), 300)
    answers = np.where(rng.random(300) < 0.5, golds, rng.choice(list("xxy"), 300))
    found = accuracy(picks(answering("a", answers.tolist(), golds=golds.tolist()).cases))
    commonest = DummyClassifier().fit(answers, golds)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(golds, answers))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(golds, answers))
    assert found.floor == pytest.approx(commonest.score(answers, golds))


def test_each_question_has_its_own_commonest_answer_and_gold_of_its_own_type():
    values = {"c": "x", "n": 0.2, "s": 0, "unlabelled": "x"}
    cases = [
        case(index, questions=values, gold={"c": "y", "n": False, "s": 0}) for index in range(3)
    ]
    found = accuracy(picks(cases))
    assert (found.labelled, found.accuracy, found.floor) == (9, pytest.approx(2 / 3), 1)


def test_a_failure_is_wrong():
    ours = answering("a", ["x", None, "x", "y"], golds="xxxx")
    theirs = answering("b", ["x", "x", "y", "x"], golds="xxxx")
    found = accuracy_difference(pairs_of(ours, theirs))
    assert accuracy(picks(ours.cases)).accuracy == 0.5
    assert (found.difference, found.only_right, found.against_only_right) == (-0.25, 1, 2)


def test_without_gold_there_are_no_figures():
    plain = answering("a", "xy")
    assert accuracy(picks(plain.cases)) is accuracy_difference(pairs_of(plain, plain)) is None


def noisy_copies(values, size=200):
    rng = np.random.default_rng(0)
    ours = rng.choice(values, size)
    return ours.tolist(), np.where(rng.random(size) < 0.7, ours, rng.choice(values, size)).tolist()


def compared(ours, theirs):
    return pairs_of(answering("a", ours), answering("b", theirs))


def test_agreement_and_kappa_equal_scikit_learns():
    ours, theirs = noisy_copies(["x", "x", "y", "z"])
    found = agreement(compared(ours, theirs))
    assert found.agreement == pytest.approx(metrics.accuracy_score(ours, theirs))
    assert found.kappa == pytest.approx(metrics.cohen_kappa_score(ours, theirs))
    assert found.weighted_kappa is found.mean_distance is None


def test_score_figures_equal_scikit_learns_with_a_level_that_nobody_picks():
    ours, theirs = noisy_copies([0, 1, 3, 4])
    found = agreement(compared(ours, theirs))
    expected = metrics.cohen_kappa_score(ours, theirs, labels=range(5), weights="quadratic")
    assert found.weighted_kappa == pytest.approx(expected)
    assert found.mean_distance == pytest.approx(metrics.mean_absolute_error(ours, theirs))


def test_agreement_by_option_equals_scikit_learns_f1():
    ours, theirs = noisy_copies(["x", "x", "y", "z"])
    found = {one.option: one.agreement for one in by_option(compared(ours, theirs))}
    assert [found[name] for name in "xyz"] == pytest.approx(
        metrics.f1_score(ours, theirs, average=None)
    )


def test_a_rare_option_that_collapses_comes_first():
    pairs = compared(["ok"] * 100, ["ok"] * 98 + ["fraud"] * 2)
    worst = by_option(pairs)[0]
    assert agreement(pairs).agreement == 0.98
    assert (worst.option, worst.picked, worst.against_picked, worst.agreement) == ("fraud", 0, 2, 0)


def test_constant_answers_to_different_questions_earn_no_kappa():
    constant = run("a", [case(index, questions={"x": "left", "y": "right"}) for index in range(9)])
    assert agreement(pairs_of(constant, constant)).kappa is None


def test_two_failures_do_not_agree_even_by_chance():
    found = agreement(compared(["x", "y", None, None], ["x", "y", None, None]))
    expected = metrics.cohen_kappa_score(["x", "y", "f1", "f1"], ["x", "y", "f2", "f2"])
    assert (found.agreement, found.kappa) == (0.5, pytest.approx(expected))


def test_breakdowns_by_type_and_question():
    ours = run("a", [case(index, questions={"x": "a", "y": "a", "n": 0.6}) for index in range(4)])
    theirs = run(
        "b", [case(index, questions={"x": "a", "y": "b", "n": True}) for index in range(4)]
    )
    overall, by_type, by_question = breakdown(pairs_of(ours, theirs))
    assert overall.agreement == pytest.approx(2 / 3)
    assert {k: v.agreement for k, v in by_type.items()} == {"choice": 0.5, "noul": 1}
    assert {k: v.agreement for k, v in by_question.items()} == {"x": 1, "y": 0, "n": 1}


def test_repeats_do_not_narrow_the_interval():
    once, thrice = (
        run("a", [case(index, repeat=repeat) for index in range(20) for repeat in range(repeats)])
        for repeats in (1, 3)
    )
    intervals = [agreement(pairs_of(one, one)).agreement_interval for one in (once, thrice)]
    assert intervals[0] == pytest.approx(intervals[1])


def test_an_arm_is_compared_with_its_own_first_repeat():
    cases = [case(0, "a", repeat=1), case(0, "a"), case(1, "a"), case(1, "b", repeat=1)]
    assert (self_agreement(cases).questions, self_agreement(cases).agreement) == (2, 0.5)
    assert self_agreement(cases[1:3]) is None
