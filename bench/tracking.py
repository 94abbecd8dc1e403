"""Ties a results file to `bench check`, `history` and `export`."""

import logging
import os
from collections.abc import Sequence

from bench.analysis.history import (
    Match,
    against_history,
    against_named,
    named_runs,
    newest_group,
    newest_of_each_arm,
)
from bench.analysis.regression import Check, Gate, check
from bench.errors import BenchError
from bench.report.text import printable
from bench.results.rows import LatencyRow, Run
from bench.results.store import WHERE_RUNS_ARE, Results


def stored_summaries(results: Results) -> list[LatencyRow]:
    if rows := results.summaries():
        return rows
    raise BenchError(f"There are no runs in {results.path}. `bench run` makes some.")


def chosen(rows: Sequence[LatencyRow], names: Sequence[str]) -> list[LatencyRow]:
    """The runs that any of `names` stands for. With no name, all of them."""
    ids = set()
    for name in names:
        if not (named := named_runs(rows, name)):
            raise BenchError(f"There is no run, group or label {name!r}. {WHERE_RUNS_ARE}")
        ids |= {row.run for row in named}
    return [row for row in rows if not names or row.run in ids]


def check_results(
    results: Results, gate: Gate, baseline: str | None = None, names: Sequence[str] = ()
) -> list[Check]:
    """`names` choose the runs to check; with none, each arm's newest is checked."""
    rows = stored_summaries(results)
    each_arm = newest_of_each_arm(chosen(rows, names))
    latest = each_arm if names else newest_group(rows)
    stores = [results]
    if baseline is None:
        matches = against_history(each_arm, rows)
    elif named := named_runs(rows, baseline):
        matches = against_named(latest, rows, named)
    elif os.path.isfile(baseline):  # noqa: PTH113  (Path.is_file raises on a very long name)
        stores.append(Results(baseline))
        matches = against_named(each_arm, rows, stored_summaries(stores[-1]))
    else:
        raise BenchError(
            f"--baseline {baseline!r} is not a file, nor a run, group or label in {results.path}. "
            + WHERE_RUNS_ARE
        )
    return [check(match, gate, _cases(match, gate, stores)) for match in _current(matches, latest)]


def _current(matches: Sequence[Match], latest: Sequence[LatencyRow]) -> list[Match]:
    """An arm that was tried once, long ago, must not make every later check inconclusive."""
    latest_ids = {row.run for row in latest}
    current, passed_over = [], []
    for match in matches:
        row = match.candidate
        if row.run in latest_ids or (row.complete and match.baselines):
            current.append(match)
        else:
            passed_over.append(f"{row.label} on {row.task}")
    if passed_over:
        listed = ", ".join(passed_over[-3:]) + ", and more" * (len(passed_over) > 3)
        logging.getLogger("bench").warning(
            "Older runs with no baseline were not checked: %s.", printable(listed)
        )
    return current


def _cases(match: Match, gate: Gate, stores: Sequence[Results]) -> tuple[Run, Run] | None:
    if not match.baselines or (match.mode != "paired" and gate.max_agreement_drop is None):
        return None
    candidate, baseline = match.candidate.run, match.baselines[-1].run
    holders = [store for store in stores if store.run_path(baseline).exists()]
    if match.mode != "paired" and not (holders and stores[0].run_path(candidate).exists()):
        return None
    return stores[0].load(candidate), (holders or stores)[0].load(baseline)
