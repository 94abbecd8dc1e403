"""Each series of runs as a sparkline, with what changed along it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from bench.analysis.history import Change, Metric, Series, metric_value
from bench.report.document import Heading, Notes, Section, section
from bench.report.text import number
from bench.results.rows import LatencyRow

METRIC_HEADERS: dict[Metric, str] = {"p50": "p50 ms", "p95": "p95 ms", "throughput": "questions/s"}

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_RANGE = 0.2
_HASH = re.compile(r"\b([0-9a-f]{8})[0-9a-f]{8,}\b")


def history_document(histories: Sequence[Series], metric: Metric) -> list[Section]:
    return [one for series in histories for one in _series_section(series, metric)]


def _series_section(series: Series, metric: Metric) -> list[Section]:
    newest, values = series.newest, [metric_value(row, metric) for row in series.rows]
    lines = series_conditions(newest), f"{sparkline(values)}  {_figures(values, metric)}"
    changed = [
        f"{minute(row)}, run {row.run} ({number(before)} → {number(after)}): "
        + changes_text(changes)
        for row, changes, before, after in zip(
            series.rows[1:], series.changes[1:], values, values[1:], strict=False
        )
        if changes
    ]
    notes = Notes([*changed, f"Newest: run {newest.run}, {minute(newest)}"])
    return section("", Heading(series_title(newest), lines), notes)


def history_json(histories: Sequence[Series], metric: Metric) -> dict[str, Any]:
    shared = {
        "label",
        "backend",
        "method",
        "model",
        "task",
        "task_hash",
        "parallel",
        "machine_hash",
    }
    listed = [
        series.newest.model_dump(include=shared)
        | series.newest.settings.model_dump(include={"cache", "rate", "repeat"})
        | {"runs": _runs_json(series, metric)}
        for series in histories
    ]
    return {"metric": metric, "series": listed}


def series_title(row: LatencyRow) -> str:
    return f"{row.label} on {row.task}"


def series_conditions(row: LatencyRow) -> str:
    parts = [
        row.model,
        f"{row.cases:,} cases",
        f"parallel {row.parallel}",
        row.settings.rate and f"rate {row.settings.rate:g}/s",
        f"{row.settings.cache} cache",
        row.machine_hash and f"machine {_short(row.machine_hash)}",
    ]
    return ", ".join(part for part in parts if part)


def sparkline(values: Sequence[float | None]) -> str:
    """The bars span at least a fifth of the highest value, so that a steady series looks steady."""
    known = [value for value in values if value is not None] or [1.0]
    low = min(known)
    span = max(max(known) - low, _LEAST_RANGE * max(known))
    return "".join(
        "·" if value is None else _BARS[round((value - low) / span * (len(_BARS) - 1))]
        for value in values
    )


def changes_text(changes: Iterable[Change]) -> str:
    return "; ".join(map(_change_text, changes))


def _change_text(change: Change) -> str:
    before, after = _short(change.before), _short(change.after)
    if before == after:
        before, after = str(change.before), str(change.after)
    return f"{change.field} {before} → {after}"


def _short(value: object) -> str:
    return "none" if value is None else _HASH.sub(r"\1", str(value))


def _figures(values: Sequence[float | None], metric: Metric) -> str:
    known = [value for value in values if value is not None]
    newest = f"{METRIC_HEADERS[metric]}: {number(values[-1])}"
    if len(values) == 1:
        return f"{newest} in 1 run"
    low, high = min(known, default=None), max(known, default=None)
    return f"{newest} now, {number(low)} to {number(high)} in {len(values):,} runs"


def minute(row: LatencyRow) -> str:
    return row.time[:16].replace("T", " ") + " UTC"


def _runs_json(series: Series, metric: Metric) -> list[dict[str, Any]]:
    return [
        {
            "run": row.run,
            "time": row.time,
            "value": metric_value(row, metric),
            "changes": [asdict(change) for change in changes],
        }
        for row, changes in zip(series.rows, series.changes, strict=True)
    ]
