import random

import pytest
from invented_runs import case, run
from sklearn import metrics

from bench.analysis.answers.confusion import confusion
from bench.analysis.answers.quality import accuracy
from bench.analysis.matching import picks


def test_the_scores_are_scikit_learns():
    draws = random.Random(0)
    gold, picked = draws.choices("abcd", k=200), draws.choices("abce", k=200)
    table = confusion(zip(gold, picked, strict=True), "choice")
    expected = metrics.precision_recall_fscore_support(gold, picked, zero_division=0)
    ours = [(one.precision or 0, one.recall or 0, one.f1, one.expected) for one in table.options]
    assert ours == [pytest.approx(scores) for scores in zip(*expected, strict=True)]
    assert table.f1 == pytest.approx(metrics.f1_score(gold, picked, average="macro"))
    matrix = metrics.confusion_matrix(gold, picked)
    assert {(cell.expected, cell.picked): cell.times for cell in table.cells} == {
        (down, across): matrix[row, column]
        for row, down in enumerate("abcde")
        for column, across in enumerate("abcde")
        if matrix[row, column]
    }


def test_a_failure_costs_recall_and_is_no_option():
    [score] = confusion([("a", "a"), ("a", None)], "choice").options
    assert (score.precision, score.recall) == (1, 0.5)


def test_always_no_is_accurate_and_has_no_f1_of_yes():
    found = accuracy(
        picks(run("a", [case(index, False, gold=index == 0) for index in range(50)]).cases)
    )
    assert (found.accuracy, found.yes_f1) == (0.98, 0)
