"""What `compare` and `report` say first, and what they say only once."""

import pytest
from invented_runs import answering, case, run

from bench.analysis.compare.verdict import judge, pair_runs
from bench.report.advice import Commands
from bench.report.arm_warnings import advice
from bench.report.verdict import doubts, opening, verdict_json

GOLD = "xy" * 100


def verdict(*runs):
    return judge(pair_runs(runs))


def arm(label, ms, answers=GOLD, golds=GOLD, **fields):
    return answering(label, answers, golds=golds, ms=ms, **fields)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("spoilt", ["yx" * 20, [None] * 40])
def test_the_fastest_arm_that_is_not_less_accurate_is_named_first(order, spoilt):
    arms = arm("slow", 400), arm("quick", 100), arm("hasty", 10, [*spoilt, *GOLD[40:]])
    found = verdict(*arms[::order])
    assert next(opening(found)).text.startswith(
        "quick is the fastest arm that is not shown to be less accurate. hasty is faster, but "
        "less accurate. quick is 4.0× as fast as slow"
    )
    assert verdict_json(found, Commands())["fastest"] == "quick"


def test_without_gold_the_fastest_is_not_called_accurate():
    found = verdict(*(arm(label, ms, golds=None) for label, ms in (("a", 9), ("b", 3), ("c", 5))))
    assert next(opening(found)).text.startswith("b is the fastest arm. With no gold, accuracy")


def test_a_constant_answer_is_named_in_place_of_agreement():
    first, figures = opening(verdict(arm("a", 1, "x" * 200), arm("b", 2, "xy" * 4 + "x" * 192)))
    assert first.text.startswith("a is no better than a constant answer.")
    assert figures.tiles[1:] == [("50%", "accuracy of a"), ("50%", "accuracy of a constant answer")]


def test_a_difference_in_precision_is_said_once():
    halves = (arm(label, 1, engine={"dtype": "float16"}) for label in "bc")
    assert doubts(verdict(arm("a", 1), *halves)) == [
        "Precision differs: a has float32, b has float16, c has float16. "
        "Give them all the same dtype."
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"engine": {"dtype": "q8_0"}},
        {"engine": {"dtype": "float16"}, "settings": {"keys": {"gguf": "model.gguf"}}},
    ],
)
def test_a_chosen_file_gets_no_advice_on_dtype(fields):
    (said,) = doubts(verdict(arm("a", 1), arm("b", 1, **fields)))
    assert "Give" not in said


@pytest.mark.parametrize(("method", "is_advised"), [("branch", True), ("record", False)])
def test_a_template_is_advised_only_where_it_is_used(method, is_advised):
    answers = {"q": {"type": "choice", "choice": "a", "x_option_mass": 0.1}}
    (said,) = advice(
        verdict(run("decision", [case(0, answers=answers)], method=method)), Commands()
    )
    assert "low option mass" in said
    assert ("--template" in said) == is_advised
