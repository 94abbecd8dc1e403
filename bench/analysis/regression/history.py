"""The slowdown of one run against earlier ones, with the spread between runs as the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bench.analysis.intervals import Floats
from bench.analysis.regression.slowdown import Slowdown

# Runs made close together share their drift, which hides some noise: hence stricter than 95%.
CONFIDENCE = 0.99
# A fitted trend hides still more of it.
TREND_CONFIDENCE = 0.999
WINDOW_RUNS = 20
ENOUGH_RUNS = 10
ASSUMED_SPREAD = 0.17
"""What a shared cloud machine shows. It stands in for the runs that are short of `ENOUGH_RUNS`."""
_LEAST_SPREAD = 0.005


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a run's log cost."""

    spread: float
    degrees_of_freedom: float
    confidence: float = CONFIDENCE
    assumed: bool = False

    def margin(self, baseline_runs: int) -> float:
        """Half the prediction interval for one new run, in logs."""
        quantile = float(stdtrit(self.degrees_of_freedom, (1 + self.confidence) / 2))
        return quantile * self.spread * math.sqrt(1 + 1 / baseline_runs)


def estimate_noise(costs: Sequence[float], detrend: bool = False) -> Noise:
    """The estimate that gives the narrowest interval.

    `detrend` allows the spread round a straight line, so that a creep is not called noise.
    """
    logs = np.log(costs)
    squares, freedom = float(len(logs) * logs.var()), len(logs) - 1
    estimates = []
    if freedom:
        estimates.append(Noise(_spread(squares, freedom), freedom))
    if (missing := ENOUGH_RUNS - len(logs)) > 0:
        padded = _spread(squares + missing * ASSUMED_SPREAD**2, freedom + missing)
        estimates.append(Noise(padded, freedom + missing, assumed=True))
    if detrend and len(logs) > 2:
        estimates.append(_round_trend(logs))
    return min(estimates, key=lambda noise: noise.margin(1))


def _round_trend(logs: Floats) -> Noise:
    """A line also absorbs slow drift. Neighbours then err alike, and so count as fewer runs."""
    order = np.arange(len(logs))
    residuals = logs - np.polyval(np.polyfit(order, logs, 1), order)
    squares = float(residuals @ residuals)
    alike = max(0.0, float(residuals[1:] @ residuals[:-1]) / squares) if squares else 0.0
    freedom = (len(logs) - 2) * (1 - alike) / (1 + alike)
    return Noise(_spread(squares, freedom), freedom, TREND_CONFIDENCE)


def _spread(squares: float, freedom: float) -> float:
    return max(math.sqrt(squares / freedom), _LEAST_SPREAD)


def history_slowdown(cost: float, baseline_costs: Sequence[float], noise: Noise) -> Slowdown:
    ratio = cost / math.exp(np.log(baseline_costs).mean())
    factor = math.exp(noise.margin(len(baseline_costs)))
    return Slowdown(ratio, (ratio / factor, ratio * factor), noise.confidence)


def runs_to_settle(ratio: float, tolerance: float, noise: Noise, runs: int) -> int | None:
    """How many earlier runs as noisy as these would decide this ratio. None if no number would."""
    distance = abs(math.log(ratio / (1 + tolerance)))
    enough = (
        count
        for count in range(max(runs + 1, 2), WINDOW_RUNS + 1)
        if Noise(noise.spread, count - 1).margin(count) < distance
    )
    return next(enough, None)
