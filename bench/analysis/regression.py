"""Whether latency regressed: a slowdown with its interval, and the rules of `bench check`.

The interval comes from paired blocks if the arms took turns, and else from the spread between runs.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from bench.analysis.history import WINDOW_RUNS, Match, Metric, metric_value
from bench.analysis.intervals import Floats, Interval, ratio_interval
from bench.analysis.matching import both_answered, shared_cases
from bench.analysis.speed import MIN_PAIRED_BLOCKS, PairedBlocks, paired_blocks
from bench.analysis.summary import agreement_row
from bench.results.rows import LatencyRow, Run

Verdict = Literal["pass", "regressed", "inconclusive"]


@dataclass(frozen=True)
class Slowdown:
    """The candidate's cost over the baseline's. Above 1 is slower, for throughput too."""

    ratio: float
    interval: tuple[float, float] | None
    confidence: float

    def verdict(self, tolerance: float) -> Verdict:
        if self.interval and self.interval[1] < 1 + tolerance:
            return "pass"
        if self.interval and self.interval[0] > 1 + tolerance:
            return "regressed"
        return "inconclusive"


PAIRED_CONFIDENCE = 0.95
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
        return Slowdown(ratio, None, PAIRED_CONFIDENCE)
    if metric == "throughput":
        return Slowdown(
            ratio, ratio_interval(blocks.seconds, blocks.against_seconds), PAIRED_CONFIDENCE
        )
    low, high = _bootstrap(blocks, _QUANTILES[metric])
    return Slowdown(ratio, (min(low, ratio), max(high, ratio)), PAIRED_CONFIDENCE)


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
    tail = ndtr(stdtrit(pairs - 1, (1 - PAIRED_CONFIDENCE) / 2) * math.sqrt(pairs / (pairs - 1)))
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


# Runs made close together share their drift, which hides some noise: hence stricter than 95%.
HISTORY_CONFIDENCE = 0.99
# A fitted trend hides still more of it.
TREND_CONFIDENCE = 0.999
ENOUGH_RUNS = 10
ASSUMED_SPREAD = 0.17
"""What a shared cloud machine shows. It stands in for the runs that are short of `ENOUGH_RUNS`."""
_LEAST_SPREAD = 0.005


@dataclass(frozen=True)
class Noise:
    """The standard deviation of a run's log cost."""

    spread: float
    degrees_of_freedom: float
    confidence: float = HISTORY_CONFIDENCE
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


_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class Gate:
    metric: Metric = "p50"
    tolerance: float = 0.1
    max_accuracy_drop: float | None = None
    """In points, as is the next."""
    max_agreement_drop: float | None = None


@dataclass(frozen=True)
class Speed:
    before: float
    after: float
    slowdown: Slowdown
    samples: int
    """Pairs of blocks, or baseline runs."""
    samples_to_settle: int | None
    noise: Noise | None = None


@dataclass(frozen=True)
class Finding:
    """A figure that does not depend on the machine's speed."""

    name: str
    before: float | None
    after: float | None
    verdict: Verdict | None
    """None for a figure that is only reported."""


@dataclass(frozen=True)
class Check:
    match: Match
    gate: Gate
    speed: Speed | None = None
    findings: list[Finding] = field(default_factory=list)

    @property
    def speed_verdict(self) -> Verdict:
        return self.speed.slowdown.verdict(self.gate.tolerance) if self.speed else "inconclusive"

    @property
    def verdict(self) -> Verdict:
        return worst([self.speed_verdict, *(finding.verdict for finding in self.findings)])

    @property
    def unchecked(self) -> bool:
        """Whether something that was asked for had nothing to be compared with."""
        return not self.speed or any(finding.verdict == "inconclusive" for finding in self.findings)


def worst(verdicts: Iterable[Verdict | None]) -> Verdict:
    found = set(verdicts)
    if "regressed" in found:
        return "regressed"
    return "inconclusive" if "inconclusive" in found else "pass"


def check(match: Match, gate: Gate, runs: tuple[Run, Run] | None = None) -> Check:
    """`runs` are the candidate and its newest baseline, which pairing and agreement need."""
    if not match.baselines or not match.candidate.complete:
        return Check(match, gate)
    if match.mode == "paired":
        speed = _paired_speed(*runs, gate) if runs else None
    else:
        speed = _history_speed(match, gate)
    before, after = match.baselines[-1], match.candidate
    failed: Verdict = "regressed" if after.failed > before.failed else "pass"
    findings = [
        Finding("failed_cases", before.failed, after.failed, failed),
        *_counts(before, after, gate, judged=match.mode != "paired"),
    ]
    if after.accuracy is not None or gate.max_accuracy_drop is not None:
        findings.append(_drop("accuracy", before.accuracy, after.accuracy, gate.max_accuracy_drop))
    if runs or gate.max_agreement_drop is not None:
        agreement = agreement_row(*runs).agreement if runs else None
        findings.append(_drop("agreement", 1.0, agreement, gate.max_agreement_drop))
    return Check(match, gate, speed, findings)


def _paired_speed(run: Run, baseline: Run, gate: Gate) -> Speed | None:
    cases = shared_cases(run, baseline)
    blocks = paired_blocks(run, baseline, cases)
    slowdown = paired_slowdown(blocks, gate.metric)
    if slowdown is None:
        return None
    before, after = paired_costs(blocks, gate.metric)
    if gate.metric == "throughput":
        questions = sum(len(case.types) for case, _ in both_answered(cases))
        before, after = questions / before, questions / after
    needed = pairs_to_settle(blocks, gate.metric, slowdown, gate.tolerance)
    return Speed(before, after, slowdown, len(blocks.seconds), needed)


def _history_speed(match: Match, gate: Gate) -> Speed | None:
    power = -1 if gate.metric == "throughput" else 1

    def costs(rows: Sequence[LatencyRow]) -> list[float]:
        return [value**power for row in rows if (value := metric_value(row, gate.metric))]

    after, earlier = metric_value(match.candidate, gate.metric), costs(match.baselines)
    if not after or not earlier:
        return None
    since_pinned = match.noise_runs != match.baselines
    noise = estimate_noise(costs(match.noise_runs) or earlier, detrend=since_pinned)
    slowdown = history_slowdown(after**power, earlier, noise)
    needed = runs_to_settle(slowdown.ratio, gate.tolerance, noise, len(earlier))
    return Speed(geometric_mean(earlier) ** power, after, slowdown, len(earlier), needed, noise)


def _counts(before: LatencyRow, after: LatencyRow, gate: Gate, judged: bool) -> Iterator[Finding]:
    """Paired arms may be unlike engines, and there the clock is sharp enough to judge alone."""
    names = ["prompt_tokens", "generated_tokens"]
    if after.parallel == 1:  # under load, passes depend on which cases happen to share a batch
        names.append("forward_passes")
    for name in names:
        old, new = _per_case(before, name), _per_case(after, name)
        if old is not None and new is not None and (old or new):
            grew = (new / old if old else math.inf) > 1 + gate.tolerance + _ROUNDING
            yield Finding(name, old, new, ("regressed" if grew else "pass") if judged else None)


def _per_case(row: LatencyRow, count: str) -> float | None:
    total: int | None = getattr(row, count)
    answered = row.cases - row.failed
    return total / answered if total is not None and answered else None


def _drop(name: str, before: float | None, after: float | None, points: float | None) -> Finding:
    if points is None:
        return Finding(name, before, after, None)
    if before is None or after is None:
        return Finding(name, before, after, "inconclusive")
    dropped = 100 * (before - after) > points + _ROUNDING
    return Finding(name, before, after, "regressed" if dropped else "pass")
