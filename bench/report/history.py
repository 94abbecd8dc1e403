"""Each series of runs as a sparkline, with what changed along it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from bench.analysis.gate.history import Change, HistoryMetric, Track
from bench.report.document import Heading, Notes, Section, section
from bench.report.suspects import changes_along
from bench.report.text import counted, number, percent
from bench.results.rows import LatencyRow

METRIC_HEADERS: dict[str, str] = {"p50": "p50 ms", "p95": "p95 ms", "throughput": "questions/s"}

_BARS = "▁▂▃▄▅▆▇█"
_MIN_RANGE = 0.2
_HASH = re.compile(r"\b([0-9a-f]{8})[0-9a-f]{8,}\b")


def history_document(tracks: Sequence[Track], metric: HistoryMetric) -> list[Section]:
    return [one for track in tracks for one in _track_section(track, metric)]


def _track_section(track: Track, metric: HistoryMetric) -> list[Section]:
    series, values = track.series, track.values
    newest, shown = series.newest, _format_of(metric)
    lines = series_conditions(newest), f"{sparkline(values)}  {_figures(track, metric)}"
    changed = [
        f"{minute(row)}, run {row.run} ({shown(before)} → {shown(after)}): " + changes_text(changes)
        for row, changes, before, after in zip(
            series.rows[1:], changes_along(series)[1:], values, values[1:], strict=False
        )
        if changes
    ]
    notes = Notes([*changed, f"Newest: run {newest.run}, {minute(newest)}"])
    return section("", Heading(series_title(newest), lines), notes)


def history_json(tracks: Sequence[Track], metric: HistoryMetric) -> dict[str, Any]:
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
        track.series.newest.model_dump(include=shared)
        | track.series.newest.settings.model_dump(include={"cache", "rate", "repeat"})
        | {"against_label": track.against, "runs": _runs_json(track)}
        for track in tracks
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
    """Draw values as bars, on a scale wide enough that a steady series looks steady."""
    known = [value for value in values if value is not None] or [1.0]
    low = min(known)
    span = max(max(known) - low, _MIN_RANGE * max(known)) or 1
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


def _format_of(metric: HistoryMetric) -> Callable[[float | None], str]:
    return number if metric in METRIC_HEADERS else partial(percent, decimals=1)


def _figures(track: Track, metric: HistoryMetric) -> str:
    values, shown = track.values, _format_of(metric)
    known = [value for value in values if value is not None]
    name = METRIC_HEADERS.get(metric, metric)
    if metric == "agreement":
        name += f" with {track.against or 'its run before'}"
    if not known:
        return f"{name}: unknown in {counted(len(values), 'run')}"
    newest = f"{name}: {shown(values[-1])}"
    if len(values) == 1:
        return f"{newest} in 1 run"
    return f"{newest} now, {shown(min(known))} to {shown(max(known))} in {len(values):,} runs"


def minute(row: LatencyRow) -> str:
    return row.time[:16].replace("T", " ") + " UTC"


def _runs_json(track: Track) -> list[dict[str, Any]]:
    series = track.series
    return [
        {"run": row.run, "time": row.time, "value": value, "changes": list(map(asdict, changes))}
        for row, value, changes in zip(
            series.rows, track.values, changes_along(series), strict=True
        )
    ]
