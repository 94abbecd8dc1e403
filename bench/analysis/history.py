"""Which runs may be compared over time, and what changed between them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from bench.results.rows import Identity, LatencyRow

Metric = Literal["p50", "p95", "throughput"]


@dataclass(frozen=True)
class Change:
    field: str
    before: object
    after: object


@dataclass(frozen=True)
class Series:
    """Complete runs of one arm under the same conditions, oldest first."""

    rows: list[LatencyRow]

    @property
    def newest(self) -> LatencyRow:
        return self.rows[-1]

    @property
    def changes(self) -> list[list[Change]]:
        """For each run, what changed since the run before it."""
        return [[], *(suspects(before, after) for before, after in pairwise(self.rows))]


def metric_value(row: LatencyRow, metric: Metric) -> float | None:
    """Milliseconds, or questions a second. None when the run can't give the figure."""
    values = {"p50": row.p50_ms, "p95": row.p95_ms, "throughput": row.questions_per_s}
    return values[metric] or None


def arm_of(row: Identity) -> tuple[str | None, ...]:
    return row.label, row.backend, row.method, row.model


def oldest_first(rows: Iterable[LatencyRow]) -> list[LatencyRow]:
    """By time, since a file that git has merged is in no order."""
    return sorted(rows, key=lambda row: row.time)


def all_series(rows: Iterable[LatencyRow]) -> list[Series]:
    grouped = defaultdict(list)
    for row in oldest_first(rows):
        if row.complete:
            grouped[arm_of(row), *_conditions(row).values()].append(row)
    return [Series(members) for members in grouped.values()]


def obstacles(before: Identity, after: Identity) -> list[Change]:
    """Differences in cases, load, cache state or machine. With any, speeds can't be compared."""
    changes = _differences(_conditions(before), _conditions(after))
    if before.machine_hash == after.machine_hash:
        return changes
    details = _differences(before.machine, after.machine, prefix="machine ")
    return [change for change in changes if not details or change.field != "machine"] + details


def suspects(before: Identity, after: Identity) -> list[Change]:
    """Differences that leave two runs comparable, and could explain a change in speed."""
    return _differences(_ingredients(before), _ingredients(after))


def _conditions(row: Identity) -> dict[str, object]:
    return {
        "cases (task_hash)": row.task_hash,
        "cases (repeat)": row.settings.repeat,
        "load (parallel)": row.parallel,
        "load (rate)": row.settings.rate,
        "cache": row.settings.cache,
        "machine": row.machine_hash,
    }


def _ingredients(row: Identity) -> dict[str, object]:
    return {
        **{key: value for key, value in row.settings.keys.items() if key != "label"},
        **row.versions,
        **row.engine.versions,
        "commit": row.code.get("commit"),
        "code hash": row.code.get("hash"),
        "installed packages": row.code.get("packages"),
        "backend": row.backend,
        "method": row.method,
        "model": row.model,
        "model revision": row.engine.revision,
        "device": row.engine.device,
        "dtype": row.engine.dtype,
        "threads": row.engine.threads,
        "kernel": row.engine.kernel,
        "url": row.engine.url,
        "cache": row.settings.cache,
        "answers": row.settings.answers,
        "order": row.settings.order,
        "template": row.settings.template_hash,
    }


def _differences(
    before: Mapping[str, object], after: Mapping[str, object], prefix: str = ""
) -> list[Change]:
    return [
        Change(prefix + field, before.get(field), after.get(field))
        for field in {**before, **after}
        if before.get(field) != after.get(field)
    ]
