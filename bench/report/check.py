"""The outcome of `bench check`, for a terminal, a job summary and a program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.text import Text

from bench.analysis.history import obstacles, suspects
from bench.analysis.regression import Check, Finding, worst
from bench.report.check_sentences import headline, notes
from bench.report.document import Grid, section, to_markdown
from bench.report.history import METRIC_HEADERS, minute
from bench.report.terminal import bullets, console, table
from bench.report.text import UNKNOWN, number, percent, printable

_HEADERS = ("measure", "baseline", "candidate", "change", "verdict")
_STYLES = {"pass": "bold green", "regressed": "bold red", "inconclusive": "bold yellow"}


def print_checks(checks: Sequence[Check]) -> None:
    out = console()
    for index, check in enumerate(checks):
        if index:
            out.print()
        verdict = (check.verdict, _STYLES[check.verdict])
        out.print(Text.assemble(verdict, ": ", printable(headline(check))))
        if rows := list(_rows(check)):
            out.print("", table(_HEADERS, rows), "")
        out.print(bullets([*notes(check), _provenance(check)]))
    if len(checks) > 1:
        overall = worst(check.verdict for check in checks)
        out.print(Text.assemble("\nOverall: ", (overall, _STYLES[overall])))


def checks_markdown(checks: Sequence[Check]) -> str:
    sections = []
    for check in checks:
        rows = list(_rows(check))
        title, grid = f"{check.verdict}: {headline(check)}", Grid(_HEADERS, rows) if rows else None
        sections += section(title, grid, *notes(check), _provenance(check))
    gate = checks[0].gate
    rule = f"The tolerance on {gate.metric} is {100 * gate.tolerance:g}%."
    return to_markdown(f"bench check: {worst(check.verdict for check in checks)}", rule, sections)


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
