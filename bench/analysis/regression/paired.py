"""The slowdown of one arm against another that took turns with it."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from bench.analysis.blocks import MIN_PAIRED_BLOCKS, PairedBlocks
from bench.analysis.history import Metric
from bench.analysis.intervals import Floats, Interval, ratio_interval
from bench.analysis.regression.slowdown import Slowdown

CONFIDENCE = 0.95
MIN_P95_CASES = 100
_QUANTILES = {"p50": 0.5, "p95": 0.95}
_RESAMPLES = 1_000
_CELLS_AT_ONCE = 50_000
_MOST_GROWTH = 100


def paired_costs(blocks: PairedBlocks, metric: Metric) -> tuple[float, float]:
    """The baseline's and the candidate's: milliseconds, or wall seconds for throughput."""
    if metric == "throughput":
        return float(blocks.against_share_s.sum()), float(blocks.share_s.sum())
    before, after = (
        float(np.quantile(latency_ms, _QUANTILES[metric]))
        for latency_ms in (blocks.against_latency_ms, blocks.latency_ms)
    )
    return before, after


def paired_slowdown(blocks: PairedBlocks, metric: Metric) -> Slowdown | None:
    """None if the arms answered no case in common, or took no measurable time."""
    if not len(blocks.block):
        return None
    before, after = paired_costs(blocks, metric)
    if not (before > 0 and after > 0):
        return None
    ratio = after / before
    if len(blocks.seconds) < _least_pairs(blocks, metric):
        return Slowdown(ratio, None, CONFIDENCE)
    if metric == "throughput":
        return Slowdown(ratio, ratio_interval(blocks.seconds, blocks.against_seconds), CONFIDENCE)
    low, high = _bootstrap(blocks, _QUANTILES[metric])
    return Slowdown(ratio, (min(low, ratio), max(high, ratio)), CONFIDENCE)


def pairs_to_settle(
    blocks: PairedBlocks, metric: Metric, slowdown: Slowdown, tolerance: float
) -> int | None:
    """How many pairs of blocks would decide this ratio. None if it is too near the tolerance."""
    if slowdown.interval is None:
        return _least_pairs(blocks, metric)
    distance = math.log((1 + tolerance) / slowdown.ratio)
    reach = math.log(slowdown.interval[distance > 0] / slowdown.ratio)
    if 2 * reach**2 >= _MOST_GROWTH * distance**2:
        return None
    # An interval that only just clears the limit would do so half the time. Twice the pairs: 80%.
    return math.ceil(2 * len(blocks.seconds) * (reach / distance) ** 2)


def _least_pairs(blocks: PairedBlocks, metric: Metric) -> int:
    if metric != "p95":
        return MIN_PAIRED_BLOCKS
    carrying_p95 = math.ceil(MIN_P95_CASES * len(blocks.seconds) / len(blocks.block))
    return max(MIN_PAIRED_BLOCKS, carrying_p95)


def _bootstrap(blocks: PairedBlocks, quantile: float) -> Interval:
    """Whole pairs of blocks are resampled, since the cases of a block share its drift."""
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
    tail = ndtr(stdtrit(pairs - 1, (1 - CONFIDENCE) / 2) * math.sqrt(pairs / (pairs - 1)))
    low, high = np.quantile(np.concatenate(ratios), [tail, 1 - tail])
    return float(low), float(high)


def _resampled_quantiles(
    values: Floats, block: NDArray[np.intp], times_drawn: NDArray[np.intp], quantile: float
) -> Floats:
    """One for each row of `times_drawn`, which says how often each block counts."""
    order = np.argsort(values)
    ranks = np.cumsum(np.take(times_drawn, block[order], axis=1), axis=1)
    quantiles: Floats = values[order][np.argmax(ranks >= quantile * ranks[:, -1:], axis=1)]
    return quantiles
