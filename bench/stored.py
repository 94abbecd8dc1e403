"""The stored runs that a command works from, and the states' text, which rows never hold."""

import gc
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.analysis.history import (
    Match,
    against_history,
    against_named,
    named_runs,
    newest_group,
    newest_of_each_arm,
)
from bench.analysis.regression import Check, Gate, check
from bench.analysis.verdict import Explanation, Lineup, line_up
from bench.errors import BenchError
from bench.report.text import printable
from bench.results.rows import LatencyRow, Run
from bench.results.store import WHERE_RUNS_ARE, Results
from bench.settings import TaskSettings
from bench.tasks import case_hash, load_task, without_regex
from bench.tasks.catalog import catalog

log = logging.getLogger(__name__)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Rows hold no cycles, and searching a large run for some takes as long as judging it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the search that was put off would be made now, and again at exit
        gc.enable()


def read_lineup(
    results: Results, names: Sequence[str], baseline: str | None = None, *, evidence: bool = False
) -> Lineup:
    """A lone run is joined by those in its agreement rows.

    With `evidence`, the other readouts of the runs' groups are read for their evidence rows.
    """
    runs = results.select(names)
    if len(runs) == 1:
        own = runs[0].header.run
        pairs = ((row.run, row.against_run) for row in results.agreements())
        # Later runs name this one too, but only its own rows and its own group's belong here.
        mates = {row.run for row in results.summaries() if row.group == runs[0].header.group}
        partners = [b if a == own else a for a, b in pairs if a == own or (b == own and a in mates)]
        runs += _readable(results, partners)
    # Only the letters control needs evidence in `compare`, and its own readout has it.
    groups, chosen = {run.header.group for run in runs}, {run.header.run for run in runs}
    others = [
        row.run
        for row in (results.summaries() if evidence else ())
        if row.group in groups and row.run not in chosen and row.method_kind == "readout"
    ]
    return line_up(runs, baseline, _readable(results, others))


def _readable(results: Results, run_ids: Sequence[str]) -> list[Run]:
    runs = []
    for run_id in dict.fromkeys(run_ids):
        try:
            runs.append(results.load(run_id))
        except BenchError as error:
            log.warning("%s", error)
    return runs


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
        log.warning("Older runs with no baseline were not checked: %s.", printable(listed))
    return current


def _cases(match: Match, gate: Gate, stores: Sequence[Results]) -> tuple[Run, Run] | None:
    if not match.baselines or (match.mode != "paired" and gate.max_agreement_drop is None):
        return None
    candidate, baseline = match.candidate.run, match.baselines[-1].run
    holders = [store for store in stores if store.run_path(baseline).exists()]
    if match.mode != "paired" and not (holders and stores[0].run_path(candidate).exists()):
        return None
    return stores[0].load(candidate), (holders or stores)[0].load(baseline)


def read_states(runs: Sequence[Run], explanations: Sequence[Explanation]) -> dict[str, str]:
    """States by case hash, so that a case that was edited since the run is never shown."""
    wanted = {found.case_hash for one in explanations for found in one.disagreements}
    states: dict[str, str] = {}
    sources = {json.dumps(run.header.task_source): run.header.task_source for run in runs}
    for source in sources.values():
        if not wanted <= states.keys():
            states |= _states_of(source)
    if missing := len(wanted - states.keys()):
        log.warning(
            "The states of %s cases can't be shown: their task is not at hand, or has changed.",
            f"{missing:,}",
        )
    return states


def _states_of(stored_source: dict[str, object]) -> dict[str, str]:
    try:
        # The whole task, since a seeded sample changes when a row is added to its file.
        source = TaskSettings.from_task_source(stored_source | {"limit": None})
        if not stored_source or not (source.task in catalog() or Path(source.task).is_file()):
            return {}
        task = load_task(source)
        cases = task.cases
        if any(q.type != "regex" for case in cases for q in case.request.questions.values()):
            closed = without_regex(task)
            cases = cases if closed is task else [*cases, *closed.cases]
    except (BenchError, OSError):
        return {}
    return {
        case_hash(case): state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
        for case in cases
        for state in [case.request.state]
    }
