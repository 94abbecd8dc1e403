"""Invented worlds whose truth is known play against the verdicts of `compare` and `check`."""

import pytest
from check_simulation import flaky_verdicts
from verdict_worlds import FLAWS, SPEED_FLAWS, rates


@pytest.mark.engines
@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_candidate_gets_through_1_time_in_20_at_most(flaw):
    yes, passed = rates(flaw, trials=40)
    assert (passed if flaw in SPEED_FLAWS else yes) <= 0.05


@pytest.mark.engines
def test_a_sound_candidate_with_enough_cases_gets_through():
    assert min(rates(None, trials=10, states=1_000)) >= 0.9


def test_flakes_are_a_regression_only_if_the_candidate_has_more():
    assert flaky_verdicts(0.01, 0.01, cases=300, trials=30)["regressed"] <= 3
    assert flaky_verdicts(0.01, 0.1, cases=300, trials=10) == {"regressed": 10}
