import numpy as np
import pytest
from invented_runs import answering
from scipy import optimize, special
from sklearn import metrics
from sklearn.calibration import calibration_curve

from bench.analysis.compare.calibration import calibration
from bench.analysis.matching import picks

OPTIONS = ["x", "y", "z"]


def overconfident(size, sharpness):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(size, 3))
    golds = np.array(OPTIONS)[rng.multinomial(1, special.softmax(logits, axis=1)).argmax(axis=1)]
    return special.softmax(sharpness * logits, axis=1), golds


def calibrated(shares, golds, temperature=1):
    values = [dict(zip(OPTIONS, row, strict=True)) for row in shares.tolist()]
    cases = answering("decision", values, golds=golds.tolist()).cases
    return calibration(picks(cases), temperature)


def test_figures_equal_scikit_learns():
    shares, golds = overconfident(400, 2)
    found = calibrated(shares, golds)
    assert found.log_loss == pytest.approx(metrics.log_loss(golds, shares))
    assert found.brier == pytest.approx(metrics.brier_score_loss(golds, shares, labels=OPTIONS))
    right = np.array(OPTIONS)[shares.argmax(axis=1)] == golds
    accuracies, probabilities = calibration_curve(right, shares.max(axis=1), n_bins=10)
    sizes = [one.questions for one in found.bins]
    assert [one.accuracy for one in found.bins] == pytest.approx(accuracies)
    assert found.calibration_error == pytest.approx(
        np.average(abs(accuracies - probabilities), weights=sizes)
    )


def test_a_noul_has_two_options():
    nouls, golds = [0.9, 0.2, 0.6, 0.4], [True, False, False, True]
    found = calibration(picks(answering("decision", nouls, golds=golds).cases))
    assert found.brier == pytest.approx(metrics.brier_score_loss(golds, nouls, scale_by_half=False))
    assert found.log_loss == pytest.approx(metrics.log_loss(golds, nouls))


def test_the_temperature_is_fitted_on_one_half_and_judged_on_the_other():
    shares, golds = overconfident(2000, 3)
    fitted = calibrated(shares, golds).temperature

    def loss(temperature, half):
        scaled = shares[half::2] ** (1 / temperature)
        return metrics.log_loss(golds[half::2], scaled / scaled.sum(axis=1, keepdims=True))

    best = optimize.minimize_scalar(loss, bounds=(1, 9), args=(0,), options={"xatol": 1e-3}).x
    assert fitted.value == pytest.approx(best, rel=2e-3) == pytest.approx(3, rel=0.15)
    assert fitted.log_loss_before == pytest.approx(loss(1, 1))
    assert fitted.log_loss_after == pytest.approx(loss(fitted.value, 1))


def test_a_runs_own_temperature_is_taken_in():
    sample = overconfident(100, 2)
    assert calibrated(*sample, 2).temperature.value == 2 * calibrated(*sample).temperature.value


def test_a_probability_of_zero_on_gold_stays_finite():
    shares, golds = overconfident(60, 2)
    shares[:2], golds[:2] = [0.5, 0.5, 0], "z"
    found = calibrated(shares, golds)
    assert found.log_loss == pytest.approx(metrics.log_loss(golds, shares))
    assert np.isfinite(found.temperature.log_loss_after)


def test_few_questions_fit_no_temperature():
    assert calibrated(*overconfident(12, 2)).temperature is None


@pytest.mark.parametrize("value", ["x", True, {"x": 1.0, "y": 0.0}])
def test_generated_and_greedy_answers_are_not_forecasts(value):
    assert calibration(picks(answering("a", [value] * 3, golds="xxx").cases)) is None
