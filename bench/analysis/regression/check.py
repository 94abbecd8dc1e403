"""The rules of `bench check`: from a run and its baseline to a verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from bench.analysis.blocks import paired_blocks
from bench.analysis.history import Metric, metric_value
from bench.analysis.matching import both_answered, shared_cases
from bench.analysis.regression.baselines import Match
from bench.analysis.regression.history import (
    Noise,
    estimate_noise,
    history_slowdown,
    runs_to_settle,
)
from bench.analysis.regression.paired import paired_costs, paired_slowdown, pairs_to_settle
from bench.analysis.regression.slowdown import Slowdown, Verdict
from bench.analysis.summary import agreement_row
from bench.results.rows import LatencyRow, Run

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
