"""What a cascade of two measured arms would do at its certified threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from bench.analysis.answers.certificate import Observation, ThresholdTests, self_disagreement
from bench.analysis.matching import AnswerPair, grouped
from bench.analysis.speed import QUANTILES, Percentile, case_cost, min_samples
from bench.core.answers import picked, probabilities_of
from bench.core.billing import is_priced
from bench.core.confidence import is_sure, request_confidence
from bench.core.json_fields import total
from bench.results.rows import CaseRow, Run

_BUDGETS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1)
"""The points of the curve that a report draws."""

_Request = Sequence[AnswerPair]
"""The answers to one case, with the first arm's on the side of `case`."""


@dataclass(frozen=True)
class Performance:
    """The latency, cost and accuracy of one way to answer the cases. Unknown is None."""

    p50_ms: float | None
    p95_ms: float | None
    cost_per_1000_cases: float | None
    accuracy: float | None


@dataclass(frozen=True, kw_only=True)
class Fallback:
    """The certified threshold of one arm against a baseline, and what a cascade would then do."""

    first: str
    baseline: str
    """This and `first` are the arms' labels."""
    budget: float
    units: int
    """How many distinct cases the baseline answered."""
    curve: list[tuple[float, float]]
    """Budgets, each with the share of cases answered alone at the threshold that it certifies."""
    self_disagreement: float | None
    """How often the baseline gave another answer when a state was repeated."""
    unobserved: int = 0
    """The requests on which the baseline failed, which count as changed where they are kept."""
    newest_disagreement: float | None = None
    """The changed share of the newest fifth of the cases, if that is proven over the budget."""
    threshold: float | None = None
    """None if no threshold is certified."""
    share: float = 0.0
    """The share of cases that the first arm answers alone."""
    disagreement: float | None = None
    """The share of all cases that it answers alone, and differently from the baseline."""
    disagreement_bound: float | None = None
    cases_needed: int | None = None
    """If nothing is certified, how many distinct cases like these it would take."""
    cascade: Performance | None = None
    baseline_alone: Performance | None = None


def fallback(run: Run, against: Run, pairs: Sequence[AnswerPair], budget: float) -> Fallback | None:
    """Certify the first of the two arms that has graded probabilities, against the other."""
    if not _is_graded(run):
        if not _is_graded(against):
            return None
        run, against, pairs = against, run, list(map(_swapped, pairs))
    if any(case.answered_by for case in against.cases):
        return None
    requests = list(grouped(pairs, lambda pair: id(pair.case)).values())
    observations = list(map(_observation, requests))
    evidence = ThresholdTests(observations)
    certificates = {other: evidence.certify(other) for other in sorted({*_BUDGETS, budget})}
    found = Fallback(
        first=run.header.label,
        baseline=against.header.label,
        budget=budget,
        units=evidence.units,
        unobserved=sum(request.agrees is None for request in observations),
        curve=[(other, held.share if held else 0.0) for other, held in certificates.items()],
        self_disagreement=_self_disagreement([request[0].against_case for request in requests]),
    )
    if (certificate := certificates[budget]) is None:
        return replace(found, cases_needed=evidence.units_needed(budget))
    kept = [is_sure(request.confidence, certificate.threshold) for request in observations]
    if drifted := evidence.newest_over_budget(certificate):
        return replace(found, newest_disagreement=drifted, curve=[])
    return replace(
        found,
        threshold=certificate.threshold,
        share=certificate.share,
        disagreement=certificate.disagreement,
        disagreement_bound=certificate.bound,
        cascade=_service(run, against, requests, kept),
        baseline_alone=_service(None, against, requests, [False] * len(requests)),
    )


def _is_graded(run: Run) -> bool:
    """Return whether an arm gives probabilities. A cascade's don't count: it has used them."""
    return not any(case.answered_by for case in run.cases) and any(
        0 < share < 1
        for case in run.cases
        for answer in case.answers.values()
        for share in (probabilities_of(answer) or {}).values()
    )


def _swapped(pair: AnswerPair) -> AnswerPair:
    return pair._replace(
        case=pair.against_case,
        against_case=pair.case,
        option=pair.against_option,
        against_option=pair.option,
    )


def _observation(request: _Request) -> Observation:
    is_observed = all(pair.against_option is not None for pair in request)
    agrees = all(pair.agrees for pair in request) if is_observed else None
    case = request[0].case
    return Observation(request_confidence(case.answers), agrees, request[0].unit, case.arrived)


def _self_disagreement(cases: Sequence[CaseRow]) -> float | None:
    return self_disagreement(
        (case.case_hash, {name: picked(answer) for name, answer in case.answers.items()})
        for case in cases
        if case.error is None and not case.cache_hit
    )


def _service(
    first: Run | None, baseline: Run, requests: Sequence[_Request], kept: Sequence[bool]
) -> Performance:
    """Simulate a cascade. Each request pays for `first`, and for the baseline unless kept."""
    latencies_ms: list[float | None] = []
    costs: list[float | None] = []
    right: list[bool] = []
    for request, is_kept in zip(requests, kept, strict=True):
        calls = [(first, request[0].case)] if first else []
        calls += [] if is_kept else [(baseline, request[0].against_case)]
        if calls[-1][1].error:
            latencies_ms.append(math.inf)  # a failure ranks as the slowest, as everywhere
        else:
            if not request[0].against_case.cache_hit:
                latencies_ms.append(total([case.latency_ms for _, case in calls]))
            billed = (call for call in calls if _has_prices(call[0]) and not call[1].error)
            costs.append(total([case_cost(*call) for call in billed]))
        right += [
            (pair.option if is_kept else pair.against_option) == pair.gold
            for pair in request
            if pair.gold is not None
        ]
    cost = total(costs) if costs and _has_prices(baseline) else None
    return Performance(
        p50_ms=_percentile(latencies_ms, "p50"),
        p95_ms=_percentile(latencies_ms, "p95"),
        cost_per_1000_cases=None if cost is None else 1000 * cost / len(costs),
        accuracy=fmean(right) if right else None,
    )


def _has_prices(run: Run) -> bool:
    return is_priced(run.header.settings.keys)


def _percentile(latencies_ms: Sequence[float | None], name: Percentile) -> float | None:
    if None in latencies_ms or len(latencies_ms) < min_samples(name):
        return None
    with np.errstate(invalid="ignore"):
        found = float(np.quantile(np.array(latencies_ms, float), QUANTILES[name]))
    return found if math.isfinite(found) else None
