"""Which run is checked against which."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bench.analysis.history import arm_of, obstacles, oldest_first
from bench.analysis.regression.history import WINDOW_RUNS
from bench.results.rows import LatencyRow

Mode = Literal["paired", "history", "pinned"]

_SELF_SUFFICIENT_RUNS = 3


@dataclass(frozen=True)
class Match:
    candidate: LatencyRow
    mode: Mode
    baselines: list[LatencyRow]
    """Complete and comparable, oldest first. Empty if there is no baseline."""
    noise_runs: list[LatencyRow] = field(default_factory=list)
    """The runs whose spread is the noise, where the arms did not take turns."""
    refused: LatencyRow | None = None
    """With no baseline: the run that came nearest to being one."""


def newest_group(rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    group = oldest_first(rows)[-1].group
    return [row for row in rows if row.group == group]


def newest_of_each_arm(rows: Sequence[LatencyRow]) -> list[LatencyRow]:
    """On each task, and at each point of a sweep."""
    newest = {
        (row.task, arm_of(row), row.sweep and (row.sweep.get("axis"), row.sweep.get("value"))): row
        for row in oldest_first(rows)
    }
    return oldest_first(newest.values())


def named_runs(rows: Sequence[LatencyRow], name: str) -> list[LatencyRow]:
    """Those with this label, id or group, or else those of the one group whose id starts so."""
    exact = [row for row in rows if name in (row.label, row.run, row.group)]
    started = [row for row in rows if name and row.run.startswith(name)]
    return exact or (started if len({row.group for row in started}) == 1 else [])


def against_history(candidates: Sequence[LatencyRow], rows: Sequence[LatencyRow]) -> list[Match]:
    matches = []
    for candidate in candidates:
        earlier = _before(candidate, rows)
        baselines = _usable(candidate, _same_arm(candidate, earlier))
        namesakes = [row for row in earlier if row.label == candidate.label]
        refused = None if baselines else _nearest(candidate, namesakes)
        matches.append(Match(candidate, "history", baselines, baselines, refused))
    return matches


def against_named(
    candidates: Sequence[LatencyRow], rows: Sequence[LatencyRow], named: Sequence[LatencyRow]
) -> list[Match]:
    """Paired where a named run took turns with a candidate, and pinned otherwise."""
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
    comparable = [
        row
        for row in rows
        if row.complete and row.run != candidate.run and not obstacles(row, candidate)
    ]
    return comparable[-WINDOW_RUNS:]


def _nearest(candidate: LatencyRow, rows: Sequence[LatencyRow]) -> LatencyRow | None:
    return min(
        reversed(rows),
        key=lambda row: (row.run == candidate.run, len(obstacles(row, candidate))),
        default=None,
    )
