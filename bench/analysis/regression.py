"""The rules of `bench check`: what is measured against which budget, and the verdict on it all."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from scipy.special import bdtr, bdtrc

from bench.analysis.history import Match, Metric, metric_value
from bench.analysis.matching import answer_pairs, both_answered, shared_cases
from bench.analysis.quality import changes_by_question, difference_by_question
from bench.analysis.slowdown import (
    ENOUGH_RUNS,
    WINDOW_RUNS,
    Noise,
    Slowdown,
    Verdict,
    centre,
    estimate_noise,
    history_slowdown,
    paired_costs,
    paired_slowdown,
    pairs_to_settle,
    runs_to_settle,
    without_spikes,
)
from bench.analysis.speed import (
    QUANTILES,
    Percentile,
    cases_to_carry,
    latencies_ms,
    paired_blocks,
    percentile_ms,
)
from bench.results.rows import LatencyRow, Run

_ROUNDING = 1e-9

CasesOf = Callable[[LatencyRow], Run | None]
"""The run behind a summary. None if its file is not at hand."""


@dataclass(frozen=True, kw_only=True)
class Gate:
    named_metrics: Sequence[Metric] = ()
    tolerance: float = 0.1
    max_accuracy_drop: float | None = None
    """In points, as is the next."""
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
    question: str | None = None


@dataclass(frozen=True)
class Ceiling:
    """A percentile against the most that `--max-latency` allows."""

    percentile: Percentile
    most_ms: float
    ms: float | None
    cases_over: int
    verdict: Verdict


@dataclass(frozen=True)
class Check:
    match: Match
    gate: Gate
    speeds: dict[Metric, Speed | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    ceilings: list[Ceiling] = field(default_factory=list)
    cut_short: list[tuple[LatencyRow, int]] = field(default_factory=list)
    """The runs whose files have lost cases, each with how many are left."""
    by_question: bool = True
    """False if the budgets for answers could be checked only overall."""

    def speed_verdict(self, metric: Metric) -> Verdict | None:
        """None for a tail that nobody named, unless it is shown to pass or to be slower."""
        speed = self.speeds[metric]
        verdict = speed.slowdown.verdict(self.gate.tolerance) if speed else "inconclusive"
        if verdict != "inconclusive" or metric != "p95" or self.gate.named_metrics:
            return verdict
        if speed is None or speed.slowdown.interval is None:
            return None
        looks_over = speed.slowdown.ratio > 1 + self.gate.tolerance
        return verdict if looks_over and speed.slowdown.interval[0] > 1 else None

    @property
    def accepted(self) -> bool:
        return self.match.candidate.run in self.match.accepted

    @property
    def unfounded(self) -> bool:
        """Whether a run or a baseline is missing, in whole or in part."""
        match = self.match
        has_baseline = match.baselines or match.mode == "absolute" or self.accepted
        return not (match.candidate.complete and has_baseline) or bool(self.cut_short)

    @property
    def verdict(self) -> Verdict:
        return worst(
            [
                "inconclusive" if self.unfounded else None,
                *map(self.speed_verdict, self.speeds),
                *(each.verdict for each in self.findings),
                *(each.verdict for each in self.ceilings),
            ]
        )

    @property
    def unchecked(self) -> bool:
        """Whether something that was asked for could not be measured at all."""
        short_of_tail = self.match.candidate.cases < cases_to_carry("p95")
        return (
            self.unfounded
            or any(
                speed is None and self.speed_verdict(name) and not (name == "p95" and short_of_tail)
                for name, speed in self.speeds.items()
            )
            or any(each.verdict == "inconclusive" for each in self.findings)
            or any(each.ms is None for each in self.ceilings)
        )


def worst(verdicts: Iterable[Verdict | None]) -> Verdict:
    found = set(verdicts)
    if "regressed" in found:
        return "regressed"
    return "inconclusive" if "inconclusive" in found else "pass"


def exit_status(checks: Sequence[Check], *, allow_inconclusive: bool = False) -> int:
    verdict = worst(check.verdict for check in checks)
    excused = allow_inconclusive and not any(check.unchecked for check in checks)
    return 1 if verdict == "regressed" else 0 if verdict == "pass" or excused else 3


def check(match: Match, gate: Gate, cases_of: CasesOf = lambda _: None) -> Check:
    candidate = match.candidate
    if not candidate.complete:
        return Check(match, gate)
    if match.mode in ("history", "pinned") and match.baselines:
        match = _without_regressions(match, gate, cases_of)
    if cut_short := list(_cut_short(match, gate, cases_of)):
        return Check(match, gate, cut_short=cut_short)
    run = cases_of(candidate)
    ceilings = [_ceiling(run, *budget) for budget in gate.max_latency_ms.items()] if run else []
    if match.mode == "absolute":
        return Check(match, gate, findings=[_failures(0, candidate)], ceilings=ceilings)
    if not match.baselines or candidate.run in match.accepted:
        return Check(match, gate, ceilings=ceilings)
    return replace(_compared(match, gate, cases_of), ceilings=ceilings)


def _cut_short(match: Match, gate: Gate, cases_of: CasesOf) -> Iterator[tuple[LatencyRow, int]]:
    """A summary may be kept without its file, unless the check needs the cases."""
    paired = match.mode == "paired"
    needed = [(match.candidate, paired or bool(gate.max_latency_ms))]
    if match.baselines and (paired or gate.judges_answers):
        needed.append((match.baselines[-1], paired))
    for row, is_needed in needed:
        run = cases_of(row)
        left = len(run.cases) if run else 0
        if left < row.cases and (run or is_needed):
            yield row, left


def _without_regressions(match: Match, gate: Gate, cases_of: CasesOf) -> Match:
    """Each earlier run is judged as it would have been in its day, and kept only if it held up."""

    def regressed(row: LatencyRow, baselines: list[LatencyRow], noise: list[LatencyRow]) -> bool:
        then = Match(row, match.mode, baselines[-WINDOW_RUNS:], noise[-WINDOW_RUNS:])
        return bool(baselines) and _compared(then, gate, cases_of).verdict == "regressed"

    if match.mode == "pinned":
        pinned, steady = match.baselines[-WINDOW_RUNS:], list[LatencyRow]()
        pinned_ids = {row.run for row in match.baselines}
        for row in match.noise_runs:
            if row.run in pinned_ids or not regressed(row, pinned, steady):
                steady.append(row)
        return replace(match, baselines=pinned, noise_runs=steady[-WINDOW_RUNS:])

    sound: list[LatencyRow] = []
    former: list[LatencyRow] = []
    unaccepted: list[LatencyRow] = []

    def noise_runs() -> list[LatencyRow]:
        """A baseline that has just started afresh can't yet show the machine's noise."""
        return sound if len(sound) >= min(len(former), ENOUGH_RUNS) else former

    for row in match.baselines:
        if row.run in match.accepted:
            former, sound, unaccepted = noise_runs(), [row], []
        elif regressed(row, sound, noise_runs()):
            unaccepted.append(row)
        else:
            sound, unaccepted = [*sound, row][-WINDOW_RUNS:], []
    return replace(match, baselines=sound, noise_runs=noise_runs(), unaccepted=unaccepted)


def _compared(match: Match, gate: Gate, cases_of: CasesOf) -> Check:
    before, after = match.baselines[-1], match.candidate
    paired = match.mode == "paired"
    run, baseline = (
        cases_of(row) if paired or gate.judges_answers else None for row in (after, before)
    )
    speeds: dict[Metric, Speed | None]
    if before.replayed or after.replayed:  # a log's times say nothing of a change in the code
        speeds = dict.fromkeys(gate.named_metrics if gate.judges_answers else gate.metrics)
    elif not paired:
        speeds = {metric: _history_speed(match, metric, gate) for metric in gate.metrics}
    elif run and baseline:
        speeds = _paired_speeds(run, baseline, gate)
    else:
        speeds = dict.fromkeys(gate.metrics)
    findings = [_failures(before.failed, after), *_counts(before, after, gate, judged=not paired)]
    if after.accuracy is not None or gate.max_accuracy_drop is not None:
        findings.append(_drop("accuracy", before.accuracy, after.accuracy, gate.max_accuracy_drop))
    if run and baseline:
        findings += _answers(run, baseline, gate)
    elif gate.max_agreement_drop is not None:
        findings.append(Finding("agreement", 1.0, None, "inconclusive"))
    by_question = (
        bool(run and baseline) or not gate.judges_answers or after.questions <= after.cases
    )
    return Check(match, gate, speeds, findings, by_question=by_question)


def _paired_speeds(run: Run, baseline: Run, gate: Gate) -> dict[Metric, Speed | None]:
    cases = shared_cases(run, baseline)
    blocks = paired_blocks(run, baseline, cases)
    answered = both_answered(cases)
    speeds: dict[Metric, Speed | None] = dict.fromkeys(gate.metrics)
    if 2 * len(answered) <= len(cases):  # the few that both answered don't speak for the rest
        return speeds
    for metric in gate.metrics:
        if slowdown := paired_slowdown(blocks, metric):
            before, after = paired_costs(blocks, metric)
            if metric == "throughput":
                questions = sum(len(case.types) for case, _ in answered)
                before, after = questions / before, questions / after
            needed = pairs_to_settle(blocks, slowdown, gate.tolerance)
            speeds[metric] = Speed(before, after, slowdown, len(blocks.seconds), needed)
    return speeds


def _history_speed(match: Match, metric: Metric, gate: Gate) -> Speed | None:
    power = -1 if metric == "throughput" else 1

    def costs(rows: Sequence[LatencyRow]) -> list[float]:
        known = [value**power for row in rows if (value := metric_value(row, metric))]
        return known and without_spikes(known)

    after, earlier = metric_value(match.candidate, metric), costs(match.baselines)
    if not after or not earlier:
        return None
    if match.noise_runs == match.baselines:
        noise = estimate_noise(earlier)
    else:
        noise = estimate_noise(costs(match.noise_runs) or earlier, detrend=match.mode == "pinned")
    slowdown = history_slowdown(after**power, earlier, noise, len(gate.metrics))
    needed = None
    if slowdown.verdict(gate.tolerance) == "inconclusive":
        needed = runs_to_settle(slowdown.ratio, gate.tolerance, noise, len(earlier))
    return Speed(centre(earlier) ** power, after, slowdown, len(earlier), needed, noise)


def _ceiling(run: Run, percentile: Percentile, most_ms: float) -> Ceiling:
    """A binomial test on the cases over the budget, of which a failed case is one."""
    cases, allowed = run.cases, 1 - QUANTILES[percentile]
    over = sum(case.error is not None or (case.latency_ms or 0) > most_ms for case in cases)
    verdict: Verdict = "inconclusive"
    if not latencies_ms(case for case in cases if case.error is None) and over < len(cases):
        return Ceiling(percentile, most_ms, None, over, verdict)
    if bdtr(over, len(cases), allowed) <= 0.05:
        verdict = "pass"
    elif over and bdtrc(over - 1, len(cases), allowed) <= 0.01:
        verdict = "regressed"
    return Ceiling(percentile, most_ms, percentile_ms(cases, percentile), over, verdict)


def _failures(before: int, after: LatencyRow) -> Finding:
    verdict: Verdict = "regressed" if after.failed > before else "pass"
    return Finding("failed_cases", before, after.failed, verdict)


def _answers(run: Run, baseline: Run, gate: Gate) -> Iterator[Finding]:
    """Agreement, and each question that is proven to be over a budget."""
    pairs = list(answer_pairs(shared_cases(run, baseline)))
    if gate.max_accuracy_drop is not None:
        for name, found in difference_by_question(pairs).items():
            if 100 * found.interval[1] < -gate.max_accuracy_drop:
                right = (
                    p.gold is not None and p.against_option == p.gold
                    for p in pairs
                    if p.question == name
                )
                before = sum(right) / found.labelled
                yield Finding("accuracy", before, before + found.difference, "regressed", name)
    agreement = sum(pair.agrees for pair in pairs) / len(pairs) if pairs else None
    yield _drop("agreement", 1.0, agreement, gate.max_agreement_drop)
    if gate.max_agreement_drop is not None:
        for name, (changed, (least, _)) in changes_by_question(pairs).items():
            if 100 * least > gate.max_agreement_drop:
                yield Finding("agreement", 1.0, 1 - changed, "regressed", name)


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
