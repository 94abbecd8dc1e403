import pytest
from invented_runs import answering, case, run, typical_pair

from bench.analysis.compare.verdict import judge, pair_runs
from bench.report.advice import Commands
from bench.report.arm_warnings import advice

VARIED = "xy" * 100


def warnings(*runs):
    return advice(judge(pair_runs(runs)), Commands())


def test_a_sound_comparison_has_none():
    assert warnings(*(answering(name, VARIED, golds=VARIED) for name in "ab")) == []


def with_mass(mass):
    answers = {"q": {"type": "noul", "noul": 0.7, "x_option_mass": mass}}
    return run("a", [case(0, 0.7, answers=answers)])


@pytest.mark.parametrize(
    ("arm", "start"),
    [
        (
            answering("a", "xyxy", golds="xxxy"),
            "a: accuracy overall is no better than that of a constant answer.",
        ),
        (answering("a", "x" * 10), "a: the answer is always the same for 'q' (x),"),
        (with_mass(0.04), "a: low option mass on 'q'. The options get as little as 4%"),
        (answering("a", ["x", None]), "a: 1 of 2 cases failed,"),
        (answering("a", "x", planned_cases=2), "a: the run is incomplete."),
    ],
)
def test_warnings_about_an_arm(arm, start):
    [warning] = warnings(arm)
    assert warning.startswith(start)


def test_one_answer_is_fine_where_gold_has_one_too():
    assert warnings(answering("a", "x" * 10, golds="x" * 10)) == []


def test_a_rare_option_that_collapses():
    [warning] = warnings(answering("a", VARIED + "zxxxxxx"), answering("b", VARIED + "z" * 7))
    assert warning.startswith("a and b mostly differ on q=z (1 against 7 picks),")


@pytest.mark.parametrize("times", [5, 400])
def test_an_option_that_is_never_picked_shows_at_any_agreement(times):
    found = warnings(answering("a", VARIED + "x" * times), answering("b", VARIED + "z" * times))
    assert found[0].startswith(f"a never gives these answers, which b gives: q=z ({times} times).")


def test_one_case_repeated_is_no_option_that_is_never_picked():
    arms = (run(label, [case(0, label, repeat=repeat) for repeat in range(9)]) for label in "ab")
    assert not any("never picks" in warning for warning in warnings(*arms))


@pytest.mark.parametrize("theirs", ["xy" * 5, "xy" * 4 + "yx", "xy" * 14 + "xx"])
def test_the_suggested_number_of_cases_is_enough(theirs):
    def repeated(cases):
        return warnings(answering("a", ("xy" * 500)[:cases]), answering("b", (theirs * 99)[:cases]))

    [warning] = repeated(len(theirs))
    assert repeated(int(warning.removeprefix("Too few cases: it takes about ").split()[0])) == []


def test_too_few_blocks():
    said = warnings(answering("a", "xy"), answering("b", "xy"))[-1]
    assert said.endswith("At this --parallel, it takes 6 different messages.")


def test_an_arm_that_shares_nothing_is_set_apart():
    found = warnings(*typical_pair(), run("other", [case(900)]))
    assert found[0] == "other shares no case with decision, so it stands apart."
