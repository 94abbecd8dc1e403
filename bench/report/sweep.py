"""A sweep as a table, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from bench.analysis.sweep.points import FastestAtPoint, Sweep
from bench.report.advice import Advice, Commands, advised, prefixed
from bench.report.caveats import caveat_lines
from bench.report.document import Grid, Notes, Section, Warnings, section
from bench.report.sentences import fields_sentence, speed_sentence
from bench.report.text import UNKNOWN, number, percent
from bench.results.rows import LatencyRow

AXIS_NAMES = {
    "parallel": "cases in flight",
    "state-tokens": "tokens in the state",
    "questions": "questions per state",
    "options": "options per question",
}

_COLD = {True: "yes", False: "NO", None: "unknown"}
_JSON_KEYS = {
    *("run", "label", "backend", "method", "complete", "cases", "failed", "p50_ms", "p95_ms"),
    *("questions_per_s", "accuracy", "floor", "cached_tokens", "cold_verified", "first_token_ms"),
}


def sweep_document(sweep: Sweep, commands: Commands) -> list[Section]:
    arms = [arm for point in sweep.points for arm in point.arms]
    headers = [sweep.axis.replace("-", " "), *_cells(arms[0], arms)]
    rows = [
        ["" if index else f"{point.value:,}", *_cells(row, arms).values()]
        for point in sweep.points
        for index, row in enumerate(point.arms)
    ]
    leads = [f"{point.value:,}: {_lead(point.lead)}" for point in sweep.points if point.lead]
    return section(
        "",
        Grid(headers, rows, 2).known(),
        f"The fastest, by {AXIS_NAMES.get(sweep.axis, 'point')}:" if leads else None,
        Notes(leads),
        Warnings(_warnings(sweep, commands)),
    )


def sweep_json(sweep: Sweep, commands: Commands) -> dict[str, Any]:
    points = [
        {
            "value": point.value,
            "arms": [row.model_dump(include=_JSON_KEYS) for row in point.arms],
            "fastest": point.lead.fastest.label if point.lead else None,
            "next": point.lead.next.label if point.lead else None,
            "speedup": point.lead.speedup.ratio if point.lead else None,
            "speedup_interval": point.lead.speedup.interval if point.lead else None,
        }
        for point in sweep.points
    ]
    return {
        "sweep": sweep.id,
        "axis": sweep.axis,
        "points": points,
        "warnings": _warnings(sweep, commands),
    }


def _cells(row: LatencyRow, arms: Sequence[LatencyRow]) -> dict[str, str]:
    return {
        "arm": row.label,
        "p50 ms": number(row.p50_ms),
        "first token ms": number(row.first_token_ms),
        "questions/s": number(row.questions_per_s),
        "accuracy": percent(row.accuracy),
        "floor": percent(row.floor),
        "failed": f"{row.failed:,}/{row.cases:,}" if any(arm.failed for arm in arms) else UNKNOWN,
        "cold": _COLD[row.cold_verified] if row.settings.cache == "cold" else UNKNOWN,
    }


def _lead(lead: FastestAtPoint) -> str:
    fastest, other = lead.fastest, lead.next
    sentence = speed_sentence(fastest.label, other.label, lead.speedup)
    if lead.fields:
        return f"{sentence} {fields_sentence(lead.fields)}"
    if (fastest.accuracy or 0) < (other.accuracy or 0):
        accuracies = f"{percent(fastest.accuracy)} against {percent(other.accuracy)}"
        return f"{sentence} It is right less often: {accuracies}."
    return sentence


def _warnings(sweep: Sweep, commands: Commands) -> list[str]:
    values: dict[str, list[int]] = {}
    for point in sweep.points:
        faults = [fault for arm in point.arms for fault in _faults(arm, commands)]
        for warning in dict.fromkeys([*faults, *caveat_lines(point.caveats)]):
            values.setdefault(warning, []).append(point.value)
    return [
        warning
        if len(index) == len(sweep.points)
        else prefixed(f"At {', '.join(map(str, index))}: ", warning)
        for warning, index in values.items()
    ]


def _faults(row: LatencyRow, commands: Commands) -> Iterator[str]:
    if not row.complete:
        yield advised(f"{row.label} is incomplete.", "To finish it:", commands.resume(row.run))
    if row.failed:
        yield Advice(f"{row.label} failed cases. To see why:", commands.line("compare", row.group))
    if row.accuracy is not None and row.floor is not None and row.accuracy <= row.floor < 1:
        yield f"{row.label} is no better than a constant answer."
    if row.cold_verified is False:
        yield f"{row.label} reused cached tokens, so it was not cold."
    elif row.settings.cache == "cold" and row.cold_verified is None:
        yield f"{row.label} can't be verified as cold from the token counts that it reports."
