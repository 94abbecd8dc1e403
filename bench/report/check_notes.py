"""The notes under a check: why it got its verdict, and what would settle it."""

import math
from collections.abc import Iterator

from bench.analysis.gate.checks import Check, Failures, Finding, LatencyBudget, Speed, worst
from bench.analysis.gate.history import Match, Metric, obstacles, on_askings
from bench.analysis.gate.slowdown import CheckVerdict
from bench.analysis.speed import min_samples
from bench.report.advice import Advice, Commands, advised
from bench.report.caveats import caveat_lines
from bench.report.history import changes_text
from bench.report.sentences import switch_reason
from bench.report.suspects import suspects
from bench.report.text import counted, number, percent, ratio_range, times

_FEW_DEGREES = 4
_ON = {"first": " on first askings", "all": " on all askings", None: ""}
_FLAKES: dict[CheckVerdict | None, str] = {
    "pass": " Chance explains that.",
    "inconclusive": " That is many more, on too few cases to rule out chance. Add cases.",
    "regressed": " That is significantly more.",
}
_PAIR_THEM = "For a sharper check, measure both in one run and give --baseline LABEL."


def deciding_metric(check: Check) -> Metric:
    """Return the first metric that has the worst verdict."""
    verdicts = {metric: check.speed_verdict(metric) for metric in check.speeds}
    decided = worst(verdicts.values())
    return next((name for name in verdicts if verdicts[name] == decided), check.gate.metrics[0])


def notes(check: Check, commands: Commands) -> Iterator[str]:
    match, candidate = check.match, check.match.candidate
    if not candidate.complete:
        unfinished = f"Run {candidate.run} is incomplete: it was stopped, or is still going."
        yield advised(unfinished, "To finish it:", commands.resume(candidate.run))
        return
    if check.failed_start:
        yield (
            f"The `bench run` of {check.failed_start[:16].replace('T', ' ')} UTC ended before it "
            "measured a case, or is still loading. These figures are of the run before it."
        )
    for row, left in check.cut_short:
        lost = f"The file of run {row.run} has lost cases: {left:,} of {row.cases:,} are left."
        yield advised(lost, "To measure them again:", commands.resume(row.run))
    yield from map(_ceiling_note, check.ceilings)
    if not match.baselines and match.mode != "absolute" and not check.accepted:
        yield _refusal(match)
    if check.speeds:
        yield from _speed_notes(check, commands)
    for finding in check.findings:
        yield from _finding_notes(finding)
    if check.findings and match.baselines:
        yield from _baseline_notes(check, commands)
    yield from caveat_lines(check.warnings)
    if check.verdict == "inconclusive" and not check.excusable and not check.unfounded:
        yield "That is more than noise, so --allow-inconclusive does not excuse it."


def _finding_notes(finding: Finding) -> Iterator[str]:
    if finding.failures:
        yield from _failure_notes(finding, finding.failures)
    elif finding.switch and finding.verdict != "pass":
        yield switch_reason(finding.switch, "The baseline", {})
    elif (finding.name, finding.verdict, finding.question) == ("agreement", "regressed", None):
        yield "More answers changed than --max-agreement-drop allows."
    elif finding.verdict == "inconclusive":
        name = finding.name.capitalize()
        if finding.name == "agreement" and finding.interval:
            most = percent(-finding.interval[0], 1)
            yield f"Up to {most} of answers may change. More cases would settle it."
        else:
            yield (
                f"{name} can't be checked: a run's cases are missing from the runs/ folder. "
                "Keep that folder beside each results file, a pinned one too."
            )


def _failure_notes(finding: Finding, failures: Failures) -> Iterator[str]:
    if finding.change and failures.faults:
        note = f"It fails on {counted(failures.faults, 'case')} that the baseline answered."
        if failures.failed_again:
            note += f" {failures.failed_again:,} of them failed again when asked a second time."
        if (unasked := failures.faults - failures.failed_again) < failures.faults and unasked:
            note += f" {unasked:,} of them were not asked again."
        yield note
    if failures.flaky:
        note = (
            f"It failed on {counted(failures.flaky, 'case')} that it answered when asked again, "
            f"against {failures.baseline_flaky:,} for the baseline."
        )
        if not failures.faults:
            note += _FLAKES[finding.verdict]
        yield note


def _ceiling_note(ceiling: LatencyBudget) -> str:
    cases = ceiling.cases
    name, least = ceiling.percentile, min_samples(ceiling.percentile)
    asked = counted(cases, "first asking" if ceiling.askings == "first" else "case")
    over = f"{ceiling.cases_over:,} of {asked} took over {ceiling.most_ms:g} ms"
    if ceiling.verdict != "inconclusive":
        return f"{over}, or failed."
    more = "different messages" if ceiling.askings == "first" else "cases"
    doubt = f"{name} needs {least} {more}" if cases < least else f"more {more} would settle it"
    return f"{over}, or failed; {doubt}."


def _speed_notes(check: Check, commands: Commands) -> Iterator[str]:
    deciding = deciding_metric(check)
    for metric, speed in check.speeds.items():
        verdict = check.speed_verdict(metric)
        if check.match.candidate.replayed or check.match.baselines[-1].replayed:
            yield (
                "A log was not timed beside the other arm, so only its answers can be checked. "
                "Give --max-agreement-drop, and no --metric."
            )
            return
        if metric == "p95" and speed is None and check.is_too_small_for_tail:
            few = "different messages" if "first" in check.match.candidate.askings else "cases"
            yield f"There are too few {few} to judge the tail: p95 needs {min_samples(metric)}."
        elif speed is None:
            yield f"Too few cases were answered to compare {metric}."
        elif verdict is None:
            yield f"p95 is too noisy to judge. {_slowdown(check, metric, speed)}"
        elif metric == deciding or verdict != "pass":
            yield _slowdown(check, metric, speed)
    if check.machine_was_busy:
        yield (
            f"The machine itself was slow: a fixed workload took {times(check.machine_slowdown)} "
            "as long as in the baseline's runs. Measure again when it is quiet."
        )
    elif speed := check.speeds[deciding]:
        if speed.noise:
            yield _reach(check, speed)
        if check.speed_verdict(deciding) == check.verdict == "inconclusive":
            yield (
                _more_runs(speed, check.gate.tolerance)
                if speed.noise
                else _more_pairs(check.match, speed, check.gate.tolerance, commands)
            )


def _baseline_notes(check: Check, commands: Commands) -> Iterator[str]:
    match, candidate = check.match, check.match.candidate
    baseline = match.baselines[-1]
    if not baseline.replayed and (changes := suspects(baseline, candidate)):
        title = "Changed" if check.verdict == "pass" else "Possible causes"
        yield f"{title}: {changes_text(changes)}."
    if match.held_back:
        runs = counted(len(match.held_back), "run")
        yield f"The baseline leaves out {runs} that looked worse, since {match.held_back[0].run}."
    if match.mode == "history" and (check.verdict == "regressed" or not check.excusable):
        accept = commands.line("check", candidate.run, "--accept")
        yield Advice("If the change is meant, make this run the new baseline:", accept)


def _refusal(match: Match) -> str:
    """Say why a candidate has no baseline."""
    refused, candidate = match.refused, match.candidate
    if refused is None and match.mode == "history":
        return (
            "There is no earlier run of this arm. This one will be the next run's baseline. "
            "To check it against another arm of its run, give --baseline LABEL."
        )
    if refused is None:
        return "The baseline has no run with this label, backend, method and model."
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


def _slowdown(check: Check, metric: Metric, speed: Speed) -> str:
    slowdown = speed.slowdown
    interval = ratio_range(slowdown.interval)
    if check.match.mode == "paired":
        interval = f"{100 * slowdown.confidence:g}% interval {interval}"
    pooled = f" over the last {speed.pooled_runs} runs" if speed.pooled_runs > 1 else ""
    return (
        f"The slowdown in {metric}{_ON[speed.askings]}{pooled} is {times(slowdown.ratio)} "
        f"({interval if slowdown.interval else 'too few samples for an interval'}); "
        f"the limit is {times(1 + check.gate.tolerance)}."
    )


def _reach(check: Check, speed: Speed) -> str:
    """Say how large a slowdown must be for one run to prove it."""
    assert speed.noise
    assert speed.slowdown.interval
    provable = times((1 + check.gate.tolerance) * speed.slowdown.ratio / speed.slowdown.interval[0])
    spread = percent(speed.noise.spread, 1 if speed.noise.spread < 0.1 else 0)
    noise = f"Runs spread by {spread}, so"
    if speed.noise.assumed:
        noise = f"With so few runs, a spread of {spread} is assumed, so"
    elif speed.noise.degrees_of_freedom < _FEW_DEGREES:
        noise = f"Runs spread by {spread}, but they are so few that"
    return f"{noise} one run can prove only a slowdown over {provable}."


def _more_runs(speed: Speed, tolerance: float) -> str:
    """Say what would settle an inconclusive check against history."""
    if speed.slowdown.ratio > 1 + tolerance:
        return f"This run stays out of the baseline. More slow runs would prove it. {_PAIR_THEM}"
    if speed.noise and speed.noise.assumed:
        return f"More baseline runs would show the real spread. {_PAIR_THEM}"
    if speed.samples_to_settle is None:
        return f"No number of runs this noisy would settle it. {_PAIR_THEM}"
    more = counted(speed.samples_to_settle - speed.samples, "more baseline run")
    return f"About {more} would settle it. {_PAIR_THEM}"


def _more_pairs(match: Match, speed: Speed, tolerance: float, commands: Commands) -> str:
    """Say what would settle an inconclusive paired check."""
    candidate, needed = match.candidate, speed.samples_to_settle
    if candidate.settings.rate:
        return "A paired check has no confidence interval under --rate. Drop --rate or --baseline."
    if needed is None:
        return "It is so near the limit that even 100 times as many cases would not settle it."
    growth = needed / speed.samples
    outcome = "should settle it" if speed.slowdown.interval else "would give an interval"
    if speed.askings == "first" or speed.slowdown.ratio <= 1 + tolerance:
        # A pass must hold on first askings too, and repeats add none of those.
        messages = on_askings(candidate, "first").cases
        return (
            f"About {math.ceil(growth * messages):,} different messages {outcome}. "
            f"This run had {messages:,}."
        )
    seconds = growth * ((candidate.latency or 0) + (match.baselines[-1].latency or 0))
    duration = f"{number(seconds / 60, 2)} min" if seconds >= 120 else f"{math.ceil(seconds)} s"
    repeat = math.ceil(growth * candidate.settings.repeat)
    advice = f"A run with --repeat {repeat} {outcome}, and takes about {duration}."
    return advised(
        advice, "That is:", commands.run_again(candidate.run, repeat=repeat, deadline=None)
    )
