"""What `bench check` is asked, what it finds, and the verdict and exit status that follow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from bench.analysis.answers.switch import Switch
from bench.analysis.fairness import Caveat
from bench.analysis.gate.history import Match, Metric, on_askings
from bench.analysis.gate.slowdown import BUSY_MACHINE, CheckVerdict, Noise, Slowdown
from bench.analysis.intervals import Interval
from bench.analysis.speed import Percentile, min_samples
from bench.results.rows import Askings, LatencyRow

FAR_OVER = 1.5
"""An estimate of this many times its limit is never put down to noise."""
SEVERITY: dict[CheckVerdict | None, int] = {None: 0, "pass": 1, "inconclusive": 2, "regressed": 3}


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The budgets that `bench check` was given."""

    named_metrics: Sequence[Metric] = ()
    tolerance: float = 0.1
    max_accuracy_drop: float | None = None
    """This and `max_agreement_drop` are in percentage points."""
    max_agreement_drop: float | None = None
    max_latency_ms: Mapping[Percentile, float] = field(default_factory=dict)

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.named_metrics or get_args(Metric)

    @property
    def judges_answers(self) -> bool:
        return (self.max_accuracy_drop, self.max_agreement_drop) != (None, None)


@dataclass(frozen=True)
class Speed:
    """One speed metric of the candidate against its baseline."""

    before: float
    after: float
    slowdown: Slowdown
    samples: int
    """The sample size: pairs of blocks, or baseline runs."""
    samples_to_settle: int | None
    noise: Noise | None = None
    pooled_runs: int = 1
    """How many slow runs in a row, ending with the candidate, `slowdown` is taken over."""
    askings: Askings | None = None
    """None if no message was asked twice."""


@dataclass(frozen=True)
class Failures:
    """The cases that failed on one side only."""

    faults: int
    """The candidate's failures that recurred, or that were not asked again."""
    failed_again: int
    flaky: int
    """The candidate's failures that were answered when they were asked again."""
    baseline_flaky: int


@dataclass(frozen=True)
class Finding:
    """A figure that does not depend on the machine's speed."""

    name: str
    before: float | None
    after: float | None
    verdict: CheckVerdict | None
    """None for a figure that is only reported."""
    question: str | None = None
    change: float | None = None
    """The change in a share. `interval` is its confidence interval."""
    interval: Interval | None = None
    promising: bool = False
    """Whether the estimate is within its budget, and only the sample is too small."""
    switch: Switch | None = None
    against_run: str | None = None
    """The run that it was compared with, if that is not the baseline's newest."""
    failures: Failures | None = None


@dataclass(frozen=True)
class LatencyBudget:
    """A percentile, tested against its limit from `--max-latency`."""

    percentile: Percentile
    most_ms: float
    ms: float | None
    cases: int
    cases_over: int
    verdict: CheckVerdict
    promising: bool = False
    askings: Askings | None = None


@dataclass(frozen=True)
class Check:
    """All that was found about one candidate."""

    match: Match
    gate: Gate
    speeds: dict[Metric, Speed | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    ceilings: list[LatencyBudget] = field(default_factory=list)
    cut_short: list[tuple[LatencyRow, int]] = field(default_factory=list)
    """The runs whose files have lost cases, each with how many are left."""
    machine_slowdown: float = 1
    """How much longer the fixed workload took than in the baseline's runs."""
    warnings: Sequence[Caveat] = ()
    failed_start: str | None = None
    """The time of a later `bench run` that ended before it measured anything."""

    def with_worse_speeds(self, readings: Mapping[Metric, Sequence[Speed | None]]) -> "Check":
        """Keep, for each metric, the reading with the worse verdict."""

        def worse(metric: Metric) -> Speed | None:
            def severity(speed: Speed | None) -> tuple[int, bool, float]:
                alone = replace(self, speeds={metric: speed})
                ratio = speed.slowdown.ratio if speed else 0
                return SEVERITY[alone.speed_verdict(metric)], not alone.excusable, ratio

            return max(readings[metric], key=severity, default=None)

        return replace(self, speeds={metric: worse(metric) for metric in readings})

    def speed_verdict(self, metric: Metric) -> CheckVerdict | None:
        """Judge one metric. An unclear p95 that the user did not ask for is not judged: None."""
        speed = self.speeds[metric]
        verdict = speed.slowdown.verdict(self.gate.tolerance) if speed else "inconclusive"
        if verdict != "inconclusive" or metric != "p95" or self.gate.named_metrics:
            return verdict
        if speed is None or speed.slowdown.interval is None:
            return None
        looks_over = speed.slowdown.ratio > 1 + self.gate.tolerance
        return verdict if looks_over and speed.slowdown.interval[0] > 1 else None

    @property
    def is_too_small_for_tail(self) -> bool:
        return on_askings(self.match.candidate, "first").cases < min_samples("p95")

    @property
    def machine_was_busy(self) -> bool:
        return self.machine_slowdown > BUSY_MACHINE

    @property
    def accepted(self) -> bool:
        return self.match.candidate.run in self.match.accepted

    @property
    def unfounded(self) -> bool:
        """Whether a run or a baseline is missing, in whole or in part."""
        match = self.match
        has_baseline = match.baselines or match.mode == "absolute" or self.accepted
        is_whole = match.candidate.complete and not self.cut_short and not self.failed_start
        return not (is_whole and has_baseline)

    @property
    def verdict(self) -> CheckVerdict:
        return worst(
            [
                "inconclusive" if self.unfounded else None,
                *map(self.speed_verdict, self.speeds),
                *(finding.verdict for finding in self.findings),
                *(ceiling.verdict for ceiling in self.ceilings),
            ]
        )

    @property
    def excusable(self) -> bool:
        """Whether `--allow-inconclusive` passes it: all was measured, and nothing looks bad."""
        budgets: list[Finding | LatencyBudget] = [*self.findings, *self.ceilings]
        unclear = [name for name in self.speeds if self.speed_verdict(name) == "inconclusive"]
        return (
            not self.unfounded
            and all(map(self._is_merely_noisy, unclear))
            and all(budget.promising for budget in budgets if budget.verdict == "inconclusive")
        )

    def _is_merely_noisy(self, metric: Metric) -> bool:
        speed, limit = self.speeds[metric], 1 + self.gate.tolerance
        if speed is None:
            return metric == "p95" and self.is_too_small_for_tail
        ratio, interval = speed.slowdown.ratio, speed.slowdown.interval
        if ratio <= limit * (self.machine_slowdown if self.machine_was_busy else 1):
            return True
        return interval is not None and interval[0] <= 1 and ratio < FAR_OVER * limit


def worst(verdicts: Iterable[CheckVerdict | None]) -> CheckVerdict:
    return max(verdicts, key=SEVERITY.__getitem__, default=None) or "pass"


def exit_status(checks: Sequence[Check], *, allow_inconclusive: bool = False) -> int:
    verdict = worst(check.verdict for check in checks)
    excused = allow_inconclusive and all(check.excusable for check in checks)
    return 1 if verdict == "regressed" else 0 if verdict == "pass" or excused else 3
