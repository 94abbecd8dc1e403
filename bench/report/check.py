"""The outcome of `bench check`, for a terminal, a job summary, a test report and a program."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench.analysis.gate.checks import Check, Failures, Finding, LatencyBudget, Speed, worst
from bench.analysis.gate.history import Match, Metric, obstacles, on_askings
from bench.analysis.gate.slowdown import CheckVerdict
from bench.analysis.speed import min_samples
from bench.report.advice import Advice, Commands, advised
from bench.report.caveats import caveat_lines
from bench.report.document import Grid, Heading, Lead, Notes, Part, Section, section, to_markdown
from bench.report.history import METRIC_HEADERS, changes_text, minute, sparkline
from bench.report.sentences import switch_reason
from bench.report.suspects import suspects
from bench.report.text import UNKNOWN, counted, number, percent, printable, ratio_range, times

_HEADERS = ("measure", "baseline", "candidate", "change", "verdict")
_NOT_JUDGED = "not judged"
_OVER_BUDGET = "over budget"
_FEW_DEGREES = 4
_ON = {"first": " on first askings", "all": " on all askings", None: ""}


def checks_document(checks: Sequence[Check], commands: Commands) -> list[Section]:
    overall = Lead(f"Overall: {worst(check.verdict for check in checks)}")
    return [*_sections(checks, commands), *section("", overall if len(checks) > 1 else None)]


def checks_markdown(checks: Sequence[Check], commands: Commands) -> str:
    gate = checks[0].gate
    rule = f"The tolerance on {', '.join(gate.metrics)} is {100 * gate.tolerance:g}%."
    if checks[0].match.mode == "absolute":
        rule = "Latency is held to its budgets, with no baseline."
    title = f"bench check: {worst(check.verdict for check in checks)}"
    return to_markdown(title, rule, list(_sections(checks, commands)))


def _sections(checks: Sequence[Check], commands: Commands) -> Iterator[Section]:
    for check in checks:
        rows = list(_rows(check))
        headers = [*_HEADERS]
        if check.match.mode == "absolute":
            headers[1] = "budget"
        yield from section(
            "",
            Heading(headline(check), outcome=outcome(check)),
            Grid(headers, rows) if rows else None,
            Notes([*notes(check, commands), _provenance(check)]),
        )


def trend_parts(check: Check, commands: Commands) -> Iterator[Part]:
    """Lay a check out for a report: the verdict, the trend of p50, and the figures."""
    match = check.match
    p50s_ms = [row.p50_ms for row in (*match.baselines, *match.held_back, match.candidate)]
    yield Lead(f"{check.verdict.capitalize()}: {headline(check)}", outcome=check.verdict)
    yield (
        f"The trend of p50 over {counted(len(p50s_ms), 'run')}: {sparkline(p50s_ms)}, "
        f"from {number(p50s_ms[0])} to {number(p50s_ms[-1])} ms."
    )
    yield Grid(_HEADERS, list(_rows(check)))
    yield Notes(list(notes(check, commands)))


def checks_junit(checks: Sequence[Check], commands: Commands, *, excused: bool) -> bytes:
    """Write JUnit XML. `excused` says whether an inconclusive verdict still exits with 0."""
    tags = {"regressed": "failure", "inconclusive": "skipped" if excused else "error"}
    tags |= {_NOT_JUDGED: "skipped", _OVER_BUDGET: "failure"}
    root = Element("testsuites", name="bench check")
    for check in checks:
        arm, details = _in_xml(_subject(check)), "\n".join(map(_in_xml, notes(check, commands)))
        suite = SubElement(root, "testsuite", name=arm)
        whole = "inconclusive" if check.unfounded else "pass"
        judged = [("the run and its baseline are whole", headline(check), whole)]
        judged += [(row[0], f"{row[2]} against {row[1]}", row[4]) for row in _rows(check) if row[4]]
        for name, figures, verdict in judged:
            case = SubElement(suite, "testcase", classname=arm, name=_in_xml(name))
            if verdict in tags:
                message = _in_xml(f"{verdict}: {figures}")
                SubElement(case, tags[verdict], message=message).text = details
    for parent in (root, *root):
        counted_tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for name, tag in (counted_tags | {"skipped": "skipped"}).items():
            parent.set(name, str(len(parent.findall(f".//{tag}"))))
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _in_xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))


def checks_json(checks: Sequence[Check], commands: Commands) -> dict[str, Any]:
    """Build the output of `--json`.

    The top `metric`, `ratio` and `interval` are those of the slowest arm with the overall verdict.
    """
    overall, gate = worst(check.verdict for check in checks), checks[0].gate
    arms = [_check_json(check, commands) for check in checks]
    deciding = max(
        (arm for arm in arms if arm["verdict"] == overall), key=lambda arm: arm["ratio"] or 0
    )
    return {
        "verdict": overall,
        **{key: deciding[key] for key in ("ratio", "interval", "metric")},
        "metrics": list(gate.metrics),
        "tolerance": gate.tolerance,
        "max_accuracy_drop": gate.max_accuracy_drop,
        "max_agreement_drop": gate.max_agreement_drop,
        "max_latency_ms": dict(gate.max_latency_ms),
        "checks": arms,
    }


def _check_json(check: Check, commands: Commands) -> dict[str, Any]:
    match, candidate = check.match, check.match.candidate
    changed = suspects(match.baselines[-1], candidate) if match.baselines else []
    differing = obstacles(match.refused, candidate) if match.refused else []
    return {
        **_speed_json(check, _deciding_metric(check)),
        "verdict": check.verdict,
        "mode": match.mode,
        "run": candidate.run,
        "label": candidate.label,
        "task": candidate.task,
        "baseline_runs": [row.run for row in match.baselines],
        "speeds": [_speed_json(check, metric) for metric in check.speeds],
        "findings": [asdict(finding) for finding in check.findings],
        "latency_budgets": [asdict(ceiling) for ceiling in check.ceilings],
        "suspects": [asdict(change) for change in changed],
        "obstacles": [asdict(change) for change in differing],
        "machine_slowdown": check.machine_slowdown,
        "notes": list(notes(check, commands)),
    }


def _speed_json(check: Check, metric: Metric) -> dict[str, Any]:
    speed = check.speeds.get(metric)
    verdict = check.speed_verdict(metric) if check.speeds else None
    return {
        "verdict": verdict,
        "metric": metric,
        "ratio": speed and speed.slowdown.ratio,
        "interval": speed and speed.slowdown.interval,
        "confidence": speed and speed.slowdown.confidence,
        "before": speed and speed.before,
        "after": speed and speed.after,
        "askings": speed and speed.askings,
        "samples": speed and speed.samples,
        "samples_to_settle": speed and speed.samples_to_settle
        if verdict == "inconclusive"
        else None,
    }


def _deciding_metric(check: Check) -> Metric:
    """Return the first metric that has the worst verdict."""
    verdicts = {metric: check.speed_verdict(metric) for metric in check.speeds}
    decided = worst(verdicts.values())
    return next((name for name in verdicts if verdicts[name] == decided), check.gate.metrics[0])


def _provenance(check: Check) -> str:
    candidate = check.match.candidate
    return f"Checked run {candidate.run}, of {minute(candidate)}."


def _rows(check: Check) -> Iterator[list[str]]:
    for metric, speed in check.speeds.items():
        figures = [UNKNOWN] * 3
        if speed:
            figures = [
                number(speed.before),
                number(speed.after),
                _growth(speed.before, speed.after),
            ]
        yield [METRIC_HEADERS[metric], *figures, check.speed_verdict(metric) or _NOT_JUDGED]
    for ceiling in check.ceilings:
        over = UNKNOWN if ceiling.ms is None else _growth(ceiling.most_ms, ceiling.ms)
        name = f"{ceiling.percentile} ms, against its budget"
        yield [
            name,
            number(ceiling.most_ms),
            number(ceiling.ms),
            over,
            _OVER_BUDGET if ceiling.verdict == "regressed" else ceiling.verdict,
        ]
    for finding in check.findings:
        name, *cells = _cells(finding)
        about = f" on {finding.question}" if finding.question else ""
        if finding.name == "accuracy" and check.match.baselines[-1].failed:
            about += ", where the baseline answered"
        about += f", since run {finding.against_run}" if finding.against_run else ""
        yield [name + about, *cells, finding.verdict or ""]


def _cells(finding: Finding) -> list[str]:
    name, before, after = finding.name.replace("_", " "), finding.before, finding.after
    if name in ("accuracy", "agreement") or before is None or after is None:
        change = UNKNOWN if finding.change is None else f"{100 * finding.change:+z.1f} points"
        return [name, percent(before, 1), percent(after, 1), change]
    if name == "failed cases":
        return [name, f"{before:,}", f"{after:,}", f"{after - before:+,}"]
    return [f"{name} a case", number(before), number(after), _growth(before, after)]


def _growth(before: float, after: float) -> str:
    growth = after / before - 1 if before else math.inf
    return f"{growth:+z,.1%}" if math.isfinite(growth) else "from none"


_FLAKES: dict[CheckVerdict | None, str] = {
    "pass": " Chance explains that.",
    "inconclusive": " That is many more, on too few cases to rule out chance. Add cases.",
    "regressed": " That is significantly more.",
}
_PAIR_THEM = "For a sharper check, measure both in one run and give --baseline LABEL."


def outcome(check: Check) -> str:
    """Name the verdict. A missed latency budget fails too, but is not called a regression."""
    only_budgets = check.verdict == "regressed" != replace(check, ceilings=[]).verdict
    return _OVER_BUDGET if only_budgets else check.verdict


def _subject(check: Check) -> str:
    return f"{check.match.candidate.label} on {check.match.candidate.task}"


def headline(check: Check) -> str:
    match, subject = check.match, _subject(check)
    speed = max(filter(None, check.speeds.values()), key=lambda one: one.samples, default=None)
    if not match.candidate.complete:
        return f"{subject} did not finish."
    if check.failed_start:
        return f"{subject}, as of the last run that measured it."
    if match.mode == "absolute":
        return f"{subject}, against its budgets."
    if check.accepted:
        return f"{subject} is accepted as the new baseline."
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
    deciding = _deciding_metric(check)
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
