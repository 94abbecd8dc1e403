"""The outcome of `bench check`, for a terminal, a job summary, a test report and a program."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bench.analysis.gate.checks import Check, Finding, worst
from bench.analysis.gate.history import Metric, obstacles
from bench.report.advice import Commands
from bench.report.check_notes import deciding_metric, notes
from bench.report.document import Grid, Heading, Lead, Notes, Part, Section, section, to_markdown
from bench.report.history import METRIC_HEADERS, minute, sparkline
from bench.report.suspects import suspects
from bench.report.text import UNKNOWN, counted, number, percent, printable

_HEADERS = ("measure", "baseline", "candidate", "change", "verdict")
_NOT_JUDGED = "not judged"
_OVER_BUDGET = "over budget"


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
        **_speed_json(check, deciding_metric(check)),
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
