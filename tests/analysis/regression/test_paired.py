import numpy as np
import pytest
from scipy import stats

from bench.analysis.blocks import PairedBlocks
from bench.analysis.regression.paired import paired_slowdown, pairs_to_settle
from bench.analysis.regression.slowdown import Slowdown


def blocks_of(before, after, cases_per_block=1):
    before, after = (np.repeat(np.asarray(ms, float), cases_per_block) for ms in (before, after))
    block = np.arange(len(before)) // cases_per_block
    return PairedBlocks(block, after, before, after / 1000, before / 1000)


def noisy(pairs, slowdown=1.0):
    before, after = np.random.default_rng(0).lognormal(4, 0.17, (2, pairs))
    return before, after * slowdown


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((0.9, 1.09), "pass"),
        ((1.11, 1.3), "regressed"),
        ((1.05, 1.3), "inconclusive"),
        ((1.0, 1.1), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_only_a_whole_interval_decides(interval, verdict):
    assert Slowdown(1.15, interval, 0.95).verdict(0.1) == verdict


def test_the_interval_is_scipys_paired_bootstrap():
    before, after = noisy(401, 1.25)
    expected = stats.bootstrap(
        (before, after),
        lambda a, b, axis: np.median(b, axis=axis) / np.median(a, axis=axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        rng=1,
    ).confidence_interval
    slowdown = paired_slowdown(blocks_of(before, after), "p50")
    assert slowdown.ratio == pytest.approx(np.median(after) / np.median(before))
    assert slowdown.interval == pytest.approx(tuple(expected), rel=0.01)


def test_cases_that_share_a_block_are_not_independent_evidence():
    single = paired_slowdown(blocks_of(*noisy(12)), "p50")
    crowded = paired_slowdown(blocks_of(*noisy(12), cases_per_block=32), "p50")
    assert crowded.interval == pytest.approx(single.interval, rel=0.03)


def test_a_slow_tail_moves_p95_and_throughput_but_not_p50():
    blocks = blocks_of([10] * 400, [10, 10, 10, 10, 50] * 80)
    ratios = [paired_slowdown(blocks, metric).ratio for metric in ("p50", "p95", "throughput")]
    assert ratios == pytest.approx([1, 5, 1.8])


@pytest.mark.parametrize(("metric", "least"), [("p50", 6), ("throughput", 6), ("p95", 100)])
def test_too_few_pairs_give_no_interval(metric, least):
    few, enough = blocks_of(*noisy(least - 1, 5)), blocks_of(*noisy(least, 5))
    slowdown = paired_slowdown(few, metric)
    assert slowdown.interval is None
    assert pairs_to_settle(few, metric, slowdown, 0.1) == least
    assert paired_slowdown(enough, metric).verdict(0.1) == "regressed"


def test_an_interval_twice_too_wide_needs_four_times_the_pairs_and_as_many_to_spare():
    blocks = blocks_of(*noisy(50))
    assert pairs_to_settle(blocks, "p50", Slowdown(1, (0.8, 1.2101), 0.95), 0.1) == 401
    assert pairs_to_settle(blocks, "p50", Slowdown(1.21, (0.9999, 1.5), 0.95), 0.1) == 401
    assert pairs_to_settle(blocks, "p50", Slowdown(1.1, (1.0, 1.2), 0.95), 0.1) is None


def test_nothing_measured_gives_no_slowdown():
    assert paired_slowdown(blocks_of([], []), "p50") is None
    assert paired_slowdown(blocks_of([0] * 9, [1] * 9), "p50") is None
