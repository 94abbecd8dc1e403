"""How much slower a run is than its baseline, with an interval.

The interval comes from paired blocks if the arms took turns, and else from the spread between runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean, linear_regression, median
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from bench.analysis.gate.history import Metric
from bench.analysis.intervals import Floats, Interval, ratio_interval
from bench.analysis.speed import MIN_PAIRED_BLOCKS, QUANTILES, PairedBlocks, min_samples

CheckVerdict = Literal["pass", "regressed", "inconclusive"]


@dataclass(frozen=True)
class Slowdown:
    """The candidate's cost divided by the baseline's. Above 1 is slower, for throughput too."""

    ratio: float
    interval: tuple[float, float] | None
    confidence: float

    def verdict(self, tolerance: float) -> CheckVerdict:
        if self.interval and self.interval[1] < 1 + tolerance:
            return "pass"
        if self.interval and self.interval[0] > 1 + tolerance:
            return "regressed"
        return "inconclusive"


PAIRED_CONFIDENCE = 0.95
_RESAMPLES = 1_000
_CELLS_AT_ONCE = 50_000
_MAX_GROWTH = 100


def paired_costs(blocks: PairedBlocks, metric: Metric) -> tuple[float, float]:
    """Return the baseline's and the candidate's cost: milliseconds, or seconds for throughput."""
    if metric == "throughput":
        return float(blocks.against_share_s.sum()), float(blocks.share_s.sum())
    before, after = (
        float(np.quantile(latency_ms, QUANTILES[metric]))
        for latency_ms in (blocks.against_latency_ms, blocks.latency_ms)
    )
    return before, after


def paired_slowdown(blocks: PairedBlocks, metric: Metric) -> Slowdown | None:
    """Estimate the slowdown from paired blocks, or return None if there is too little data."""
    if len(blocks.block) < (1 if metric == "throughput" else min_samples(metric)):
        return None
    before, after = paired_costs(blocks, metric)
    if not (before > 0 and after > 0):
        return None
    ratio = after / before
    if len(blocks.seconds) < MIN_PAIRED_BLOCKS:
        return Slowdown(ratio, None, PAIRED_CONFIDENCE)
    if metric == "throughput":
        return Slowdown(
            ratio, ratio_interval(blocks.seconds, blocks.against_seconds), PAIRED_CONFIDENCE
        )
    low, high = _bootstrap(blocks, QUANTILES[metric])
    return Slowdown(ratio, (min(low, ratio), max(high, ratio)), PAIRED_CONFIDENCE)


def pairs_to_settle(blocks: PairedBlocks, slowdown: Slowdown, tolerance: float) -> int | None:
    """Estimate how many pairs of blocks would decide, or None if the ratio is at the limit."""
    if slowdown.interval is None:
        return MIN_PAIRED_BLOCKS
    distance = math.log((1 + tolerance) / slowdown.ratio)
    half_width = math.log(slowdown.interval[distance > 0] / slowdown.ratio)
    if 2 * half_width**2 >= _MAX_GROWTH * distance**2:
        return None
    # An interval that only just clears the limit would do so half the time. Twice the pairs: 80%.
    return math.ceil(2 * len(blocks.seconds) * (half_width / distance) ** 2)


def _bootstrap(blocks: PairedBlocks, quantile: float) -> Interval:
    """Bootstrap a ratio of quantiles. It resamples whole blocks, whose cases share drift."""
    pairs = len(blocks.seconds)
    random = np.random.default_rng(0)  # the same rows must always get the same verdict
    rounds = min(_RESAMPLES, math.ceil(_RESAMPLES * len(blocks.block) / _CELLS_AT_ONCE))
    resamples = math.ceil(_RESAMPLES / rounds)
    ratios = []
    for _ in range(rounds):
        picks = random.integers(pairs, size=(resamples, pairs))
        picks += pairs * np.arange(resamples)[:, None]
        times_drawn = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        before, after = (
            _resampled_quantiles(latency_ms, blocks.block, times_drawn, quantile)
            for latency_ms in (blocks.against_latency_ms, blocks.latency_ms)
        )
        ratios.append(after / np.maximum(before, np.finfo(float).eps))
    # Plain percentiles are too narrow for few pairs. These are Hesterberg's expanded ones.
    tail = ndtr(stdtrit(pairs - 1, (1 - PAIRED_CONFIDENCE) / 2) * math.sqrt(pairs / (pairs - 1)))
    low, high = np.quantile(np.concatenate(ratios), [tail, 1 - tail])
    return float(low), float(high)


def _resampled_quantiles(
    values: Floats, block: NDArray[np.intp], times_drawn: NDArray[np.intp], quantile: float
) -> Floats:
    """Return a quantile for each row of `times_drawn`, which says how often each block counts."""
    order = np.argsort(values)
    ranks = np.cumsum(np.take(times_drawn, block[order], axis=1), axis=1)
    quantiles: Floats = values[order][np.argmax(ranks >= quantile * ranks[:, -1:], axis=1)]
    return quantiles


# Runs made close together share their drift, which hides some noise: hence stricter than 95%.
HISTORY_CONFIDENCE = 0.99
# A fitted trend hides still more of it.
TREND_CONFIDENCE = 0.999
OUTLIER_CONFIDENCE = 0.9995
PASS_CONFIDENCE = 0.93
"""Two-sided. In simulation, a slowdown of just the tolerance then passes under 1 time in 20."""
BUSY_MACHINE = 1.25
ENOUGH_RUNS = 10
WINDOW_RUNS = 20
ASSUMED_SPREAD = 0.17
"""What a shared cloud machine shows. It stands in for the runs that are short of `ENOUGH_RUNS`."""
_MIN_SPREAD = 0.005


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a run's log cost."""

    spread: float
    degrees_of_freedom: float
    confidence: float = HISTORY_CONFIDENCE
    assumed: bool = False

    def margin(self, baseline_runs: int, tests: int = 1, new_runs: int = 1) -> float:
        """Return half the width of the prediction interval for the mean log cost of `new_runs`."""
        quantile = float(stdtrit(self.degrees_of_freedom, 1 - (1 - self.confidence) / 2 / tests))
        return quantile * self.spread * math.sqrt(1 / new_runs + 1 / baseline_runs)


def estimate_noise(costs: Sequence[float], detrend: bool = False) -> Noise:
    """Estimate the noise between runs in several ways, and keep the narrowest interval.

    `detrend` allows the spread around a straight line, so that a slow creep is not called noise.
    """
    logs = [math.log(cost) for cost in costs]
    mean = fmean(logs)
    squares, degrees = sum((log - mean) ** 2 for log in logs), len(logs) - 1
    estimates = []
    if degrees:
        estimates.append(Noise(_spread(squares, degrees), degrees))
    if (missing := ENOUGH_RUNS - len(logs)) > 0:
        padded = _spread(squares + missing * ASSUMED_SPREAD**2, degrees + missing)
        estimates.append(Noise(padded, degrees + missing, assumed=True))
    if detrend and len(logs) > 2:
        estimates.append(_detrended_noise(logs))
    return min(estimates, key=lambda noise: noise.margin(1))


def _pooled_noise(*groups: Sequence[float]) -> Noise:
    """Estimate the noise from the spread of runs around their own group's mean."""
    squares = sum(math.log(cost / geometric_mean(group)) ** 2 for group in groups for cost in group)
    degrees = sum(len(group) - 1 for group in groups)
    return Noise(_spread(squares, degrees), degrees)


def _detrended_noise(logs: Sequence[float]) -> Noise:
    """Estimate the noise around a linear trend, allowing for autocorrelation."""
    slope, intercept = linear_regression(range(len(logs)), logs)
    residuals = np.array(logs) - (intercept + slope * np.arange(len(logs)))
    squares = float(residuals @ residuals)
    degrees = (len(logs) - 2) * _effective_sample_share(residuals)
    return Noise(_spread(squares, degrees), degrees, TREND_CONFIDENCE)


def _effective_sample_share(residuals: Floats) -> float:
    """Return the effective sample size per run, given the correlation between neighbours."""
    squares = float(residuals @ residuals)
    alike = max(0.0, float(residuals[1:] @ residuals[:-1]) / squares) if squares else 0.0
    return (1 - alike) / (1 + alike)


def _spread(squares: float, degrees: float) -> float:
    return max(math.sqrt(squares / degrees), _MIN_SPREAD)


def without_outliers(costs: Sequence[float]) -> list[float]:
    """Drop up to a quarter of the runs, if they lie outside the others' prediction interval.

    So one bad day can neither move the mean nor widen the spread. The median and its absolute
    deviation would do that too, but on so few runs they need a far wider interval.
    """
    middle = median(costs)
    nearest = sorted(range(len(costs)), key=lambda index: abs(math.log(costs[index] / middle)))
    for kept in range(max(2, len(costs) - math.ceil(len(costs) / 4)), len(costs)):
        others = [costs[index] for index in sorted(nearest[:kept])]
        noise = replace(estimate_noise(others), confidence=OUTLIER_CONFIDENCE)
        if abs(math.log(costs[nearest[kept]] / geometric_mean(others))) > noise.margin(kept):
            return others
    return list(costs)


def history_slowdown(
    cost: float, baseline_costs: Sequence[float], noise: Noise, metrics: int = 1
) -> Slowdown:
    """Estimate the slowdown against earlier runs, with a prediction interval.

    Any one of several `metrics` can raise an alarm, so the lower end allows for their number.
    """
    ratio, runs = cost / geometric_mean(baseline_costs), len(baseline_costs)
    above = replace(noise, confidence=PASS_CONFIDENCE).margin(runs)
    if runs > 1:
        # A run that lands among its baseline's is itself a sign of a quiet machine.
        with_candidate = _pooled_noise([*baseline_costs, cost])
        above = min(above, replace(with_candidate, confidence=PASS_CONFIDENCE).margin(runs))
    interval = ratio * math.exp(-noise.margin(runs, metrics)), ratio * math.exp(above)
    return Slowdown(ratio, interval, noise.confidence)


def pooled_slowdown(
    alone: Slowdown,
    costs: Sequence[float],
    baseline_costs: Sequence[float],
    noise_costs: Sequence[float],
    metrics: int = 1,
) -> Slowdown:
    """Compare several slow runs in a row with the baseline, by a two-sample t interval.

    It returns the last run's slowdown `alone` if that proves more. Pooling never earns a pass.
    """
    ratio, runs = geometric_mean(costs) / geometric_mean(baseline_costs), len(baseline_costs)
    # Where the machine drifts slowly, neighbouring runs err alike, and count as fewer.
    effective = _effective_sample_share(np.log(np.array(noise_costs) / geometric_mean(noise_costs)))
    noise = _pooled_noise(costs, noise_costs)
    half_width = math.exp(noise.margin(runs, metrics, len(costs)) / math.sqrt(effective))
    if alone.interval is None or ratio / half_width <= max(1, alone.interval[0]):
        return alone
    return Slowdown(
        ratio, (ratio / half_width, max(ratio * half_width, alone.interval[1])), HISTORY_CONFIDENCE
    )


def allowing_for_machine(slowdown: Slowdown, machine: float) -> Slowdown:
    """Widen the interval if the fixed workload took `machine` times as long as in the baseline.

    A model's threads wait for each other, so it suffers more from a busy machine than that
    workload does. Hence the square.
    """
    if slowdown.interval is None or 1 / BUSY_MACHINE <= machine <= BUSY_MACHINE:
        return slowdown
    low, high = slowdown.interval
    return replace(slowdown, interval=(low / max(1, machine**2), high / min(1, machine)))


def runs_to_settle(ratio: float, tolerance: float, noise: Noise, runs: int) -> int | None:
    """Estimate how many earlier runs as noisy as these would decide, or None if none would."""
    distance = abs(math.log(ratio / (1 + tolerance)))
    confidence = PASS_CONFIDENCE if ratio < 1 + tolerance else HISTORY_CONFIDENCE
    enough = (
        count
        for count in range(max(runs + 1, 2), WINDOW_RUNS + 1)
        if Noise(noise.spread, count - 1, confidence).margin(count) < distance
    )
    return next(enough, None)
