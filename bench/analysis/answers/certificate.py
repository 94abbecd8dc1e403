"""Certify the confidence above which an arm may answer in a baseline's place.

The claim: with 95% confidence, at most `budget` of all requests are kept by the first arm and get
an answer that the baseline would not have given. Thresholds are fixed beforehand and tested from
the strictest down, until one fails. Such a fixed sequence needs no correction for their number.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from bench.analysis.intervals import Floats
from bench.core.confidence import is_sure

CONFIDENCE = 0.95
MAX_UNITS_TO_SUGGEST = 200_000
_MIN_REPEATS = 20
"""The fewest repeated states from which the baseline's own noise is estimated."""

THRESHOLDS = (
    *(round(1 - step / 10**digits, digits) for digits in (8, 7, 6, 5, 4) for step in range(1, 10)),
    *(step / 1000 for step in range(999, 900, -1)),
    *(step / 200 for step in range(180, 0, -1)),
)
"""The candidates, strictest first. They lie close together near 1, as probabilities do."""


class Observation(NamedTuple):
    """One request, as both arms answered it."""

    confidence: float
    """The first arm's `request_confidence`."""
    agrees: bool | None
    """Whether the arms agree on every question. None if the baseline failed."""
    unit: int
    """Its independent sample: copies of a request share one, as do a conversation's turns."""
    time: float | None = None

    def is_changed_at(self, threshold: float) -> bool:
        return is_sure(self.confidence, threshold) and not self.agrees


@dataclass(frozen=True)
class CertifiedThreshold:
    budget: float
    threshold: float
    share: float
    """The share of requests that the first arm answers alone."""
    disagreement: float
    """The share of all requests that it answers alone, and differently from the baseline."""
    bound: float
    """The upper confidence bound on `disagreement`."""


class ThresholdTests:
    """An upper confidence bound on the share of changed answers, at each of `THRESHOLDS`."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self._observations = observations
        # A request is kept from one place in the sequence onwards, so each count is a running sum.
        places = [_first_keeping(request.confidence) for request in observations]
        changed: dict[int, int] = {}
        kept: dict[int, int] = {}
        never = len(THRESHOLDS)
        for place, (_, agrees, unit, _) in zip(places, observations, strict=True):
            kept[unit] = min(place, kept.get(unit, never))
            if not agrees:
                changed[unit] = min(place, changed.get(unit, never))
        observed = {request.unit for request in observations if request.agrees is not None}
        self.units = len(observed)
        self._shares = _running_count(places) / max(1, len(observations))
        self._disagreements = _running_count(
            place for place, request in zip(places, observations, strict=True) if not request.agrees
        ) / max(1, len(observations))
        # Where the baseline failed, a unit joins the sample only to count against the first arm.
        self._trials = self.units + _running_count(
            place for unit, place in kept.items() if unit not in observed
        )
        # Copies add no evidence, but a changed answer to a common message weighs as it does live.
        self._changes = np.maximum(
            _running_count(changed.values()), np.ceil(self._disagreements * self._trials - 1e-9)
        )
        self._bounds = upper_bound(self._changes, self._trials)

    def certify(self, budget: float) -> CertifiedThreshold | None:
        """Return the best threshold that is proven to hold the budget, or None if none is."""
        passed = int(np.logical_and.accumulate(self._bounds <= budget).sum())
        if not passed or not self._shares[passed - 1]:
            return None
        # Of those that keep the same requests, the strictest leaves the most room for drift.
        place = int(np.searchsorted(self._shares, self._shares[passed - 1]))
        figures = self._shares[place], self._disagreements[place], self._bounds[place]
        return CertifiedThreshold(budget, THRESHOLDS[place], *map(float, figures))

    def newest_over_budget(self, certified: CertifiedThreshold) -> float | None:
        """Return the changed share of the newest fifth, if that is proven to break the budget.

        A certificate holds for traffic like its sample's, and the next is most like the newest.
        """
        times = np.array([request.time for request in self._observations], float)
        if np.isnan(times).all():
            return None
        changed = np.array([one.is_changed_at(certified.threshold) for one in self._observations])
        newest = changed[times > np.nanquantile(times, 0.8)].tolist()
        return float(np.mean(newest)) if is_over_budget(newest, certified.budget) else None

    def units_needed(self, budget: float) -> int | None:
        """Estimate how many distinct requests like these it takes to certify any threshold."""
        keeping = np.flatnonzero(self._shares)
        if not len(keeping) or not self.units:
            return None
        changes, trials = self._changes[keeping[0]], self._trials[keeping[0]]

        def suffices(units: int) -> bool:
            return bool(upper_bound(np.array(changes / trials * units), np.array(units)) <= budget)

        sizes = range(self.units + 1, MAX_UNITS_TO_SUGGEST)
        index = bisect_left(sizes, True, key=suffices)
        return sizes[index] if index < len(sizes) else None


def min_units(budget: float) -> int:
    """Return how many distinct requests it takes to certify a budget if no answer changes."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - budget))


def is_over_budget(changed: Sequence[bool], budget: float) -> bool:
    """Return whether the share of changed answers is significantly above the budget."""
    unchanged = len(changed) - sum(changed)
    return bool(1 - upper_bound(np.array(unchanged), np.array(len(changed))) > budget)


def self_disagreement(answers: Iterable[tuple[Hashable, object]]) -> float | None:
    """Return how often a repeated state got another answer, given each state and answer."""
    last: dict[Hashable, object] = {}
    differs = []
    for state, answer in answers:
        differs += [last[state] != answer] if state in last else []
        last[state] = answer
    return float(np.mean(differs)) if len(differs) >= _MIN_REPEATS else None


def upper_bound(events: Floats, trials: Floats) -> Floats:
    """Return the one-sided Clopper–Pearson upper bound on a rate."""
    return np.where(events < trials, betaincinv(events + 1, trials - events, CONFIDENCE), 1.0)


def _first_keeping(confidence: float) -> int:
    """Return the index of the strictest threshold that a request meets, or one past the last."""
    return bisect_left(THRESHOLDS, True, key=lambda threshold: is_sure(confidence, threshold))


def _running_count(places: Iterable[int]) -> Floats:
    counts = np.bincount(np.fromiter(places, int), minlength=len(THRESHOLDS) + 1)
    return np.cumsum(counts[:-1], dtype=float)
