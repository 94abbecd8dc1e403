"""The promises of docs/ci.md, on a seeded machine that drifts by 17%."""

import pytest
from check_simulation import history_verdicts, paired_verdicts


@pytest.mark.parametrize("metric", ["p50", "throughput"])
def test_paired_spares_unchanged_code_and_catches_a_quarter(metric):
    # Drift that is independent from block to block is the worst case: pairing cancels none of it.
    assert paired_verdicts(1, metric, correlation=0, trials=100)["regressed"] <= 1
    assert paired_verdicts(1.25, metric, correlation=0, trials=100)["regressed"] >= 90


def test_the_fewest_pairs_spare_unchanged_code_too():
    assert paired_verdicts(1, "p50", correlation=0, trials=300, pairs=6)["regressed"] <= 3


@pytest.mark.parametrize("correlation", [0, 0.8])
@pytest.mark.parametrize(
    ("runs", "pinned"), [(1, False), (2, False), (3, False), (10, False), (20, False), (10, True)]
)
def test_history_spares_unchanged_code(runs, pinned, correlation):
    assert history_verdicts(1, runs, correlation, trials=500, pinned=pinned)["regressed"] <= 5


def test_history_proves_only_about_a_doubling():
    assert history_verdicts(1.25, 10, correlation=0, trials=200)["regressed"] < 20
    assert history_verdicts(3, 10, correlation=0, trials=200)["regressed"] > 180
