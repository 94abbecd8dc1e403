"""The highest arrival rate at which an arm holds a latency objective, from probes at several rates.

A probe holds or misses only where chance could hardly have decided. Otherwise it is unclear.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from bench.analysis.fairness import Caveat
from bench.analysis.intervals import Floats, wilson_interval
from bench.analysis.matching import grouped
from bench.analysis.speed import QUANTILES, Percentile
from bench.arms.contract import SCHEMA_METHOD
from bench.results.rows import Run

Objective = Mapping[Percentile, float]
"""The latency limit in milliseconds, by percentile."""
ProbeOutcome = Literal["holds", "unclear", "too slow", "growing queue", "failures"]

_MARGIN = 3
"""A queue's tail can be off by this × its length / √requests, as simulated queues show."""
SETTLING = 0.15
"""The share at the start of a run that is not judged, since the queue starts empty."""
_BATCHES = 6
_GROWING, _MAYBE_GROWING = 1.5, 0.4
"""Seconds of delay gained each second, times √requests."""
_BUSY_CLIENT = 0.7


class RateRun(NamedTuple):
    """One run at one rate. Its arrays are in the order of arrival."""

    rate: float
    arrivals_s: Floats
    latencies_ms: Floats
    failed: int = 0
    lags_ms: Floats | float = 0.0
    """How late each request was sent, which is part of its latency."""
    client_cpu_ms: float = 0
    """The mean, for a request."""

    @property
    def settled_ms(self) -> Floats:
        return self.latencies_ms[int(SETTLING * len(self.latencies_ms)) :]

    @classmethod
    def of(cls, run: Run) -> "RateRun":
        cases = sorted(run.cases, key=lambda case: case.started_s)
        return cls(
            run.header.settings.rate or 0,
            np.array([case.started_s for case in cases]),
            np.array([case.latency_ms or 0 for case in cases]),
            sum(case.error is not None for case in cases),
            np.array([case.lag_ms or 0 for case in cases]),
            float(np.mean([case.client_cpu_ms or 0 for case in cases])),
        )


@dataclass(frozen=True)
class Probe:
    """The result of all runs at one rate."""

    rate: float
    requests: int
    outcome: ProbeOutcome
    percentiles_ms: dict[Percentile, float]
    strain: float
    """The worst ratio of a percentile to its objective."""
    client_limited: bool
    """Whether it missed because bench's own client was too slow."""

    @property
    def misses(self) -> bool:
        return self.outcome not in ("holds", "unclear")


@dataclass(frozen=True)
class Capacity:
    rate: float
    """The best estimate, in cases a second. 0 if the arm holds at no rate."""
    low: float | None
    """The highest rate that clearly held."""
    high: float | None
    """The lowest that clearly missed."""
    client_limited: bool
    probes: list[Probe]


@dataclass(frozen=True)
class RateSweep:
    id: str
    objective: Objective
    capacity: dict[str, Capacity]
    """By label."""
    caveats: list[Caveat]


def summarise_rates(runs: Sequence[Run]) -> RateSweep:
    tag, by_label = runs[0].header.sweep or {}, grouped(runs, lambda run: run.header.label)
    found = {
        label: capacity(list(map(RateRun.of, some)), tag["slo"]) for label, some in by_label.items()
    }
    caveats = []
    has_writer = any(run.header.method == SCHEMA_METHOD for run in runs)
    for label, some in by_label.items():
        header = some[0].header
        caveats += [Caveat("engine", arm=label, warning=text) for text in header.engine.warnings]
        if skipped := header.declined_questions + (header.left_out_fields if has_writer else []):
            caveats.append(Caveat("less work", arm=label, names=skipped))
        if error := next((case.error for run in some for case in run.cases if case.error), None):
            caveats.append(Caveat("first failure", arm=label, error=error))
    return RateSweep(tag["id"], tag["slo"], found, caveats)


def capacity(attempts: Sequence[RateRun], objective: Objective) -> Capacity:
    """Estimate the highest rate at which the objective holds."""
    by_rate = grouped(attempts, lambda attempt: attempt.rate)
    probes = [_probe(by_rate[rate], objective) for rate in sorted(by_rate)]
    miss = next((probe for probe in probes if probe.misses), None)
    below = [probe for probe in probes if not miss or probe.rate < miss.rate]
    low = max((probe.rate for probe in below if probe.outcome == "holds"), default=None)
    between = [probe for probe in below if probe.rate >= (low or 0)]
    return Capacity(
        _crossing([*between, miss]) if miss else low or 0.0,
        low,
        miss.rate if miss else None,
        bool(miss and miss.client_limited),
        probes,
    )


def _crossing(probes: Sequence[Probe]) -> float:
    """Interpolate the rate at which the objective is just met.

    Near its limit, the inverse of a queue's latency is about linear in the rate.
    """
    if probes[0].misses or probes[0].strain > 1:
        return 0.0
    for under, over in pairwise(probes):
        if over.outcome == "failures" or (over.misses and over.strain <= 1):
            return under.rate
        if over.strain > 1:
            share = (1 / under.strain - 1) / (1 / under.strain - 1 / over.strain)
            return under.rate + share * (over.rate - under.rate)
    return probes[-1].rate


def _probe(attempts: Sequence[RateRun], objective: Objective) -> Probe:
    latencies_ms = np.concatenate([attempt.settled_ms for attempt in attempts])
    names: list[Percentile] = ["p50", *objective]
    found_ms = {name: float(np.quantile(latencies_ms, QUANTILES[name])) for name in names}
    outcome = _outcome(attempts, objective)
    unlagged = [
        attempt._replace(latencies_ms=attempt.latencies_ms - attempt.lags_ms)
        for attempt in attempts
    ]
    rate, requests = attempts[0].rate, sum(len(attempt.arrivals_s) for attempt in attempts)
    is_client = outcome in ("too slow", "growing queue") and (
        _outcome(unlagged, objective) == "holds"
        or attempts[-1].client_cpu_ms * rate / 1000 > _BUSY_CLIENT
    )
    strain = max(max(found_ms[name], 1e-6) / most_ms for name, most_ms in objective.items())
    return Probe(rate, requests, outcome, found_ms, strain, is_client)


def _outcome(attempts: Sequence[RateRun], objective: Objective) -> ProbeOutcome:
    if any(attempt.failed for attempt in attempts):
        return "failures"
    growth = _growth(max(attempts, key=lambda attempt: len(attempt.arrivals_s)))
    if growth > _GROWING:
        return "growing queue"
    latencies_ms = np.concatenate([attempt.settled_ms for attempt in attempts])
    holds = {
        _holds(latencies_ms, attempts[0].rate, int(name[1:]), most_ms)
        for name, most_ms in objective.items()
    }
    if False in holds:
        return "too slow"
    return "holds" if holds == {True} and growth < _MAYBE_GROWING else "unclear"


def _growth(attempt: RateRun) -> float:
    """Return how fast the queue grows, in the units of `_GROWING`."""
    if len(attempt.arrivals_s) < 3:
        return 0.0
    slope = np.polyfit(attempt.arrivals_s, attempt.latencies_ms / 1000, 1)[0]
    return float(slope) * math.sqrt(len(attempt.arrivals_s))


def _holds(latencies_ms: Floats, rate: float, percentile: int, most_ms: float) -> bool | None:
    """Test one percentile against its limit. Return None if the result is unclear.

    Either the count of late requests or the distance from the limit can decide.
    """
    allowed, count = 1 - percentile / 100, len(latencies_ms)
    if count * allowed < 1:
        return None
    # Neighbours in a queue are late together, and so are worth fewer samples.
    means = [batch.mean() for batch in np.array_split(latencies_ms, min(_BATCHES, count))]
    effective = min(count, _BATCHES * (latencies_ms.var() or 1) / (np.var(means, ddof=1) or 1e-9))
    least_late, most_late = wilson_interval(
        float((latencies_ms > most_ms).mean()), float(effective)
    )
    base_ms, found_ms = np.percentile(latencies_ms, [5, percentile])
    queue_length = rate * (found_ms - base_ms) / 1000
    factor = 1 + _MARGIN * (2 + queue_length) / math.sqrt(count)
    if most_late <= allowed or base_ms + (found_ms - base_ms) * factor <= most_ms:
        return True
    if least_late > 2 * allowed or base_ms + (found_ms - base_ms) / factor > most_ms:
        return False
    return None
