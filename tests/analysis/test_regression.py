import numpy as np
import pytest
from check_simulation import history_verdicts, paired_verdicts
from scipy import stats

from bench.analysis.gate.slowdown import (
    Noise,
    Slowdown,
    estimate_noise,
    history_slowdown,
    paired_slowdown,
    pairs_to_settle,
    runs_to_settle,
    without_outliers,
)
from bench.analysis.speed import PairedBlocks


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


@pytest.mark.parametrize("metric", ["p50", "throughput"])
def test_too_few_pairs_give_no_interval(metric):
    few, enough = blocks_of(*noisy(5, 5)), blocks_of(*noisy(6, 5))
    slowdown = paired_slowdown(few, metric)
    assert slowdown.interval is None
    assert pairs_to_settle(few, slowdown, 0.1) == 6
    assert paired_slowdown(enough, metric).verdict(0.1) == "regressed"


def test_a_tail_needs_the_cases_that_it_needs_everywhere():
    assert paired_slowdown(blocks_of(*noisy(58, 5)), "p95") is None
    assert paired_slowdown(blocks_of(*noisy(59, 5)), "p95").verdict(0.1) == "regressed"


def test_spikes_go_and_ordinary_noise_stays():
    quiet = [100, 103, 98, 101, 96, 104, 99, 102]
    assert without_outliers([*quiet[:3], 300, 30, *quiet[3:]]) == quiet
    assert without_outliers(costs := list(noisy(20)[0])) == costs


def test_an_interval_twice_too_wide_needs_four_times_the_pairs_and_as_many_to_spare():
    blocks = blocks_of(*noisy(50))
    assert pairs_to_settle(blocks, Slowdown(1, (0.8, 1.2101), 0.95), 0.1) == 401
    assert pairs_to_settle(blocks, Slowdown(1.21, (0.9999, 1.5), 0.95), 0.1) == 401
    assert pairs_to_settle(blocks, Slowdown(1.1, (1.0, 1.2), 0.95), 0.1) is None


def test_nothing_measured_gives_no_slowdown():
    assert paired_slowdown(blocks_of([], []), "p50") is None
    assert paired_slowdown(blocks_of([0] * 9, [1] * 9), "p50") is None


def test_the_interval_is_students_prediction_interval():
    costs = np.random.default_rng(0).lognormal(4, 0.1, 12)
    logs = np.log(costs)
    predicted = stats.t.interval(0.99, 11, logs.mean(), logs.std(ddof=1) * np.sqrt(1 + 1 / 12))
    slowdown = history_slowdown(80, costs, estimate_noise(costs))
    assert slowdown.ratio == pytest.approx(80 / stats.gmean(costs))
    upper = stats.t.interval(0.93, 11, logs.mean(), logs.std(ddof=1) * np.sqrt(1 + 1 / 12))[0]
    assert slowdown.interval == pytest.approx((80 / np.exp(predicted[1]), 80 / np.exp(upper)))


@pytest.mark.parametrize(("cost", "verdict"), [(100, "inconclusive"), (300, "regressed")])
def test_one_run_is_assumed_to_be_noisy(cost, verdict):
    noise = estimate_noise([100])
    assert noise == Noise(pytest.approx(0.17), 9, assumed=True)
    assert history_slowdown(cost, [100], noise).verdict(0.1) == verdict


def test_a_few_steady_runs_prove_a_quiet_machine():
    costs = [100, 101, 100.5, 99.5]
    noise = estimate_noise(costs)
    assert not noise.assumed
    assert history_slowdown(100, costs, noise).verdict(0.1) == "pass"
    assert history_slowdown(125, costs, noise).verdict(0.1) == "regressed"


def test_identical_runs_still_give_an_interval_some_width():
    low, high = history_slowdown(50, [50] * 12, estimate_noise([50] * 12)).interval
    assert low < 0.995 < 1.005 < high


def test_a_creep_is_not_noise_round_its_trend():
    creep = [100 * 1.03**day * (1.01 if day % 2 else 1) for day in range(12)]
    assert estimate_noise(creep).spread > 0.1
    assert estimate_noise(creep, detrend=True).spread < 0.01


def test_more_runs_settle_only_what_the_noise_allows():
    noise = Noise(0.04, 2)
    needed = runs_to_settle(1.0, 0.1, noise, runs=3)
    margins = [Noise(0.04, runs - 1, 0.93).margin(runs) for runs in (needed - 1, needed)]
    assert margins[0] > np.log(1.1) > margins[1]
    assert runs_to_settle(1.0, 0.1, Noise(0.17, 9), runs=10) is None


def test_paired_spares_unchanged_code_and_catches_a_quarter():
    # Drift that is independent from block to block is the worst case: pairing cancels none of it.
    assert paired_verdicts(1, correlation=0, trials=100, pairs=60)["regressed"] <= 1
    assert paired_verdicts(1.25, correlation=0, trials=20)["regressed"] == 20


def test_the_fewest_pairs_spare_unchanged_code_too():
    assert paired_verdicts(1, correlation=0, trials=300, pairs=6)["regressed"] <= 3


@pytest.mark.parametrize("correlation", [0, 0.8])
@pytest.mark.parametrize(("runs", "pinned"), [(1, False), (3, False), (10, False), (10, True)])
def test_history_spares_unchanged_code(runs, pinned, correlation):
    assert history_verdicts(1, runs, correlation, trials=100, pinned=pinned)["regressed"] <= 5


def test_history_proves_only_about_a_doubling():
    assert history_verdicts(1.25, 10, correlation=0, trials=50)["regressed"] < 5
    assert history_verdicts(3, 10, correlation=0, trials=50)["regressed"] > 40


@pytest.mark.parametrize("spread", [0.02, 0.05, 0.17])
@pytest.mark.parametrize("runs", [2, 4])
def test_a_slowdown_of_just_the_tolerance_seldom_passes_against_history(runs, spread):
    assert history_verdicts(1.101, runs, 0, trials=200, spread=spread)["pass"] <= 12
