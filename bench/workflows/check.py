"""`bench check` on a results file: which runs are judged, and against which."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import get_args

from bench.analysis.answers.labels import NO_LABELS
from bench.analysis.gate.checks import Check, Gate
from bench.analysis.gate.history import (
    Match,
    Metric,
    against_history,
    against_named,
    newest_group,
    newest_of_each_arm,
)
from bench.analysis.gate.rebasing import on_its_cases
from bench.analysis.gate.regression import check
from bench.analysis.summary import latency_row
from bench.core.errors import BenchError
from bench.core.validation import listed
from bench.results.rows import AcceptedRow, LatencyRow, Run
from bench.results.select import runs_named
from bench.results.starts import failed_starts
from bench.results.store import Results
from bench.settings.budgets import (
    DEFAULT_TOLERANCE,
    parse_latencies_ms,
    parse_percentage,
    parse_points,
)
from bench.workflows.label_sheet import labels_for_runs
from bench.workflows.queries import chosen, stored_summaries

log = logging.getLogger(__name__)

_MAX_SUMMARISED_AGAIN = 100


def check_results(
    results: Results,
    names: Sequence[str] = (),
    *,
    baseline: str | None = None,
    tolerance: str | float | None = None,
    metrics: Sequence[str] = (),
    max_accuracy_drop: str | float | None = None,
    max_agreement_drop: str | float | None = None,
    max_latency: Sequence[str] = (),
    accept: bool = False,
    labels: str | Path | None = None,
) -> list[Check]:
    """Check the runs that `names` stand for, or else each arm's newest run."""
    if unknown := [metric for metric in metrics if metric not in get_args(Metric)]:
        raise BenchError(f"--metric is p50, p95 or throughput, not {unknown[0]!r}.")
    gate = Gate(
        named_metrics=[metric for metric in get_args(Metric) if metric in metrics],
        tolerance=parse_percentage(
            "--tolerance", DEFAULT_TOLERANCE if tolerance is None else tolerance
        ),
        max_accuracy_drop=parse_points("--max-accuracy-drop", max_accuracy_drop),
        max_agreement_drop=parse_points("--max-agreement-drop", max_agreement_drop),
        max_latency_ms=parse_latencies_ms(max_latency),
    )
    # A run with no summary stands in as an incomplete one, or an older run would be judged for it.
    rows = _with_askings(results, results.summaries())
    rows += (latency_row(Run(row, [])) for row in results.unfinished())
    if not rows:
        raise results.no_runs()
    each_arm = newest_of_each_arm(chosen(results, rows, names))
    latest = each_arm if names else newest_group(rows)
    if not names and not all(row.replayed for row in latest):  # a log can't regress
        each_arm, latest = (
            [row for row in some if not row.replayed] for some in (each_arm, latest)
        )
    stores = [results]

    @lru_cache(maxsize=4)
    def load(run_id: str) -> Run | None:
        return next(
            (store.load(run_id) for store in stores if store.run_path(run_id).exists()), None
        )

    def cases_of(row: LatencyRow) -> Run | None:
        return load(row.run)

    def rebased(
        candidates: Sequence[LatencyRow], earlier: Sequence[LatencyRow]
    ) -> list[LatencyRow]:
        for candidate in candidates:
            earlier = on_its_cases(candidate, earlier, cases_of)
        return list(earlier)

    if accept:
        _accept(results, latest, baseline)
    relative = accept or metrics or gate.judges_answers or (baseline, tolerance) != (None, None)
    if max_latency and not relative:
        matches = [Match(row, "absolute", []) for row in latest]
    elif baseline is None:
        matches = against_history(each_arm, rebased(each_arm, rows), results.accepted())
    elif named := runs_named(baseline, rows, history=True):
        matches = against_named(latest, rows, rebased(latest, named))
    elif os.path.isfile(baseline):  # noqa: PTH113  (Path.is_file raises on a very long name)
        stores.append(Results(baseline))
        pinned = _with_askings(stores[-1], stored_summaries(stores[-1]))
        matches = against_named(each_arm, rows, rebased(each_arm, pinned))
    else:
        raise BenchError(
            f"--baseline {baseline!r} is not a results file, or a run or label in {results.path}. "
            + results.no_such_run(baseline, rows)
        )
    matches, sheet = _current(matches, latest), NO_LABELS
    if labels is not None:
        sheet = labels_for_runs(
            labels, [run for match in matches if (run := cases_of(match.candidate))]
        )
    checks = [check(match, gate, cases_of, sheet) for match in matches]
    by_label = not names or any(row.label in names for row in rows)
    return _after_failed_starts(checks, results, rows, any_arm=not names) if by_label else checks


def _with_askings(results: Results, rows: list[LatencyRow]) -> list[LatencyRow]:
    """Summarise again the newest runs whose summaries don't tell first askings from all."""
    for index, row in [*enumerate(rows)][-_MAX_SUMMARISED_AGAIN:]:
        if not row.askings and row.units != row.cases:
            with suppress(BenchError):  # a summary may outlive its cases
                if len((run := results.load(row.run)).cases) == row.cases:
                    rows[index] = latency_row(run)
    return rows


def _after_failed_starts(
    checks: list[Check], results: Results, rows: Sequence[LatencyRow], *, any_arm: bool
) -> list[Check]:
    """Withhold the verdict on a run if a later attempt to measure its arm never got to a case."""
    newest = max(row.time for row in rows)
    for start in failed_starts(results):
        for index, found in enumerate(checks):
            row = found.match.candidate
            is_same_arm = row.label in start.labels and start.time > row.time
            if is_same_arm or (any_arm and start.time > newest):
                checks[index] = replace(found, failed_start=start.time)
    return checks


def _accept(results: Results, rows: Sequence[LatencyRow], baseline: str | None) -> None:
    if baseline is not None:
        raise BenchError("--accept renews an arm's own history, so it does not go with --baseline.")
    if unfinished := [row.run for row in rows if not row.complete]:
        raise BenchError(f"Run {unfinished[0]} is incomplete, so it can't be a baseline.")
    known = results.accepted()
    results.append(AcceptedRow(run=row.run) for row in rows if row.run not in known)


def _current(matches: Sequence[Match], latest: Sequence[LatencyRow]) -> list[Match]:
    """Drop old runs with no baseline, which would make every later check inconclusive."""
    latest_ids = {row.run for row in latest}
    current, passed_over = [], []
    for match in matches:
        row = match.candidate
        if row.run in latest_ids or match.baselines:
            current.append(match)
        else:
            passed_over.append(f"{row.label} on {row.task}")
    if passed_over:
        arms = listed(reversed(passed_over), 3, quote=False)
        log.warning("These older runs have no baseline, and were not checked: %s.", arms)
    return current


def history_checks(results: Results, runs: Sequence[Run]) -> list[Check]:
    """Run the default check on those of `runs` that have earlier ones."""
    checks = check_results(results, [run.header.run for run in runs])
    return [
        found
        for found in checks
        if found.match.baselines and found.speeds and not found.match.candidate.replayed
    ]
