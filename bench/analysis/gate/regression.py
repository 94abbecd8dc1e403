"""Run `bench check` on one candidate: settle its baseline, then hold it to each budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import get_args

from scipy.special import bdtr, bdtrc

from bench.analysis.answers.labels import NO_LABELS, SheetLabels
from bench.analysis.askings import timed_cases, timed_pairs
from bench.analysis.fairness import caveats, engine_warnings
from bench.analysis.gate.checks import (
    FAR_OVER,
    SEVERITY,
    Check,
    Finding,
    Gate,
    LatencyBudget,
    Speed,
)
from bench.analysis.gate.findings import answer_findings, count_findings, summary_findings
from bench.analysis.gate.history import CasesOf, Match, Metric, metric_value, on_askings
from bench.analysis.gate.slowdown import (
    ENOUGH_RUNS,
    WINDOW_RUNS,
    allowing_for_machine,
    estimate_noise,
    history_slowdown,
    paired_costs,
    paired_slowdown,
    pairs_to_settle,
    pooled_slowdown,
    runs_to_settle,
    without_outliers,
)
from bench.analysis.matching import both_answered, shared_cases
from bench.analysis.speed import QUANTILES, Percentile, latencies_ms, paired_blocks, percentile_ms
from bench.results.rows import Askings, CaseRow, LatencyRow, Run

_Readings = dict[Metric, list[Speed | None]]
"""Each metric on first askings, if messages were asked again, and on all askings."""


def check(
    match: Match, gate: Gate, cases_of: CasesOf = lambda _: None, labels: SheetLabels = NO_LABELS
) -> Check:
    """Check one candidate against its baseline and its budgets."""
    candidate, checker = match.candidate, _Checker(gate, cases_of, labels)
    if not candidate.complete:
        return Check(match, gate)
    if match.mode == "history" and match.baselines:
        match = checker.without_regressions(match)
    elif match.mode == "pinned" and match.baselines:
        match = checker.with_pinned_noise(match)
    if cut_short := list(_cut_short(match, gate, cases_of)):
        return Check(match, gate, cut_short=cut_short)
    run = cases_of(candidate)
    ceilings = [_ceiling(run, *budget) for budget in gate.max_latency_ms.items()] if run else []
    if match.mode == "absolute":
        failed = Finding(
            "failed_cases", 0, candidate.failed, "regressed" if candidate.failed else "pass"
        )
        found = Check(match, gate, findings=[failed])
    elif not match.baselines or candidate.run in match.accepted:
        found = Check(match, gate)
    else:
        found = checker.compared(match)
    baseline = cases_of(match.baselines[-1]) if match.mode == "paired" and match.baselines else None
    warnings = engine_warnings(run) if run else []
    if run and baseline:
        warnings = caveats(run, baseline, shared_cases(run, baseline), conditions=False)
    return replace(found, ceilings=ceilings, warnings=warnings)


def _cut_short(match: Match, gate: Gate, cases_of: CasesOf) -> Iterator[tuple[LatencyRow, int]]:
    """Find the runs whose files have lost cases. A missing file matters only if it is needed."""
    paired = match.mode == "paired"
    needed = [(match.candidate, paired or bool(gate.max_latency_ms))]
    if match.baselines:
        needed.append((match.baselines[-1], paired))
    for row, is_needed in needed:
        run = cases_of(row)
        left = len(run.cases) if run else 0
        if left < row.cases and (run or is_needed):
            yield row, left


@dataclass(frozen=True)
class _Checker:
    gate: Gate
    cases_of: CasesOf
    labels: SheetLabels

    def without_regressions(self, match: Match) -> Match:
        """Judge each earlier run as it would have been in its day, and keep those that held up.

        A run that looks worse is held back, proven or not. Runs that are held back in a row are
        pooled as evidence. If the arm then recovers with nothing proven, they were noise, and join.
        """
        sound: list[LatencyRow] = []
        former: list[LatencyRow] = []
        held: list[LatencyRow] = []
        releasable: list[LatencyRow] = []
        proven = spared = False

        def noise_runs() -> list[LatencyRow]:
            """Return the runs that show the noise. A baseline that just restarted has too few."""
            return sound if len(sound) >= min(len(former), ENOUGH_RUNS) else former

        for row in match.baselines:
            if row.run in match.accepted or not sound:
                former, sound, held, releasable, proven = noise_runs(), [row], [], [], False
                continue
            then = Match(row, "history", sound, noise_runs(), held_back=held)
            found = self.compared(then, thorough=False)
            if found.machine_was_busy and found.verdict == "inconclusive":
                continue
            worse_answers = any(map(_looks_worse, found.findings))
            suspect = worse_answers or _looks_slower(found)
            # On a noisy machine a slow arm has a good day now and then.
            spared = bool(held and not suspect and not spared) and found.verdict != "pass"
            proven = proven or found.verdict == "regressed"
            if suspect or spared:
                held = [*held, row]
                releasable += [] if worse_answers else [row]
            else:
                sound = [*sound, *([] if proven else releasable), row][-WINDOW_RUNS:]
                held, releasable, proven = [], [], False
        return replace(match, baselines=sound, noise_runs=noise_runs(), held_back=held)

    def with_pinned_noise(self, match: Match) -> Match:
        """Leave the runs that regressed from a pinned baseline out of the noise."""
        pinned, steady = match.baselines[-WINDOW_RUNS:], list[LatencyRow]()
        pinned_ids = {row.run for row in match.baselines}
        for row in match.noise_runs:
            then = Match(row, "pinned", pinned, steady[-WINDOW_RUNS:])
            if row.run in pinned_ids or self.compared(then, thorough=False).verdict != "regressed":
                steady.append(row)
        return replace(match, baselines=pinned, noise_runs=steady[-WINDOW_RUNS:])

    def compared(self, match: Match, *, thorough: bool = True) -> Check:
        """Compare a candidate with its baselines.

        Unless `thorough`, the cases are read only where the summaries leave a doubt.
        """
        gate, before, after = self.gate, match.baselines[-1], match.candidate
        paired = match.mode == "paired"
        machine = 1.0 if paired else _machine_slowdown(match)
        speeds: _Readings = {name: [] for name in gate.metrics}
        if before.replayed or after.replayed:  # a log's times say nothing of a change in the code
            speeds = {name: [] for name in gate.named_metrics} if gate.judges_answers else speeds
        elif not paired:
            speeds = _history_speeds(match, gate, machine)
        elif (run := self.cases_of(after)) and (baseline := self.cases_of(before)):
            speeds = _paired_speeds(run, baseline, gate)
        findings = self._answers(before, after, thorough=thorough)
        oldest = match.baselines[0]
        if oldest is not before and not any(map(_looks_worse, findings)):
            # Or accuracy could fall by a little with every run.
            findings += [
                replace(finding, against_run=oldest.run)
                for finding in self._answers(oldest, after, thorough=False)
                if (finding.name, finding.verdict) == ("accuracy", "regressed")
            ]
        findings[1:1] = count_findings(before, after, gate, judged=not paired)
        return Check(match, gate, {}, findings, machine_slowdown=machine).with_worse_speeds(speeds)

    def _answers(self, before: LatencyRow, after: LatencyRow, *, thorough: bool) -> list[Finding]:
        fell = (after.accuracy or 0) < (before.accuracy or 0)
        doubt = thorough or fell or after.failed or before.failed or self.gate.judges_answers
        if doubt and (run := self.cases_of(after)) and (baseline := self.cases_of(before)):
            return list(answer_findings(run, baseline, self.gate, self.labels))
        return list(summary_findings(before, after, self.gate))


def _looks_worse(finding: Finding) -> bool:
    if finding.verdict != "inconclusive" or finding.promising:
        return finding.verdict == "regressed"
    baseline_at_fault = finding.switch and finding.switch.obstacle == "baseline failures"
    return not baseline_at_fault and (finding.switch, finding.interval) != (None, None)


def _looks_slower(found: Check) -> bool:
    return any(
        speed and found.speed_verdict(name) and speed.slowdown.ratio > 1 + found.gate.tolerance
        for name, speed in found.speeds.items()
    )


def _machine_slowdown(match: Match) -> float:
    """Return how much longer the fixed workload took than it did in the baseline's runs."""
    earlier_ms = [row.probe_ms for row in match.baselines if row.probe_ms]
    probe_ms = match.candidate.probe_ms
    return probe_ms / geometric_mean(earlier_ms) if probe_ms and earlier_ms else 1.0


def _paired_speeds(run: Run, baseline: Run, gate: Gate) -> _Readings:
    cases = shared_cases(run, baseline)
    speeds: _Readings = {name: [] for name in gate.metrics}
    if 2 * len(both_answered(cases)) <= len(cases):  # so few don't speak for the rest
        return speeds
    readings = timed_pairs(run, baseline, cases)
    for askings, pairs in readings.items():
        blocks, named = paired_blocks(run, baseline, pairs), askings if len(readings) > 1 else None
        for metric in gate.metrics:
            speed = None
            if slowdown := paired_slowdown(blocks, metric):
                before, after = paired_costs(blocks, metric)
                if metric == "throughput":
                    before, after = blocks.questions / before, blocks.questions / after
                needed = pairs_to_settle(blocks, slowdown, gate.tolerance)
                speed = Speed(before, after, slowdown, len(blocks.seconds), needed, askings=named)
            speeds[metric].append(speed)
    return speeds


def _history_speeds(match: Match, gate: Gate, machine: float) -> _Readings:
    readings = get_args(Askings) if "first" in match.candidate.askings else [None]
    return {
        metric: [_history_speed(match, metric, askings, gate, machine) for askings in readings]
        for metric in gate.metrics
    }


def _history_speed(
    match: Match, metric: Metric, askings: Askings | None, gate: Gate, machine: float
) -> Speed | None:
    power = -1 if metric == "throughput" else 1

    def value_of(row: LatencyRow) -> float | None:
        return metric_value(on_askings(row, askings or "all"), metric)

    def costs(rows: Sequence[LatencyRow]) -> list[float]:
        return [value**power for row in rows if (value := value_of(row))]

    after, earlier = value_of(match.candidate), costs(match.baselines)
    if not after or not earlier:
        return None
    earlier, cost, tests = without_outliers(earlier), after**power, len(gate.metrics)
    if match.noise_runs == match.baselines or not costs(match.noise_runs):
        noisy, noise = earlier, estimate_noise(earlier)
    else:
        noisy = without_outliers(costs(match.noise_runs))
        noise = estimate_noise(noisy, detrend=match.mode == "pinned")
    slowdown = alone = history_slowdown(cost, earlier, noise, tests)
    streak = [*costs(match.held_back)[-ENOUGH_RUNS:], cost]
    unproven = alone.ratio > 1 + gate.tolerance and alone.verdict(gate.tolerance) != "regressed"
    if unproven and len(streak) > 1:
        slowdown = pooled_slowdown(alone, streak, earlier, noisy, tests)
    pooled_runs = 1 if slowdown is alone else len(streak)
    slowdown = allowing_for_machine(slowdown, machine)
    needed = None
    if slowdown.verdict(gate.tolerance) == "inconclusive":
        needed = runs_to_settle(slowdown.ratio, gate.tolerance, noise, len(earlier))
    return Speed(
        geometric_mean(earlier) ** power,
        after,
        slowdown,
        len(earlier),
        needed,
        noise,
        pooled_runs,
        askings,
    )


def _ceiling(run: Run, percentile: Percentile, most_ms: float) -> LatencyBudget:
    """Hold first askings and all askings to a budget, and return the worse."""
    readings = timed_cases(run, run.cases)
    found = [
        _tested(cases, percentile, most_ms, askings if len(readings) > 1 else None)
        for askings, cases in readings.items()
    ]
    return max(found, key=lambda one: (SEVERITY[one.verdict], not one.promising, one.ms or 0))


def _tested(
    cases: Sequence[CaseRow], percentile: Percentile, most_ms: float, askings: Askings | None
) -> LatencyBudget:
    """Run a binomial test on the cases over the budget. A failed case counts as over it."""
    allowed = 1 - QUANTILES[percentile]
    over = sum(case.error is not None or (case.latency_ms or 0) > most_ms for case in cases)
    ceiling = LatencyBudget(
        percentile, most_ms, None, len(cases), over, "inconclusive", askings=askings
    )
    if not cases or (
        not latencies_ms(case for case in cases if case.error is None) and over < len(cases)
    ):
        return ceiling
    ms = percentile_ms(cases, percentile)
    promising = (askings == "first" and not over) if ms is None else ms <= FAR_OVER * most_ms
    ceiling = replace(ceiling, ms=ms, promising=promising)
    if bdtr(over, len(cases), allowed) <= 0.05:
        return replace(ceiling, verdict="pass")
    if over and bdtrc(over - 1, len(cases), allowed) <= 0.01:
        return replace(ceiling, verdict="regressed")
    return ceiling
