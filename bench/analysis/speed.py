"""How fast an arm was, where its time went, and the ratio of two arms that took turns."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

import numpy as np

from bench.analysis.askings import timed_cases, timed_pairs
from bench.analysis.intervals import Floats, Interval, ratio_interval
from bench.analysis.matching import CasePair, both_answered, is_equal_work
from bench.core.billing import is_priced, token_cost
from bench.core.json_fields import total
from bench.results.rows import CaseRow, Run

MIN_PAIRED_BLOCKS = 6

Percentile = Literal["p50", "p95", "p99"]
QUANTILES: dict[Percentile, float] = {"p50": 0.5, "p95": 0.95, "p99": 0.99}


@dataclass(frozen=True)
class PairedBlocks:
    """The timings of the cases that both arms answered, so that failing is no way to be fast.

    Every array has one entry per case.
    """

    block: np.ndarray[tuple[int], np.dtype[np.intp]]
    """Numbered from 0, in the order in which the blocks ran."""
    latency_ms: Floats
    against_latency_ms: Floats
    share_s: Floats
    """The case's share of its block's wall time."""
    against_share_s: Floats
    questions: int = 0

    @property
    def seconds(self) -> Floats:
        """The wall time of each block."""
        return np.bincount(self.block, self.share_s).astype(float)

    @property
    def against_seconds(self) -> Floats:
        return np.bincount(self.block, self.against_share_s).astype(float)


@dataclass(frozen=True)
class Speedup:
    ratio: float | None
    """Above 1 when the first arm is the faster."""
    interval: Interval | None
    paired: bool
    blocks: int
    cases: int
    timed: bool = True
    """False if an arm replays a log that has no latencies."""
    equal_work: bool = True
    """False if the arms were asked different questions."""
    saved_ms: float | None = None
    """The mean latency that the first arm saves on a case."""
    all_askings: "Speedup | None" = None
    """The same on all askings, if messages were repeated. The other fields are on first ones."""

    @property
    def readings(self) -> list["Speedup"]:
        return [one for one in (self, self.all_askings) if one and one.ratio]


def latencies_ms(cases: Iterable[CaseRow]) -> list[float]:
    """Return each case's latency, or nothing if any case lacks one."""
    found = [case.latency_ms for case in cases]
    known = [latency_ms for latency_ms in found if latency_ms is not None]
    return known if len(known) == len(found) else []


def block_seconds(run: Run) -> dict[int, float]:
    """Return, for each block, the time during which at least one case was in flight.

    A gap is a pause, such as a throttle or a resumed run, except that under `--rate` the gaps
    between arrivals are part of the load. A log does not say how its calls overlapped.
    """
    if run.header.replayed:
        return {}
    gaps_count = bool(run.header.settings.rate)
    seconds: dict[int, float] = {}
    until_s = 0.0
    for block, started_s, latency_s in sorted(
        (case.block, case.started_s, (case.latency_ms or 0) / 1000) for case in run.cases
    ):
        if block not in seconds:
            seconds[block], until_s = 0.0, started_s
        if started_s >= until_s and not gaps_count:
            seconds[block] += latency_s
        else:
            seconds[block] += max(0.0, started_s + latency_s - until_s)
        until_s = max(until_s, started_s + latency_s)
    return seconds


def interleaved(run: Run, against: Run) -> bool:
    """Return whether the two arms took turns on the same blocks."""
    ours, theirs = run.header, against.header
    together = ours.group == theirs.group and ours.task_hash == theirs.task_hash
    return together and not (ours.replayed or theirs.replayed)


def paired_blocks(run: Run, against: Run, cases: Sequence[CasePair]) -> PairedBlocks:
    """Collect the timings of `cases`, which is one reading from `askings.timed_pairs`."""
    answered = both_answered(cases)
    ours, theirs = [case for case, _ in answered], [twin for _, twin in answered]
    return PairedBlocks(
        block=np.unique([case.block for case in ours], return_inverse=True)[1].ravel(),
        latency_ms=np.array(latencies_ms(ours)),
        against_latency_ms=np.array(latencies_ms(theirs)),
        share_s=wall_shares_s(run, ours),
        against_share_s=wall_shares_s(against, theirs),
        questions=sum(len(case.types) for case in ours),
    )


def speedup(run: Run, against: Run, cases: Sequence[CasePair]) -> Speedup:
    """Compare the speed of two arms. `cases` is `matching.shared_cases(run, against)`."""
    if not is_equal_work(run, against):
        return Speedup(None, None, False, 0, 0, equal_work=False)
    readings = timed_pairs(run, against, cases)
    found = {askings: _speedup(run, against, pairs) for askings, pairs in readings.items()}
    return replace(found["first"], all_askings=found["all"]) if "first" in found else found["all"]


def _speedup(run: Run, against: Run, cases: Sequence[CasePair]) -> Speedup:
    blocks = paired_blocks(run, against, cases)
    ours, theirs = blocks.seconds, blocks.against_seconds
    if min(len(blocks.latency_ms), len(blocks.against_latency_ms)) < len(blocks.block):
        return Speedup(None, None, False, 0, len(blocks.block), timed=False)
    if any(header.settings.rate or header.replayed for header in (run.header, against.header)):
        # The wall time is fixed by the arrivals, or unknown, so only latency can tell arms apart.
        ours, theirs = (
            np.array([ms.sum()]) for ms in (blocks.latency_ms, blocks.against_latency_ms)
        )
    paired = interleaved(run, against)
    if not (ours.sum() > 0 and theirs.sum() > 0):
        return Speedup(None, None, paired, 0, len(blocks.block))
    enough = paired and np.count_nonzero(ours * theirs) >= MIN_PAIRED_BLOCKS
    interval = ratio_interval(theirs, ours) if enough else None
    ratio = float(theirs.sum() / ours.sum())
    saved_ms = fmean(blocks.against_latency_ms - blocks.latency_ms)
    return Speedup(ratio, interval, paired, len(ours), len(blocks.block), saved_ms=saved_ms)


def wall_shares_s(run: Run, cases: Iterable[CaseRow]) -> Floats:
    """Divide each block's wall time among its cases, in proportion to their latency."""
    wall_s = block_seconds(run)
    total_ms: defaultdict[int, float] = defaultdict(float)
    for case in run.cases:
        total_ms[case.block] += case.latency_ms or 0
    return np.array(
        [
            wall_s.get(case.block, 0) * (case.latency_ms or 0) / (total_ms[case.block] or 1)
            for case in cases
        ]
    )


_COUNTS = (
    "prompt_tokens",
    "cached_tokens",
    "computed_tokens",
    "generated_tokens",
    "forward_passes",
    "requests",
)


@dataclass(frozen=True)
class Timing:
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    questions_per_s: float | None
    cases_per_s: float | None
    mean_ms: float | None
    wait_ms: float | None
    """The part of `mean_ms` spent queueing for the engine."""
    service_ms: float | None
    """The rest of it."""
    first_token_ms: float | None
    round_trip_ms: float | None
    load_s: float | None
    first_call_ms: float | None
    prompt_tokens: int | None
    cached_tokens: int | None
    computed_tokens: int | None
    generated_tokens: int | None
    forward_passes: int | None
    requests: int | None
    cost_per_1000_cases: float | None


def min_samples(percentile: Percentile) -> int:
    """Return how many cases it takes to estimate this percentile.

    With fewer, even the slowest case is below the true percentile more than 1 time in 20.
    """
    quantile = QUANTILES[percentile]
    return math.ceil(math.log(0.05, quantile)) if quantile > 0.5 else 1


def timing(run: Run, cases: Sequence[CaseRow]) -> Timing:
    """Time `cases`, which may be a part of the run's, by the worse of first and all askings."""
    billed = [case for case in cases if case.error is None]
    readings = list(timed_cases(run, cases).values())
    p50_ms, p95_ms, p99_ms = _worse_percentiles_ms(readings)
    cases = slower(run, readings)
    answered = [case for case in cases if case.error is None]
    waits_ms = [case.wait_ms for case in answered if case.wait_ms is not None]
    first_tokens_ms = [case.first_token_ms for case in answered if case.first_token_ms is not None]
    answered_ms = latencies_ms(answered)
    mean_ms = fmean(answered_ms) if answered_ms else None
    wait_ms = fmean(waits_ms) if answered and len(waits_ms) == len(answered) else None
    counts = token_counts(billed)
    return Timing(
        p50_ms=p50_ms,
        p95_ms=p95_ms,
        p99_ms=p99_ms,
        questions_per_s=questions_per_s(run, cases),
        cases_per_s=cases_per_s(run, cases),
        mean_ms=mean_ms,
        wait_ms=wait_ms,
        service_ms=None if mean_ms is None or wait_ms is None else mean_ms - wait_ms,
        first_token_ms=median(first_tokens_ms) if first_tokens_ms else None,
        round_trip_ms=run.header.engine.round_trip_ms,
        load_s=run.header.load_s,
        first_call_ms=run.header.first_call_ms,
        cost_per_1000_cases=cost_per_1000_cases(run, billed),
        **counts,
    )


def slower(run: Run, readings: Iterable[list[CaseRow]]) -> list[CaseRow]:
    """Pick the reading with the lower throughput. A log has none, and gives its first askings."""
    return min(readings, key=lambda cases: cases_per_s(run, cases) or 0)


def _worse_percentiles_ms(readings: Sequence[Sequence[CaseRow]]) -> Iterator[float | None]:
    """Yield each percentile from the reading in which it is the higher."""
    below_ms = 0.0
    for name in QUANTILES:
        enough = (cases for cases in readings if len(cases) >= min_samples(name))
        ms = max((percentile_ms(cases, name) for cases in enough), key=_or_infinity, default=None)
        # First askings that are too few for a tail can still show that a cache has made it short.
        yield ms if _or_infinity(ms) >= below_ms else None
        below_ms = max(below_ms, _or_infinity(ms))


def _or_infinity(ms: float | None) -> float:
    return math.inf if ms is None else ms


def percentile_ms(cases: Sequence[CaseRow], percentile: Percentile) -> float | None:
    """Return a percentile of latency, in which failed cases rank as the slowest.

    It is None if the cases are too few, or if it falls among the failures.
    """
    if len(cases) < min_samples(percentile):
        return None
    answered_ms = sorted(latencies_ms(case for case in cases if case.error is None))
    rank = QUANTILES[percentile] * (len(cases) - 1)
    below, above = math.floor(rank), math.ceil(rank)
    if not answered_ms or above >= len(answered_ms):
        return None
    return answered_ms[below] + (rank - below) * (answered_ms[above] - answered_ms[below])


def questions_per_s(run: Run, cases: Sequence[CaseRow]) -> float | None:
    seconds = _charged_s(run, cases)
    return seconds and sum(len(case.types) for case in cases if case.error is None) / seconds


def cases_per_s(run: Run, cases: Sequence[CaseRow]) -> float | None:
    seconds = _charged_s(run, cases)
    return seconds and sum(case.error is None for case in cases) / seconds


def _charged_s(run: Run, cases: Sequence[CaseRow]) -> float | None:
    """Return the cases' wall time. A failure is charged at least the slowest answer's time."""
    answered = [case for case in cases if case.error is None]
    whole = len(cases) == len(run.cases)
    wall_s = math.fsum(block_seconds(run).values() if whole else wall_shares_s(run, cases))
    if not answered or not wall_s:
        return None
    slowest_ms = max(latencies_ms(answered))
    spared_ms = sum(
        max(0.0, slowest_ms - (case.latency_ms or 0)) for case in cases if case.error is not None
    )
    return wall_s + spared_ms / 1000 / run.header.parallel


def token_counts(answered: Sequence[CaseRow]) -> dict[str, int | None]:
    """Total each count. A total is None unless every case reports its part."""
    return {name: total([getattr(case, name) for case in answered] or [None]) for name in _COUNTS}


def case_cost(run: Run, case: CaseRow) -> float | None:
    """Return a case's cost in dollars, or None if the arm has no prices."""
    if case.cost is not None:
        return case.cost
    keys = run.header.settings.keys
    return token_cost(keys, case.prompt_tokens, case.generated_tokens) if is_priced(keys) else None


def cost_per_1000_cases(run: Run, answered: Sequence[CaseRow]) -> float | None:
    costs = [cost for case in answered if (cost := case_cost(run, case)) is not None]
    return 1000 * fmean(costs) if costs and len(costs) == len(answered) else None
