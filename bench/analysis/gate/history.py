"""Runs over time: which may be compared, which is checked against which, and what changed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench.analysis.matching import grouped
from bench.analysis.speed import min_samples
from bench.results.rows import AgreementRow, Askings, Identity, LatencyRow, Run

CasesOf = Callable[[LatencyRow], Run | None]
"""Loads the run behind a summary, or gives None if its file is not at hand."""
Metric = Literal["p50", "p95", "throughput"]
"""A measure of speed."""
HistoryMetric = Literal["p50", "p95", "throughput", "accuracy", "agreement"]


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


@dataclass(frozen=True)
class Track:
    """One figure along a series."""

    series: Series
    values: list[float | None]
    against: str | None = None
    """For agreement: the other arm's label, or None for the arm's own run before."""


def metric_value(row: LatencyRow, metric: Metric | Literal["accuracy"]) -> float | None:
    """Return a run's figure, or None if the run is too small to give it."""
    if metric == "accuracy":
        return row.accuracy
    p95_ms = row.p95_ms if row.cases >= min_samples("p95") else None  # older rows hold any
    values = {"p50": row.p50_ms, "p95": p95_ms, "throughput": row.questions_per_s}
    return values[metric] or None


def on_askings(row: LatencyRow, askings: Askings) -> LatencyRow:
    """Restate a summary's speed for one reading. A summary that has only one gives it for both."""
    return row.model_copy(update=vars(row.askings[askings])) if "first" in row.askings else row


def agreement_tracks(series: Series, agreements: Iterable[AgreementRow]) -> list[Track]:
    """Make a track for each arm that the series' runs were compared with."""
    run_ids = {row.run for row in series.rows}
    by_other_arm: defaultdict[str, dict[str, float | None]] = defaultdict(dict)
    for row in agreements:
        if row.run in run_ids:
            by_other_arm[row.against_label][row.run] = row.agreement
        elif row.against_run in run_ids:
            by_other_arm[row.label].setdefault(row.against_run, row.agreement)
    return [
        Track(series, [shares.get(row.run) for row in series.rows], other_arm)
        for other_arm, shares in by_other_arm.items()
    ]


def arm_of(row: Identity) -> tuple[str | None, ...]:
    """Return what identifies an arm from one run to the next."""
    return row.label, row.backend, row.method, row.model


def oldest_first(rows: Iterable[LatencyRow]) -> list[LatencyRow]:
    """Sort by time, since a file that git has merged is in no order."""
    return sorted(rows, key=lambda row: row.time)


def all_series(rows: Iterable[LatencyRow]) -> list[Series]:
    complete = (row for row in oldest_first(rows) if row.complete)
    groups = grouped(complete, lambda row: (arm_of(row), *_conditions(row).values()))
    return list(map(Series, groups.values()))


def obstacles(before: Identity, after: Identity) -> list[Change]:
    """List the differences in cases, load, cache or machine that make speeds incomparable."""
    changes = differences(_conditions(before), _conditions(after))
    if before.machine_hash == after.machine_hash:
        return changes
    details = differences(before.machine, after.machine, prefix="machine ")
    return [change for change in changes if not details or change.field != "machine"] + details


def earlier_baselines(ours: Identity, rows: Iterable[LatencyRow]) -> list[LatencyRow]:
    """Find the newest usable run of each other arm on the same cases and model."""

    def whose(row: Identity) -> tuple[object, ...]:
        return *arm_of(row), row.settings.keys.get("target"), row.engine.url

    newest = {
        whose(row): row
        for row in rows
        if row.complete and row.failed < row.cases
        if (row.task_hash, row.model) == (ours.task_hash, ours.model)
    }
    newest.pop(whose(ours), None)
    return list(newest.values())


def _conditions(row: Identity) -> dict[str, object]:
    return {
        "cases (task_hash)": row.task_hash,
        "cases (repeat)": row.settings.repeat,
        "load (parallel)": row.parallel,
        "load (rate)": row.settings.rate,
        "cache": row.settings.cache,
        "machine": row.machine_hash,
    }


def differences(
    before: Mapping[str, object], after: Mapping[str, object], prefix: str = ""
) -> list[Change]:
    return [
        Change(prefix + field, before.get(field), after.get(field))
        for field in {**before, **after}
        if before.get(field) != after.get(field)
    ]


Mode = Literal["paired", "history", "pinned", "absolute"]

_SELF_SUFFICIENT_RUNS = 3


@dataclass(frozen=True)
class Match:
    """A run to check, with the runs that it is checked against."""

    candidate: LatencyRow
    mode: Mode
    baselines: list[LatencyRow]
    """Complete and comparable, oldest first. Empty if there is no baseline."""
    noise_runs: list[LatencyRow] = field(default_factory=list)
    """The runs whose spread is the noise, where the arms did not take turns."""
    refused: LatencyRow | None = None
    """If there is no baseline, the run that came nearest to being one."""
    accepted: Collection[str] = ()
    """The ids of the runs from which the user has started the baseline afresh."""
    held_back: list[LatencyRow] = field(default_factory=list)
    """The runs just before the candidate that looked worse, and so are no part of the baseline."""


def newest_group(rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    group = oldest_first(rows)[-1].group
    return [row for row in rows if row.group == group]


def newest_of_each_arm(rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    """Return each arm's newest run on each task, and at each point of a sweep."""
    newest = {
        (row.task, arm_of(row), row.sweep and (row.sweep.get("axis"), row.sweep.get("value"))): row
        for row in oldest_first(rows)
    }
    return oldest_first(newest.values())


def against_history(
    candidates: Sequence[LatencyRow], rows: Sequence[LatencyRow], accepted: Collection[str] = ()
) -> list[Match]:
    """Match each candidate with the earlier, comparable runs of its own arm."""
    matches = []
    for candidate in candidates:
        earlier = _before(candidate, rows)
        baselines = _usable(candidate, _same_arm(candidate, earlier))
        namesakes = [row for row in earlier if row.label == candidate.label]
        refused = None if baselines else _nearest(candidate, namesakes)
        matches.append(Match(candidate, "history", baselines, baselines, refused, accepted))
    return matches


def against_named(
    candidates: Sequence[LatencyRow], rows: Sequence[LatencyRow], named: Sequence[LatencyRow]
) -> list[Match]:
    """Match candidates with `--baseline`: paired if they ran together, and otherwise pinned."""
    named = oldest_first(named)
    named_ids = {row.run for row in named}
    paired = [
        Match(candidate, "paired", [row]) if row.complete else _unmatched(candidate, "paired", row)
        for candidate in candidates
        for row in named
        if row.group == candidate.group and candidate.run not in named_ids
    ]
    if paired:
        return paired
    # One named arm that is no candidate's own is a baseline for all: `main` against `branch`.
    arms = {arm_of(row) for row in named}
    for_all = len(arms) == 1 and not any(arm_of(row) in arms for row in candidates)
    return [
        _pinned(candidate, rows, named if for_all else _same_arm(candidate, named))
        for candidate in candidates
    ]


def _pinned(
    candidate: LatencyRow, rows: Sequence[LatencyRow], named: Sequence[LatencyRow]
) -> Match:
    baselines = _usable(candidate, named)
    if not baselines:
        return _unmatched(candidate, "pinned", _nearest(candidate, named))
    if len(baselines) >= _SELF_SUFFICIENT_RUNS:
        return Match(candidate, "pinned", baselines, baselines)
    known = {row.run: row for row in (*baselines, *_same_arm(candidate, _before(candidate, rows)))}
    return Match(candidate, "pinned", baselines, _usable(candidate, oldest_first(known.values())))


def _unmatched(candidate: LatencyRow, mode: Mode, refused: LatencyRow | None) -> Match:
    return Match(candidate, mode, [], refused=refused)


def _before(candidate: LatencyRow, rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    ordered = oldest_first(rows)
    return ordered[: [row.run for row in ordered].index(candidate.run)]


def _same_arm(candidate: LatencyRow, rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    return [row for row in rows if arm_of(row) == arm_of(candidate)]


def _usable(candidate: LatencyRow, rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    return [
        row
        for row in rows
        if row.complete and row.run != candidate.run and not obstacles(row, candidate)
    ]


def _nearest(candidate: LatencyRow, rows: Sequence[LatencyRow]) -> LatencyRow | None:
    return min(
        reversed(rows),
        key=lambda row: (row.run == candidate.run, len(obstacles(row, candidate))),
        default=None,
    )
