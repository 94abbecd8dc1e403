"""What `bench check` finds in the answers, the failures and the token counts of two runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.analysis.answers.difference import accuracy_difference
from bench.analysis.answers.labels import SheetLabels, with_labels
from bench.analysis.answers.quality import share_of
from bench.analysis.answers.switch import (
    Obstacle,
    SwitchAnswer,
    may_switch,
    sampling_obstacle,
    sign_test,
)
from bench.analysis.gate.checks import Failures, Finding, Gate
from bench.analysis.gate.slowdown import CheckVerdict
from bench.analysis.intervals import wilson_interval
from bench.analysis.matching import AnswerPair, CasePair, answer_pairs, per_question, shared_cases
from bench.results.rows import CaseRow, LatencyRow, Run

_ROUNDING = 1e-9
_VERDICTS: dict[SwitchAnswer, CheckVerdict] = {
    "yes": "pass",
    "no": "regressed",
    "not enough data": "inconclusive",
}
_UNOBSERVED_LOSS = 0.05
"""With no budget, a baseline's outage may hide this much accuracy in a check that passes."""
_PROVABLE_LOSSES = 6
"""The fewest lost answers that a sign test can tell from chance."""
_FEW_FLAKES = 2


def answer_findings(run: Run, baseline: Run, gate: Gate, labels: SheetLabels) -> Iterator[Finding]:
    """Judge the failures, accuracy and agreement of two runs, case by case."""
    cases = shared_cases(run, baseline)
    pairs = with_labels(list(answer_pairs(cases)), labels, run, baseline)
    failed_before, failed = (sum(pair[side].error is not None for pair in cases) for side in (1, 0))
    failures = _one_sided_failures(run, baseline, cases)
    verdict, newly = _failures_verdict(failures, len(cases)), failures.faults + failures.flaky
    yield Finding("failed_cases", failed_before, failed, verdict, change=newly, failures=failures)
    if pairs:
        # Flakes have just been judged. Only a budget for accuracy counts them as wrong too.
        has_budget = gate.max_accuracy_drop is not None
        counted = [pair for pair in pairs if has_budget or not run.is_flaky(pair.case)]
        yield from _accuracy(counted, gate, sampling_obstacle(run, baseline))
        yield from _agreement(pairs, gate.max_agreement_drop)
    else:
        yield from _unchecked(gate.max_accuracy_drop, gate.max_agreement_drop)


def _one_sided_failures(run: Run, baseline: Run, cases: Sequence[CasePair]) -> Failures:
    def failed_again(arm: Run, case: CaseRow) -> bool:
        return (case.repeat, case.id) in arm.retries and not arm.is_flaky(case)

    ours = [case for case, twin in cases if case.error is not None and twin.error is None]
    theirs = [twin for case, twin in cases if case.error is None and twin.error is not None]
    flaky = sum(map(run.is_flaky, ours))
    return Failures(
        faults=len(ours) - flaky,
        failed_again=sum(failed_again(run, case) for case in ours),
        flaky=flaky,
        baseline_flaky=sum(not failed_again(baseline, twin) for twin in theirs),
    )


def _failures_verdict(found: Failures, cases: int) -> CheckVerdict:
    """Call any fault a regression, and also significantly more flakes (McNemar's test)."""
    if found.faults or sign_test(found.baseline_flaky, found.flaky) <= 0.025:
        return "regressed"
    is_many = found.flaky - found.baseline_flaky > max(_FEW_FLAKES, _UNOBSERVED_LOSS * cases)
    return "inconclusive" if is_many else "pass"


def _accuracy(pairs: Sequence[AnswerPair], gate: Gate, unfit: Obstacle | None) -> Iterator[Finding]:
    """Judge accuracy. With a budget, only a proven yes passes. With none, a proven fall fails."""
    points = gate.max_accuracy_drop
    if points is None:  # a case that always fails is no news
        pairs = [pair for pair in pairs if (pair.option, pair.against_option) != (None, None)]
    found = accuracy_difference(pairs)
    if points is None and found is None:
        return
    # Whoever allows some answers to change allows those to be wrong.
    allowed = (gate.max_agreement_drop or 0) if points is None else points
    switch = may_switch(pairs, allowed / 100, unfit, suggest_size=points is not None)
    verdict: CheckVerdict | None = _VERDICTS[switch.answer]
    if points is None and found and (switch.answer != "no" or switch.obstacle == "failures"):
        hidden = found.baseline_failures > _UNOBSERVED_LOSS * len(pairs)
        verdict = "inconclusive" if hidden and found.worst_case < -_UNOBSERVED_LOSS else None
        switch = replace(
            switch, answer="not enough data", obstacle="baseline failures", promising=False
        )
    labelled = [pair for pair in pairs if None not in (pair.gold, pair.against_option)]
    before = after = None
    if labelled and all(pair.source == "task" for pair in labelled):
        before = sum(pair.against_option == pair.gold for pair in labelled) / len(labelled)
        after = sum(pair.option == pair.gold for pair in labelled) / len(labelled)
    yield Finding(
        "accuracy",
        before,
        after,
        verdict,
        change=found.difference if found else None,
        interval=found.interval if found else None,
        promising=switch.promising,
        switch=switch if verdict else None,
    )


def _agreement(pairs: Sequence[AnswerPair], points: float | None) -> Iterator[Finding]:
    """Judge agreement overall, and report each question that is proven to be over the budget."""
    questions = per_question(pairs)
    groups: dict[str | None, Sequence[AnswerPair]] = {None: pairs}
    if points is not None and len(questions) > 1:
        groups |= {name: some for name, some in questions.items() if len(some) > 1}
    for name, some in groups.items():
        tests = 1 if name is None else len(groups) - 1
        changed, (least, most) = share_of(some, [not pair.agrees for pair in some], tests)
        finding = Finding("agreement", 1.0, 1 - changed, None, name, -changed, (-most, -least))
        finding = _held_to(finding, points)
        if name is None or finding.verdict == "regressed":
            yield finding


def summary_findings(before: LatencyRow, after: LatencyRow, gate: Gate) -> Iterator[Finding]:
    """Judge two runs by their summaries, when their cases are not at hand.

    Unpaired intervals are much wider, so a fall that the cases might have proven is inconclusive.
    """
    faults = after.failed - after.flaky
    new_faults = max(0, faults - (before.failed - before.flaky))
    failures = Failures(new_faults, 0, after.flaky, before.flaky or max(0, before.failed - faults))
    verdict = _failures_verdict(failures, after.cases)
    yield Finding("failed_cases", before.failed, after.failed, verdict, failures=failures)
    if before.accuracy is None or after.accuracy is None or before.failed == before.cases:
        yield from _unchecked(gate.max_accuracy_drop, gate.max_agreement_drop)
        return
    # The baseline's failures never count for the candidate.
    old, new = min(1.0, before.accuracy + before.failed / before.cases), after.accuracy
    (old_low, old_high), (new_low, new_high) = (
        wilson_interval(share, row.units or max(1, row.cases // row.settings.repeat))
        for share, row in ((old, before), (new, after))
    )
    interval = (  # Newcombe's
        new - old - math.hypot(new - new_low, old_high - old),
        new - before.accuracy + math.hypot(new_high - new, old - old_low),
    )
    finding = Finding("accuracy", old, new, None, change=new - old, interval=interval)
    if gate.max_accuracy_drop is None:
        mended = max(0, before.failed - after.failed) / before.cases
        flaked = min(after.flaky, max(0, after.failed - before.failed)) / after.cases
        lost = round((min(1.0, before.accuracy + mended) - new - flaked) * after.questions)
        doubt: CheckVerdict | None = "inconclusive" if lost >= _PROVABLE_LOSSES else None
        yield replace(finding, verdict="regressed" if interval[1] < 0 else doubt)
    else:  # a question or an option may have been lost unseen, so it is never a pass
        finding = _held_to(finding, gate.max_accuracy_drop)
        yield replace(finding, verdict="inconclusive") if finding.verdict == "pass" else finding
    yield from _unchecked(None, gate.max_agreement_drop)


def _held_to(finding: Finding, points: float | None) -> Finding:
    """Give a finding its verdict under a budget of `points`."""
    if points is None or finding.interval is None or finding.change is None:
        return finding
    floor, (low, high) = -points / 100 - _ROUNDING, finding.interval
    verdict: CheckVerdict = (
        "pass" if low >= floor else "regressed" if high < floor else "inconclusive"
    )
    return replace(finding, verdict=verdict, promising=finding.change >= floor)


def _unchecked(accuracy_points: float | None, agreement_points: float | None) -> Iterator[Finding]:
    for name, points in (("accuracy", accuracy_points), ("agreement", agreement_points)):
        if points is not None:
            yield Finding(name, None, None, "inconclusive")


def count_findings(
    before: LatencyRow, after: LatencyRow, gate: Gate, *, judged: bool
) -> Iterator[Finding]:
    """Compare the tokens and forward passes per case. Unless `judged`, only report them.

    Paired arms may be different engines, and their latency is precise enough to judge alone.
    """
    names = ["prompt_tokens", "generated_tokens"]
    if after.parallel == 1:  # under load, passes depend on which cases happen to share a batch
        names.append("forward_passes")
    for name in names:
        old, new = _per_case(before, name), _per_case(after, name)
        if old is not None and new is not None and (old or new):
            grew = (new / old if old else math.inf) > 1 + gate.tolerance + _ROUNDING
            verdict: CheckVerdict = "regressed" if grew else "pass"
            yield Finding(name, old, new, verdict if judged else None)


def _per_case(row: LatencyRow, count: str) -> float | None:
    total: int | None = getattr(row, count)
    answered = row.cases - row.failed
    return total / answered if total is not None and answered else None
