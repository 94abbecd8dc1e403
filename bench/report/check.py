"""The outcome of `bench check`, for a terminal, a job summary and a program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bench.analysis.history import Match, obstacles, suspects
from bench.analysis.regression import Check, Finding, Speed, worst
from bench.report.document import Grid, Heading, Lead, Notes, Section, section, to_markdown
from bench.report.history import METRIC_HEADERS, changes_text, minute
from bench.report.text import UNKNOWN, counted, number, percent, ratio_range, times

_HEADERS = ("measure", "baseline", "candidate", "change", "verdict")


def checks_document(checks: Sequence[Check]) -> list[Section]:
    overall = Lead(f"Overall: {worst(check.verdict for check in checks)}")
    return [*_sections(checks), *section("", overall if len(checks) > 1 else None)]


def checks_markdown(checks: Sequence[Check]) -> str:
    gate = checks[0].gate
    rule = f"The tolerance on {gate.metric} is {100 * gate.tolerance:g}%."
    title = f"bench check: {worst(check.verdict for check in checks)}"
    return to_markdown(title, rule, list(_sections(checks)))


def _sections(checks: Sequence[Check]) -> Iterator[Section]:
    for check in checks:
        rows = list(_rows(check))
        yield from section(
            "",
            Heading(headline(check), outcome=check.verdict),
            Grid(_HEADERS, rows) if rows else None,
            Notes([*notes(check), _provenance(check)]),
        )


def checks_json(checks: Sequence[Check]) -> dict[str, Any]:
    """`ratio` and `interval` are those of the slowest arm among those with the overall verdict."""
    overall = worst(check.verdict for check in checks)
    arms = [_check_json(check) for check in checks]
    deciding = max(
        (arm for arm in arms if arm["verdict"] == overall), key=lambda arm: arm["ratio"] or 0
    )
    return {
        "verdict": overall,
        "ratio": deciding["ratio"],
        "interval": deciding["interval"],
        **asdict(checks[0].gate),
        "checks": arms,
    }


def _check_json(check: Check) -> dict[str, Any]:
    match, speed = check.match, check.speed
    candidate = match.candidate
    undecided = speed and check.speed_verdict == "inconclusive"
    changed = suspects(match.baselines[-1], candidate) if match.baselines else []
    differing = obstacles(match.refused, candidate) if match.refused else []
    return {
        "verdict": check.verdict,
        "ratio": speed.slowdown.ratio if speed else None,
        "interval": speed.slowdown.interval if speed else None,
        "confidence": speed.slowdown.confidence if speed else None,
        "mode": match.mode,
        "run": candidate.run,
        "label": candidate.label,
        "task": candidate.task,
        "baseline_runs": [row.run for row in match.baselines],
        "before": speed.before if speed else None,
        "after": speed.after if speed else None,
        "samples": speed.samples if speed else None,
        "samples_to_settle": speed.samples_to_settle if speed and undecided else None,
        "findings": [asdict(finding) for finding in check.findings],
        "suspects": [asdict(change) for change in changed],
        "obstacles": [asdict(change) for change in differing],
        "notes": list(notes(check)),
    }


def _provenance(check: Check) -> str:
    candidate = check.match.candidate
    return f"Checked run {candidate.run}, of {minute(candidate)}."


def _rows(check: Check) -> Iterator[list[str]]:
    if speed := check.speed:
        before, after = speed.before, speed.after
        name = METRIC_HEADERS[check.gate.metric]
        yield [name, number(before), number(after), _growth(before, after), check.speed_verdict]
    for finding in check.findings:
        yield [*_cells(finding), finding.verdict or ""]


def _cells(finding: Finding) -> list[str]:
    name, before, after = finding.name.replace("_", " "), finding.before, finding.after
    if before is None or after is None:
        return [name, percent(before, 1), percent(after, 1), UNKNOWN]
    if name in ("accuracy", "agreement"):
        return [
            name,
            percent(before, 1),
            percent(after, 1),
            f"{100 * (after - before):+z.1f} points",
        ]
    if name == "failed cases":
        return [name, f"{before:,}", f"{after:,}", f"{after - before:+,}"]
    return [f"{name} a case", number(before), number(after), _growth(before, after)]


def _growth(before: float, after: float) -> str:
    growth = after / before - 1 if before else math.inf
    return f"{growth:+z,.1%}" if math.isfinite(growth) else "from none"


_PAIR_THEM = "For a sharper check, run both in one `bench run` and give --baseline LABEL."
_UNKNOWN_BUDGETS = {
    "accuracy": "Accuracy can't be checked: the task has no gold answers.",
    "agreement": "Agreement can't be checked: a run's cases are missing from the runs/ folder.",
}


def headline(check: Check) -> str:
    match, speed = check.match, check.speed
    subject = f"{match.candidate.label} on {match.candidate.task}"
    if not match.baselines:
        return f"{subject} has no baseline."
    newest = match.baselines[-1]
    if match.mode == "paired":
        pairs = f", in {counted(speed.samples, 'pair')} of blocks" if speed else ""
        return f"{subject}, against {newest.label}{pairs}."
    if len(match.baselines) == 1:
        return f"{subject}, against run {newest.run}."
    kind = "earlier" if match.mode == "history" else "pinned"
    return f"{subject}, against {len(match.baselines)} {kind} runs."


def notes(check: Check) -> Iterator[str]:
    match, speed = check.match, check.speed
    candidate = match.candidate
    if not candidate.complete:
        yield f"The run is incomplete. To finish it: bench run --resume {candidate.run}"
    if not match.baselines:
        yield _refusal(match)
    if not match.baselines or not candidate.complete:
        return
    if speed is None:
        yield f"Too few cases were answered to compare {check.gate.metric}."
    else:
        yield _slowdown(check, speed)
        if speed.noise:
            yield _reach(check, speed)
        if check.speed_verdict == "inconclusive" and check.verdict == "inconclusive":
            yield _more_runs(speed) if speed.noise else _more_pairs(match, speed)
    for finding in check.findings:
        if finding.verdict == "inconclusive":
            yield _UNKNOWN_BUDGETS[finding.name]
    baseline = match.baselines[-1]
    if changes := suspects(baseline, candidate):
        yield f"{'Changed' if check.verdict == 'pass' else 'Suspects'}: {changes_text(changes)}."
    if match.mode == "paired":
        yield from dict.fromkeys([*baseline.engine.warnings, *candidate.engine.warnings])


def _refusal(match: Match) -> str:
    refused, candidate = match.refused, match.candidate
    if refused is None and match.mode == "history":
        return (
            "There is no earlier run of this arm. This one will be the next run's baseline. "
            "To check it against another arm of its run, give --baseline LABEL."
        )
    if refused is None:
        return "The baseline holds no run with this label, backend, method and model."
    if refused.run == candidate.run:
        return "This run is the baseline itself. Measure again, then check."
    if not refused.complete:
        return f"Run {refused.run} is incomplete, and an incomplete run is never a baseline."
    changes = obstacles(refused, candidate) or [
        change
        for change in suspects(refused, candidate)
        if change.field in ("backend", "method", "model")
    ]
    return f"Not compared with run {refused.run}, which differs in {changes_text(changes)}."


def _slowdown(check: Check, speed: Speed) -> str:
    slowdown = speed.slowdown
    interval = f"{100 * slowdown.confidence:g}% interval {ratio_range(slowdown.interval)}"
    return (
        f"The slowdown is {times(slowdown.ratio)} "
        f"({interval if slowdown.interval else 'too few samples for an interval'}); "
        f"the limit is {times(1 + check.gate.tolerance)}."
    )


def _reach(check: Check, speed: Speed) -> str:
    assert speed.noise
    provable = times((1 + check.gate.tolerance) * math.exp(speed.noise.margin(speed.samples)))
    spread = percent(speed.noise.spread, 1 if speed.noise.spread < 0.1 else 0)
    noise = (
        "With so few runs, a spread of {} is assumed"
        if speed.noise.assumed
        else "Runs spread by {}"
    )
    return f"{noise.format(spread)}, so only a slowdown over {provable} can be proved."


def _more_runs(speed: Speed) -> str:
    if speed.noise and speed.noise.assumed:
        return f"More baseline runs would show the real spread. {_PAIR_THEM}"
    if speed.samples_to_settle is None:
        return f"No number of runs this noisy would settle it. {_PAIR_THEM}"
    more = counted(speed.samples_to_settle - speed.samples, "more baseline run")
    return f"About {more} would settle it. {_PAIR_THEM}"


def _more_pairs(match: Match, speed: Speed) -> str:
    candidate, needed = match.candidate, speed.samples_to_settle
    if candidate.settings.rate:
        return "With --rate each arm is one block. Pair without it, or check against history."
    if needed is None:
        return "It is so near the limit that 100 times the measuring would not settle it."
    growth = needed / speed.samples
    seconds = growth * ((candidate.latency or 0) + (match.baselines[-1].latency or 0))
    duration = f"{number(seconds / 60, 2)} min" if seconds >= 120 else f"{math.ceil(seconds)} s"
    outcome = "should settle it" if speed.slowdown.interval else "would give an interval"
    repeat = math.ceil(growth * candidate.settings.repeat)
    return f"About {needed:,} pairs of blocks {outcome}: run with --repeat {repeat} ({duration})."
