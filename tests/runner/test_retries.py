"""A failed case is asked again after the timing, and `check` tells a flake from a fault."""

from collections import Counter

import pytest

from bench.core.errors import CaseError
from bench.workflows.check import check_results

ARMS = "probe,label=old", "probe,label=new"


def failing(probe, **states):
    """By label, how many times each case fails before it is answered."""
    calls = Counter()

    def on_answer(label, request):
        calls[label, request.state] += 1
        times = {f"state {n}": times for n, times in states.get(label, {}).items()}
        if calls[label, request.state] <= times.get(request.state, 0):
            raise CaseError("timed out")

    probe.on_answer = on_answer


def once(*numbers):
    return dict.fromkeys(numbers, 1)


def verdict(probe, baseline="old"):
    (found,) = check_results(probe.results, baseline=baseline)
    return found.findings[0].verdict


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (once(0, 1, 2, 3, 4, 5), once(6, 7, 8), "pass"),
        (once(6, 7, 8), once(0, 1, 2, 3, 4, 5), "pass"),
        (once(0, 1, 2), {9: 2}, "regressed"),
        ({}, once(*range(6)), "regressed"),
        ({}, once(*range(5)), "inconclusive"),
        (dict.fromkeys(range(10, 20), 2), once(*range(6)), "regressed"),
        ({3: 2}, {3: 2}, "pass"),
    ],
)
def test_a_fault_regresses_and_flakes_are_compared(probe, old, new, expected):
    failing(probe, old=old, new=new)
    probe.compare(ARMS, 80)
    assert verdict(probe) == expected


def test_only_one_sided_failures_are_asked_again_and_they_stay_failures(probe):
    failing(probe, old=once(1), new=once(1, 2))
    found = probe.compare(ARMS, 4)
    assert (probe.measured("old")[4:], probe.measured("new")[4:]) == ([], ["state 2"])
    assert [(row.cases, row.failed, row.flaky) for row in found.summaries] == [(4, 1, 0), (4, 2, 1)]


def test_cases_past_the_cap_are_not_excused(probe):
    failing(probe, old=once(*range(51)), new=once(*range(51, 102)))
    assert len(probe.compare(ARMS, 200).runs[1].retries) == 50
    assert verdict(probe) == "regressed"


def test_resuming_asks_the_rest(probe):
    failing(probe, new=once(1, 2))
    answer = probe.on_answer

    def interrupted(label, request):
        if len(probe.measured("new")) == 6:
            raise KeyboardInterrupt
        answer(label, request)

    probe.on_answer = interrupted
    assert probe.compare(ARMS, 4).interrupted
    assert verdict(probe) == "regressed"
    probe.on_answer = answer
    probe.compare(ARMS, 4, resume=probe.results.group_headers("last"))
    assert probe.measured("new")[4:] == ["state 1", "state 2", "state 2"]
    assert verdict(probe) == "pass"


@pytest.mark.parametrize("keeps_cases", [True, False])
@pytest.mark.parametrize(("times", "expected"), [(1, "pass"), (2, "regressed")])
def test_a_lone_arm_is_asked_again_for_its_history(probe, keeps_cases, times, expected):
    earlier = probe.compare(ARMS[1:], 20).runs[0].header.run
    failing(probe, new={3: times})
    probe.compare(ARMS[1:], 20)
    if not keeps_cases:
        probe.results.run_path(earlier).unlink()
    assert verdict(probe, None) == expected
