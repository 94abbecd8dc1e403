"""Choose the next rate to probe: widen, bisect, and measure longer where a probe is unclear."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np

from bench.analysis.intervals import Floats
from bench.analysis.sweep.capacity import SETTLING, Objective, RateRun, capacity
from bench.runner.schedule import arrivals_s

MAX_RATE = 20_000

_TAIL_REQUESTS = 4
_MIN_REQUESTS, _MAX_REQUESTS = 40, 10_000
_WIDENING_S, _REFINING_S = 2, 10
_LONGEST = 7
"""The most requests that an unclear rate gets in all, as a multiple of its first run's."""
_NARROW = 1.12
_BUDGET_S, _BUDGET_REQUESTS = 150, 640
"""Refining stops once both would be passed."""
_IDLE_LOAD = 0.13
_FASTEST_START = 100
_LONG_RUN = 100_000
_LOADS = (0.4, 0.6, 0.75, 0.85)


@dataclass(frozen=True)
class Search:
    objective: Objective
    idle_s: float
    """The arm's latency with nothing else in flight."""
    max_rate: float = MAX_RATE

    def next_attempt(self, attempts: Sequence[RateRun]) -> tuple[float, int] | None:
        """Return the next rate and number of requests, or None once the search is over."""
        first = self._first_at(min(0.5 / self.idle_s, _FASTEST_START, self.max_rate))
        if 1000 * self.idle_s > min(self.objective.values()):  # no rate can help
            return None if attempts else (first[0], _MIN_REQUESTS // 4)
        if not attempts:
            return first
        found = capacity(attempts, self.objective)
        rates = [probe.rate for probe in found.probes]
        is_over = [probe.misses or probe.strain > 1 for probe in found.probes]
        if not any(is_over) and rates[-1] < self.max_rate:
            return self._first_at(min(2 * rates[-1], self.max_rate))
        if is_over[0] and rates[0] > min(_IDLE_LOAD / self.idle_s, _FASTEST_START / 8):
            return self._first_at(rates[0] / 2)

        low, high = found.low or 0, found.high or math.inf
        inside = [probe for probe in found.probes if low <= probe.rate <= high]
        wanted = []
        for probe in sorted(inside, key=lambda probe: abs(probe.rate - found.rate)):
            usual = self._first_at(probe.rate, _REFINING_S)[1]
            if probe.outcome == "unclear" and probe.requests < _LONGEST * usual:
                wanted.append((probe.rate, min(probe.requests + usual, _MAX_REQUESTS)))
        gaps = [
            (under.rate, over.rate)
            for under, over in pairwise(inside)
            if over.rate > _NARROW * under.rate
        ]
        for under, over in sorted(gaps, key=lambda gap: gap[0] / gap[1]):
            # A wide gap round the estimate tells more than a longer look at its ends.
            is_urgent = under <= found.rate <= over and over > _NARROW**2 * under
            wanted.insert(
                0 if is_urgent else len(wanted),
                self._first_at(math.sqrt(under * over), _REFINING_S),
            )
        if not found.high and rates[-1] < self.max_rate:
            wanted.insert(0, self._first_at(min(_NARROW**2 * rates[-1], self.max_rate)))
        return next((step for step in wanted if _is_affordable(attempts, *step)), None)

    def _first_at(self, rate: float, least_s: float = _WIDENING_S) -> tuple[float, int]:
        tail = min(1 - int(name[1:]) / 100 for name in self.objective)
        requests = max(_TAIL_REQUESTS / tail, _MIN_REQUESTS, rate * max(least_s, 8 * self.idle_s))
        return min(float(f"{rate:.3g}"), self.max_rate), min(round(requests), _MAX_REQUESTS)


def _is_affordable(attempts: Sequence[RateRun], rate: float, requests: int) -> bool:
    spent_s = sum(
        (attempt.arrivals_s + attempt.latencies_ms / 1000).max() - attempt.arrivals_s[0]
        for attempt in attempts
    )
    sent = sum(len(attempt.arrivals_s) for attempt in attempts)
    return bool(spent_s + requests / rate <= _BUDGET_S or sent + requests <= _BUDGET_REQUESTS)


def typical_seed(first: int, requests: int) -> int:
    """Choose the seed whose Poisson arrivals are as dense and as bursty as in the long run.

    A few hundred arrivals are often far calmer or wilder, which would decide a probe.
    """

    def oddness(seed: int) -> float:
        return float(np.abs(np.log(_traits(seed, requests) / _traits(0, _LONG_RUN))).sum())

    return min(range(first, first + max(1, min(200, 200_000 // requests))), key=oddness)


@lru_cache(2)
def _traits(seed: int, requests: int) -> Floats:
    """Return the arrivals' density, and the tail latency that they cause in plain queues."""
    gaps = np.diff(np.fromiter(islice(arrivals_s(1, seed, 0), requests + 1), float))
    backlog = np.cumsum(np.array(_LOADS)[:, None] - gaps, axis=1)
    waits = backlog - np.minimum.accumulate(backlog.clip(max=0), axis=1)
    tails = np.percentile(1 + waits[:, int(SETTLING * requests) :], 95, axis=1)
    return np.append(tails, gaps.mean() ** 4)
