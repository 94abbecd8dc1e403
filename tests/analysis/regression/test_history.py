import numpy as np
import pytest
from scipy import stats

from bench.analysis.regression.history import (
    Noise,
    estimate_noise,
    history_slowdown,
    runs_to_settle,
)


def test_the_interval_is_students_prediction_interval():
    costs = np.random.default_rng(0).lognormal(4, 0.1, 12)
    logs = np.log(costs)
    predicted = stats.t.interval(0.99, 11, logs.mean(), logs.std(ddof=1) * np.sqrt(1 + 1 / 12))
    slowdown = history_slowdown(80, costs, estimate_noise(costs))
    assert slowdown.ratio == pytest.approx(80 / stats.gmean(costs))
    assert slowdown.interval == pytest.approx(tuple(80 / np.exp(predicted[::-1])))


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
    assert low < 0.99 < 1.01 < high


def test_a_creep_is_not_noise_round_its_trend():
    creep = [100 * 1.03**day * (1.01 if day % 2 else 1) for day in range(12)]
    assert estimate_noise(creep).spread > 0.1
    assert estimate_noise(creep, detrend=True).spread < 0.01


def test_more_runs_settle_only_what_the_noise_allows():
    noise = Noise(0.02, 2)
    needed = runs_to_settle(1.0, 0.1, noise, runs=3)
    margins = [Noise(0.02, runs - 1).margin(runs) for runs in (needed - 1, needed)]
    assert margins[0] > np.log(1.1) > margins[1]
    assert runs_to_settle(1.0, 0.1, Noise(0.17, 9), runs=10) is None
