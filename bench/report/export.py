"""Summaries in the formats of spreadsheets and of github-action-benchmark."""

import csv
import io
import json
from collections.abc import Iterator, Sequence

from bench.analysis.gate.history import metric_value, oldest_first
from bench.report.text import printable
from bench.results.rows import Identity, LatencyRow
from bench.tasks.readers.spelling import escape_formula

_NO_COLUMN = {*Identity.model_fields, "kind", "askings", "flaky", "first_token_ms"}
_FIGURES = [name for name in LatencyRow.model_fields if name not in _NO_COLUMN]


def to_csv(rows: Sequence[LatencyRow]) -> str:
    """Write one line for each run. An unknown value is an empty cell."""
    records = [_record(row) for row in rows]
    out = io.StringIO()
    # Quotes keep a label with a semicolon in one cell where spreadsheets split on that.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_cell, record.values()) for record in records)
    return out.getvalue()


def to_github_action_benchmark(rows: Sequence[LatencyRow]) -> str:
    """Write the newest complete run of each arm and load, for `customSmallerIsBetter`."""
    newest = {_series_name(row): row for row in oldest_first(rows) if row.complete}
    entries = [entry for name, row in newest.items() for entry in _entries(name, row)]
    return json.dumps(entries, indent=2) + "\n"


def _record(row: LatencyRow) -> dict[str, object]:
    identity = ("run", "group", "time", "task", "label", "backend", "method", "model", "parallel")
    sweep = row.sweep or {}
    return {
        **{name: getattr(row, name) for name in (*identity, *_FIGURES)},
        **{name: getattr(row.settings, name) for name in ("cache", "answers", "repeat", "rate")},
        **{name: getattr(row.engine, name) for name in ("revision", "device", "dtype", "threads")},
        **{f"sweep_{name}": sweep.get(name) for name in ("id", "axis", "value")},
        "commit": row.code.get("commit"),
        "task_hash": row.task_hash,
        "machine_hash": row.machine_hash,
        "versions": " ".join(
            f"{name}={version}" for name, version in (row.versions | row.engine.versions).items()
        ),
        "kernel": row.engine.kernel,
    }


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return escape_formula(printable(str(value)))


def _series_name(row: LatencyRow) -> str:
    parts = [
        f"{row.label} on {row.task}",
        row.model,
        f"parallel {row.parallel}",
        row.settings.rate and f"rate {row.settings.rate:g}/s",
        row.settings.cache == "cold" and "cold",
    ]
    return printable(", ".join(part for part in parts if part))


def _entries(name: str, row: LatencyRow) -> Iterator[dict[str, object]]:
    figures_ms = {
        "p50": row.p50_ms,
        "p95": metric_value(row, "p95"),
        "time per question": 1000 / row.questions_per_s if row.questions_per_s else None,
    }
    extra = f"run {row.run}, {row.cases} cases, {row.failed} failed"
    for figure, value in figures_ms.items():
        if value is not None:
            yield {"name": f"{name}: {figure}", "unit": "ms", "value": value, "extra": extra}
