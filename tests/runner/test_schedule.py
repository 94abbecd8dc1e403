import json
import threading
import time
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest
from probe_backend import QUESTIONS, make_task

from bench.arms.contract import Reply
from bench.core.errors import BenchError, CaseError
from bench.core.questions import Noul, Score
from bench.runner.schedule import arrivals_s, split_blocks, turn_order
from bench.settings.model import Settings


@pytest.mark.parametrize(
    ("cases", "parallel", "rate", "sizes"),
    [
        (3, 1, None, [1, 1, 1]),
        (60, 8, None, [10] * 6),
        (50, 2, None, [8, 8, 9, 8, 8, 9]),
        (20, 8, None, [10, 10]),
        (3, 8, None, [3]),
        (60, 1, 5, [60]),
    ],
)
def test_blocks(cases, parallel, rate, sizes):
    blocks = split_blocks(list(range(cases)), parallel, Settings(rate=rate))
    assert [len(block) for block in blocks] == sizes
    assert [case for block in blocks for case in block] == list(range(cases))


@pytest.mark.parametrize("arms", range(1, 8))
def test_each_arm_takes_each_place_and_follows_each_other_equally_often(arms):
    orders = [turn_order(arms, block) for block in range(2 * arms)]
    places = Counter(place for order in orders for place in enumerate(order))
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert list(places.values()) == [2] * arms * arms
    assert list(neighbours.values()) == [2] * arms * (arms - 1)


def test_arrivals_are_poisson_and_seeded():
    times = list(islice(arrivals_s(40, seed=1, repeat=0), 20_000))
    gaps = np.diff(times)
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 40, 1 / 40), rel=0.03)
    assert (
        list(islice(arrivals_s(40, 1, 0), 5)) == times[:5] != list(islice(arrivals_s(40, 2, 0), 5))
    )


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
@pytest.mark.parametrize(("field", "flag"), [("rate", "--rate"), ("deadline", "--deadline")])
def test_a_senseless_load_is_refused(field, flag, value):
    with pytest.raises(BenchError, match=flag):
        Settings(**{field: value})


TWO = ["probe,label=a", "probe,label=b"]


def test_arms_take_turns_in_mirrored_order(probe):
    first, second = probe.compare(TWO, 4).runs
    answers = [label for label, name, _ in probe.events if name == "answer"]
    assert "".join(answers[-8:]) == "abbabaab"
    assert [(c.id, c.block) for c in first.cases] == [(c.id, c.block) for c in second.cases]
    assert first.header.group == second.header.group
    assert first.header.load_s > 0 and first.header.first_call_ms > 0
    assert len(probe.calls("take_turn")) == 1 + 4
    assert len(probe.calls("close")) == len(probe.calls("close", "b")) == 1


def test_no_state_is_measured_from_a_warm_up_or_an_earlier_repeat(probe):
    (run,) = probe.compare(task=2, settings=Settings(repeat=2)).runs
    measured = {"state 0": "0", "state 1": "1"}
    story = [
        "F" if name == "forget" else measured.get(state, "w")
        for _, name, state in probe.events
        if name in ("answer", "forget")
    ]
    assert "".join(story) == "www01Fww01"
    assert [(case.repeat, case.block) for case in run.cases] == [(0, 0), (0, 1), (1, 2), (1, 3)]


def test_every_thread_that_is_measured_was_warmed_up(probe):
    together = threading.Barrier(4)

    def meet(label, request):
        if request.state in ("state 0", "state 1", "state 2", "state 3"):
            together.wait(10)  # which only four calls in flight can pass

    probe.on_answer = meet
    comparison = probe.compare(task=32, parallel=4)
    measured = set(probe.measured())
    threads = {True: set(), False: set()}
    for (_, state), thread in probe.threads.items():
        threads[state in measured].add(thread)
    assert comparison.failed == 0 and len(probe.measured()) == 32
    assert len(threads[True]) == 4 and threads[True] == threads[False]


def test_a_case_is_on_disk_as_sent_before_it_is_asked(probe):
    last_rows = []

    def look(label, request):
        for path in probe.results.runs_folder.iterdir():
            last_rows.append(json.loads(path.read_text().splitlines()[-1]))

    probe.on_answer = look
    probe.compare(task=2)
    assert [(row["kind"], row["id"]) for row in last_rows] == [("sent", "c0"), ("sent", "c1")]


@pytest.mark.parametrize(
    ("raised", "recorded"),
    [
        (CaseError("too long"), "too long"),
        (KeyError("state 1"), "KeyError: '***'"),
        (SystemExit(3), "SystemExit: 3"),
        (ValueError("\ud800"), "ValueError: ?"),
    ],
)
def test_a_failing_case_is_recorded_and_the_run_goes_on(probe, raised, recorded):
    def fail(label, request):
        if request.state == "state 1":
            raise raised

    probe.on_answer = fail
    comparison = probe.compare(task=3)
    assert [case.error for case in comparison.runs[0].cases] == [None, recorded, None]
    assert comparison.failed == 1 and comparison.summaries[0].complete


def test_a_reply_that_does_not_answer_the_question_fails_its_case(probe):
    questions = {**QUESTIONS, "yes": Noul(), "level": Score(criteria=["low", "high"])}
    good = {
        "queue": {"type": "choice", "choice": "billing"},
        "yes": {"type": "noul", "noul": 0.2},
        "level": {"type": "score", "score": 1},
    }
    billing = good["queue"]
    faults = [
        ({"yes": None}, "'yes' is missing"),
        ({"queue": good["yes"]}, "'queue' is not of the type 'choice'"),
        ({"queue": "billing"}, "'queue' is not of the type 'choice'"),
        ({"queue": {"type": "choice", "choice": "sales"}}, "not one of the options"),
        ({"queue": {**billing, "probabilities": {"sales": 1}}}, "exactly the question's options"),
        (
            {"queue": {**billing, "probabilities": {"billing": float("nan"), "technical": 0}}},
            "not all numbers from 0 to 1",
        ),
        ({"queue": {**billing, "confidence": float("inf")}}, "not a number"),
        ({"queue": {**billing, "extra": object()}}, "wrong type"),
        ({"yes": {"type": "noul", "noul": 1.5}}, "from 0 to 1"),
        ({"level": {"type": "score", "score": "1"}}, "from 0 to 1"),
    ]
    replies = [(Reply(answers=good | change), error) for change, error in faults]
    replies += [(Reply(answers=good, prompt_tokens="many"), "wrong type"), (good, "bench.Reply")]
    by_state = {f"state {n}": reply for n, (reply, _) in enumerate(replies)}
    probe.on_answer = lambda label, request: by_state.get(request.state)

    cases = probe.compare(task=make_task(len(replies), questions)).runs[0].cases
    for case, (_, error) in zip(cases, replies, strict=True):
        assert error in case.error and case.answers == {}


def test_a_fatal_error_ends_the_run_and_keeps_what_was_done(probe):
    def die(label, request):
        if request.state == "state 2":
            raise BenchError("The server is gone.")

    probe.on_answer = die
    with pytest.raises(BenchError, match=r"The server is gone\. .*--resume"):
        probe.compare(task=5, settings=Settings())
    (summary,) = probe.results.summaries()
    assert (summary.cases, summary.complete, len(probe.calls("close"))) == (2, False, 1)


def test_a_queue_cannot_hide_under_rate(probe):
    probe.on_answer = lambda label, request: time.sleep(0.05)
    cases = probe.compare(task=16, settings=Settings(rate=40)).runs[0].cases
    due_s = list(islice(arrivals_s(40, 0, 0), 16))
    assert [case.started_s - cases[0].started_s for case in cases] == pytest.approx(due_s, abs=1e-5)
    # However slow the machine, case n cannot end before n + 1 calls of 50 ms have.
    assert cases[-1].latency_ms >= 16 * 50 - 1000 * due_s[-1] > 4 * 50
    assert cases[-1].wait_ms > 3 * 50 and {case.block for case in cases} == {0}


def test_under_rate_each_arm_meets_the_same_arrivals_and_its_own_deadline(probe):
    load = Settings(rate=0.001, deadline=60)  # the second case would be due long after
    summaries = probe.compare(TWO, 3, settings=load).summaries
    assert [(row.cases, row.unsent, row.complete) for row in summaries] == [(1, 2, False)] * 2


def test_nothing_is_sent_after_the_deadline(probe):
    (summary,) = probe.compare(task=3, settings=Settings(deadline=1e-9)).summaries
    assert (summary.cases, summary.unsent, summary.p50_ms, probe.measured()) == (0, 3, None, [])
