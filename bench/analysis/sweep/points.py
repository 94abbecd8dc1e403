"""A sweep's runs by point, and which arm is the fastest at each."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.analysis.fairness import Caveat, caveats, engine_warnings
from bench.analysis.generation import FieldCoverage, field_coverage
from bench.analysis.matching import grouped, shared_cases
from bench.analysis.speed import Speedup, speedup
from bench.analysis.summary import latency_row
from bench.results.rows import LatencyRow, Run


@dataclass(frozen=True)
class FastestAtPoint:
    """The arm with the highest throughput, against the next."""

    fastest: LatencyRow
    next: LatencyRow
    speedup: Speedup
    fields: FieldCoverage | None


@dataclass(frozen=True)
class MeasuredPoint:
    value: int
    arms: list[LatencyRow]
    lead: FastestAtPoint | None
    caveats: list[Caveat]


@dataclass(frozen=True)
class Sweep:
    id: str
    axis: str
    points: list[MeasuredPoint]


def summarise_sweep(runs: Sequence[Run]) -> Sweep:
    """Group the runs of one sweep by point, and find the fastest arm at each."""
    by_value = grouped(runs, lambda run: (run.header.sweep or {})["value"])
    tag = runs[0].header.sweep or {}
    points = [_point(value, by_value[value]) for value in sorted(by_value)]
    return Sweep(tag["id"], tag["axis"], points)


def _point(value: int, runs: Sequence[Run]) -> MeasuredPoint:
    arms = list(map(latency_row, runs))
    warnings = [warning for run in runs for warning in engine_warnings(run)]
    if len(runs) == 1:
        return MeasuredPoint(value, arms, None, warnings)
    first, second, *_ = sorted(
        range(len(runs)), key=lambda index: -(arms[index].questions_per_s or 0)
    )
    cases = shared_cases(runs[first], runs[second])
    pair = runs[first], runs[second], cases
    lead = FastestAtPoint(arms[first], arms[second], speedup(*pair), field_coverage(*pair))
    # In the arms' own order, so that a caveat reads the same at every point.
    one, other = (runs[index] for index in sorted((first, second)))
    return MeasuredPoint(value, arms, lead, [*caveats(one, other, cases), *warnings])
