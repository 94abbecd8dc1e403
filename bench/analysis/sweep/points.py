"""A sweep's runs by point, and which arm is the fastest at each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from bench.analysis.fairness import Caveat, caveats, engine_warnings
from bench.analysis.generation import FieldCoverage, field_coverage
from bench.analysis.matching import shared_cases
from bench.analysis.speed import Speedup, speedup
from bench.analysis.summary import latency_row
from bench.results.rows import LatencyRow, Run


@dataclass(frozen=True)
class ArmAtPoint:
    row: LatencyRow
    first_token_ms: float | None
    """The median, where the engine reports it."""


@dataclass(frozen=True)
class Leader:
    """The arm with the highest throughput, against the next."""

    fastest: LatencyRow
    next: LatencyRow
    speedup: Speedup
    fields: FieldCoverage | None


@dataclass(frozen=True)
class MeasuredPoint:
    value: int
    arms: list[ArmAtPoint]
    lead: Leader | None
    caveats: list[Caveat]


@dataclass(frozen=True)
class Sweep:
    id: str
    axis: str
    points: list[MeasuredPoint]


def summarise_sweep(runs: Sequence[Run]) -> Sweep:
    """`runs` are the points of one sweep."""
    by_value = defaultdict(list)
    for run in runs:
        by_value[(run.header.sweep or {})["value"]].append(run)
    tag = runs[0].header.sweep or {}
    points = [_point(value, by_value[value]) for value in sorted(by_value)]
    return Sweep(tag["id"], tag["axis"], points)


def _point(value: int, runs: Sequence[Run]) -> MeasuredPoint:
    arms = [ArmAtPoint(latency_row(run), _first_token_ms(run)) for run in runs]
    warnings = [warning for run in runs for warning in engine_warnings(run)]
    if len(runs) == 1:
        return MeasuredPoint(value, arms, None, warnings)
    first, second, *_ = sorted(
        range(len(runs)), key=lambda index: -(arms[index].row.questions_per_s or 0)
    )
    cases = shared_cases(runs[first], runs[second])
    pair = runs[first], runs[second], cases
    lead = Leader(arms[first].row, arms[second].row, speedup(*pair), field_coverage(*pair))
    # In the arms' own order, so that a caveat reads the same at every point.
    one, other = (runs[index] for index in sorted((first, second)))
    return MeasuredPoint(value, arms, lead, [*caveats(one, other, cases), *warnings])


def _first_token_ms(run: Run) -> float | None:
    known = [case.first_token_ms for case in run.cases if case.first_token_ms is not None]
    return median(known) if known else None
