import random

import pytest
from invented_runs import answering, case, pairs_of, run, store
from tracked_runs import invoke

from bench.analysis.answers.switch import may_switch
from bench.analysis.compare.verdict import judge, pair_runs
from bench.report.sentences import gains_and_losses, switch_sentence


def switch(cases, wrong, *, labelled=True, drop=0.01):
    golds = "x" * cases if labelled else None
    candidate = answering("a", "y" * wrong + "x" * (cases - wrong), golds=golds)
    return may_switch(pairs_of(candidate, answering("b", "x" * cases, golds=golds)), drop)


@pytest.mark.parametrize(
    ("cases", "wrong", "answer"), [(400, 0, "yes"), (100, 12, "no"), (100, 0, "not enough data")]
)
def test_the_whole_interval_decides(cases, wrong, answer):
    assert switch(cases, wrong).answer == answer


def test_the_suggested_sample_would_settle_it():
    needed = switch(50, 0).cases_needed
    assert (switch(needed, 0).answer, switch(needed - 50, 0).answer) == ("yes", "not enough data")


def test_a_loss_of_just_the_allowance_is_never_settled():
    assert switch(100, 1).cases_needed is None


def test_without_gold_only_agreement_can_say_yes_and_nothing_says_no():
    assert switch(400, 0, labelled=False).answer == "yes"
    assert switch(400, 200, labelled=False).answer == "not enough data"


def ruling(new, old, drop=0.01):
    verdict = judge(pair_runs([new, old], old.header.label), max_accuracy_drop=drop)
    [pair] = verdict.pairs
    return " ".join([switch_sentence(pair, pair.switch, {}), *gains_and_losses(verdict, pair)])


@pytest.mark.parametrize("missed", [0, 1, 3])
def test_a_yes_names_the_option_that_fell(missed):
    golds = "y" * 10 + "x" * 390
    new = answering("a", "x" * missed + golds[missed:], golds=golds)
    text = ruling(new, answering("b", golds, golds=golds), drop=0.05)
    assert "? Yes." in text
    assert ("Watch q=y: its accuracy fell" in text) == (missed == 3)


def failing(label, failed, cases=1000, **fields):
    return answering(label, [None] * failed + ["x"] * (cases - failed), golds="x" * cases, **fields)


@pytest.mark.parametrize(
    ("new", "old", "answer"),
    [
        (failing("a", 990), failing("b", 990), "Not enough data. b failed on too many"),
        (failing("a", 11), failing("b", 0), "No. Its failed cases"),
        (failing("a", 2), failing("b", 2), "Yes."),
        (failing("a", 0, planned_cases=1001), failing("b", 0), "Not enough data. A run is inc"),
        (failing("a", 0), failing("b", 0, planned_cases=1001), "Not enough data. A run is inc"),
    ],
)
def test_failures_and_missing_cases_earn_no_yes(new, old, answer):
    assert f"? {answer}" in ruling(new, old)


def test_a_baseline_that_was_down_hides_no_loss():
    new = answering("a", "x" * 800 + "y" * 200, golds="x" * 1000)
    assert "? No. It loses more" in ruling(new, failing("b", 400))


def with_misses(label, cases, misses, labelled=None):
    """`misses` has, by question, the cases that are answered wrong."""
    gold = dict.fromkeys(misses if labelled is None else labelled, "x")
    answers = (
        {name: "xy"[index in them] for name, them in misses.items()} for index in range(cases)
    )
    return run(
        label, [case(index, questions=answer, gold=gold) for index, answer in enumerate(answers)]
    )


def test_one_question_cannot_fall_behind_the_gain_of_another(tmp_path):
    new = with_misses("new", 200, {"queue": range(40), "refund": ()})
    old = with_misses("old", 200, {"queue": (), "refund": range(100)})
    said = ruling(new, old)
    assert "No. It loses more than 1 point of accuracy on 'queue'." in said
    assert "accuracy on 'refund' (+50.0). Lost: accuracy on 'queue' (-20.0)" in said

    flags = "--baseline", "old", "--results", store(tmp_path / "r.jsonl", new, old).path
    done = invoke("check", *flags, "--max-accuracy-drop", 1)
    assert done.exit_code == 1
    assert "It loses more than 1 point of accuracy on 'queue'." in " ".join(done.stdout.split())
    assert invoke("check", *flags, "--max-accuracy-drop", 45).exit_code == 0
    assert "agreement on refund" in invoke("check", *flags, "--max-agreement-drop", 40).stdout


def test_a_fall_of_unproven_size_withholds_the_yes():
    new = with_misses("new", 200, {"queue": range(14), "refund": ()})
    old = with_misses("old", 200, {"queue": (), "refund": range(100)})
    assert "Not enough data. It is worse on 'queue', perhaps" in ruling(new, old, drop=0.05)


def test_gold_for_one_question_does_not_vouch_for_another():
    new = with_misses("new", 400, {"queue": (), "mood": range(200)}, labelled=["queue"])
    old = with_misses("old", 400, {"queue": (), "mood": ()}, labelled=["queue"])
    assert "Not enough data. Too many answers to 'mood' differ where no label" in ruling(new, old)


def test_many_questions_give_no_more_false_alarms_than_one():
    draws = random.Random(0)

    def arm(label):
        return with_misses(label, 50, {f"q{n}": draws.sample(range(50), 10) for n in range(40)})

    switches = [may_switch(pairs_of(arm("a"), arm("b")), 0) for _ in range(20)]
    assert sum(switch.obstacle == "fall" for switch in switches) <= 1
