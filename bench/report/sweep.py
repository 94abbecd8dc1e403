"""A sweep as a table, and as JSON."""

from collections.abc import Iterator
from typing import Any

from bench.analysis.sweep.points import ArmAtPoint, Leader, Sweep
from bench.report.advice import Advice, Commands, advised, prefixed
from bench.report.caveats import caveat_lines
from bench.report.document import Grid, Notes, Section, Warnings, section
from bench.report.sentences import fields_sentence, speed_sentence
from bench.report.text import number, percent

AXIS_NAMES = {
    "parallel": "cases in flight",
    "state-tokens": "tokens in the state",
    "questions": "questions per state",
    "options": "options per question",
}

_COLD = {True: "yes", False: "NO", None: "unknown"}
_JSON_KEYS = {
    *("run", "label", "backend", "method", "complete", "cases", "failed", "p50_ms", "p95_ms"),
    *("questions_per_s", "accuracy", "floor", "cached_tokens", "cold_verified"),
}


def sweep_document(sweep: Sweep, commands: Commands) -> list[Section]:
    arms = [arm for point in sweep.points for arm in point.arms]
    headers = [header for header in _cells(arms[0]) if _is_needed(header, arms)]
    rows = [
        ["" if index else f"{point.value:,}", *(_cells(arm)[header] for header in headers)]
        for point in sweep.points
        for index, arm in enumerate(point.arms)
    ]
    leads = [f"{point.value:,}: {_lead(point.lead)}" for point in sweep.points if point.lead]
    return section(
        "",
        Grid([sweep.axis.replace("-", " "), *headers], rows, 2),
        f"The fastest, by {AXIS_NAMES.get(sweep.axis, 'point')}:" if leads else None,
        Notes(leads),
        Warnings(_warnings(sweep, commands)),
    )


def sweep_json(sweep: Sweep, commands: Commands) -> dict[str, Any]:
    points = [
        {
            "value": point.value,
            "arms": [
                arm.row.model_dump(include=_JSON_KEYS) | {"first_token_ms": arm.first_token_ms}
                for arm in point.arms
            ],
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


def _cells(arm: ArmAtPoint) -> dict[str, str]:
    row = arm.row
    return {
        "arm": row.label,
        "p50 ms": number(row.p50_ms),
        "first token ms": number(arm.first_token_ms),
        "questions/s": number(row.questions_per_s),
        "accuracy": percent(row.accuracy),
        "floor": percent(row.floor),
        "failed": f"{row.failed:,}/{row.cases:,}",
        "cold": _COLD[row.cold_verified] if row.settings.cache == "cold" else "",
    }


def _is_needed(header: str, arms: list[ArmAtPoint]) -> bool:
    needed = {
        "first token ms": any(arm.first_token_ms is not None for arm in arms),
        "failed": any(arm.row.failed for arm in arms),
        "cold": any(arm.row.settings.cache == "cold" for arm in arms),
    }
    return needed.get(header, True)


def _lead(lead: Leader) -> str:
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


def _faults(arm: ArmAtPoint, commands: Commands) -> Iterator[str]:
    row = arm.row
    if not row.complete:
        yield advised(f"{row.label} is incomplete.", "To finish it:", commands.resume(row.run))
    if row.failed:
        yield Advice(f"{row.label} failed cases. To see why:", commands.line("compare", row.group))
    if row.accuracy is not None and row.floor is not None and row.accuracy <= row.floor < 1:
        yield f"{row.label} is right no more often than one fixed answer would."
    if row.cold_verified is False:
        yield f"{row.label} reused cached tokens, so it was not cold."
    elif row.settings.cache == "cold" and row.cold_verified is None:
        yield f"{row.label} can't be verified as cold from the token counts that it reports."
