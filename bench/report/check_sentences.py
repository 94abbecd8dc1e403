"""What a check found, and what to do about it, in plain words."""

import math
from collections.abc import Iterator

from bench.analysis.history import Match, obstacles, suspects
from bench.analysis.regression import Check, Speed
from bench.report.history import changes_text
from bench.report.text import counted, number, percent, ratio_range, times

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
