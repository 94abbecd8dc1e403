"""The stored runs that a command works from, and the states' text, which rows never hold."""

import gc
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from bench.analysis.compare.explanation import Explanation
from bench.analysis.compare.verdict import RunSet, pair_runs
from bench.analysis.gate.history import (
    HistoryMetric,
    Series,
    Track,
    agreement_tracks,
    all_series,
    metric_value,
)
from bench.analysis.summary import agreement_row
from bench.core.errors import BenchError
from bench.core.questions import Case, as_text
from bench.report.advice import Commands
from bench.results.rows import LatencyRow, Run
from bench.results.select import runs_named
from bench.results.store import Results
from bench.settings.model import TaskSettings
from bench.tasks import load_task
from bench.tasks.catalog import catalog
from bench.tasks.readers.labelling import DRAWN_FROM, SheetCase
from bench.tasks.readers.opening import HUB
from bench.tasks.task import by_hash
from bench.workflows.label_sheet import write_sheet

log = logging.getLogger(__name__)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause the collector. Rows hold no cycles, and searching them takes as long as judging."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the search that was put off would be made now, and again at exit
        gc.enable()


def read_run_set(
    results: Results,
    names: Sequence[str],
    baseline: str | None = None,
    *,
    evidence: bool = False,
    to_switch: bool = False,
) -> RunSet:
    """Load and pair the named runs. A lone run is joined by those in its agreement rows.

    With `evidence`, the other readouts of the runs' groups are read for their evidence rows. With
    `to_switch` and no baseline, the first arm is the baseline unless it is a readout.
    """
    runs = results.select(names)
    if len(runs) == 1:
        run_id = runs[0].header.run
        pairs = ((row.run, row.against_run) for row in results.agreements())
        # Later runs name this one too, but only its own rows and its own group's belong here.
        mates = {row.run for row in results.summaries() if row.group == runs[0].header.group}
        partners = [
            b if a == run_id else a for a, b in pairs if a == run_id or (b == run_id and a in mates)
        ]
        runs += _readable(results, partners)
    # Only the letters control needs evidence in `compare`, and its own readout has it.
    groups, chosen = {run.header.group for run in runs}, {run.header.run for run in runs}
    others = [
        row.run
        for row in (results.summaries() if evidence else ())
        if row.group in groups and row.run not in chosen and row.method_kind == "readout"
    ]
    if to_switch and baseline is None and runs[0].header.method_kind != "readout":
        baseline = runs[0].header.run
    return pair_runs(runs, baseline, _readable(results, others))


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
    raise results.no_runs()


def chosen(results: Results, rows: Sequence[LatencyRow], names: Sequence[str]) -> list[LatencyRow]:
    """Return the runs that any of `names` stands for, or all of them if there is no name."""
    ids = set()
    for name in names:
        if not (named := runs_named(name, rows, history=True)):
            fix = results.no_such_run(name, rows)
            raise BenchError(f"There is no run, group or label {name!r}. {fix}")
        ids |= {row.run for row in named}
    return [row for row in rows if not names or row.run in ids]


def read_tracks(
    results: Results, names: Sequence[str], figure: HistoryMetric, last: int
) -> list[Track]:
    """Read one figure for the `last` runs of each series that holds a named run."""
    rows = stored_summaries(results)
    wanted = {row.run for row in chosen(results, rows, names)}
    histories = [
        Series(series.rows[-last:])
        for series in all_series(rows)
        if any(row.run in wanted for row in series.rows)
    ]
    if not histories:
        raise BenchError("No such run is complete, and only complete runs have a history.")
    if figure != "agreement":
        return [
            Track(history, [metric_value(row, figure) for row in history.rows])
            for history in histories
        ]
    agreements = results.agreements()
    return [
        track
        for series in histories
        for track in agreement_tracks(series, agreements) or [_with_itself(results, series)]
    ]


def _with_itself(results: Results, series: Series) -> Track:
    kept = (results.run_path(row.run).exists() and results.load(row.run) for row in series.rows)
    shares = [
        agreement_row(run, before).agreement if run and before else None
        for before, run in pairwise(kept)
    ]
    return Track(series, [None, *shares])


def read_cases(runs: Sequence[Run], explanations: Sequence[Explanation]) -> dict[str, Case]:
    """Load the disputed cases by hash, so that one that was edited since is never shown."""
    wanted = {found.case_hash for one in explanations for found in one.disagreements}
    cases: dict[str, Case] = {}
    sources = {
        json.dumps([header.task_source, header.skipped_questions]): header
        for header in (run.header for run in runs)
    }
    for header in sources.values():
        if not wanted <= cases.keys():
            cases |= _cases_of(header.task_source, header.skipped_questions)
    if missing := len(wanted - cases.keys()):
        log.warning(
            "The states of %s cases can't be shown: their task is not at hand, or has changed.",
            f"{missing:,}",
        )
    return cases


def write_for_labelling(
    path: Path, explanations: Sequence[Explanation], cases: Mapping[str, Case], commands: Commands
) -> str:
    """Write the sheet of disputed cases, and return what to tell the user."""
    remarks: defaultdict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for one in explanations:
        for found in one.disagreements:
            case = cases.get(found.case_hash)
            if case and found.question not in case.request.questions:
                continue  # a free field, of which the rows hold only hashes
            answers = {one.ours.label: found.answer, one.theirs.label: found.against_answer}
            named = {
                heading: one.ours.option_name(found.question, option)
                for heading, option in (answers | {"gold so far": found.gold}).items()
                if option is not None
            }
            remarks[found.case_hash].setdefault(found.question, {}).update(named)
    if not remarks:
        return f"There is no disagreement to label, so {path} was not written."
    if not remarks.keys() <= cases.keys():
        raise BenchError("--csv needs the states: put the task's file back as it was measured.")
    # In the order of their hashes, so that the top rows are a random part.
    disputes = [SheetCase(cases[digest], digest, remarks[digest]) for digest in sorted(remarks)]
    runs = dict.fromkeys(row.run for one in explanations for row in (one.ours, one.theirs))
    filtered = any(one.left_out for one in explanations)
    write_sheet(path, disputes, {DRAWN_FROM: "" if filtered else " ".join(runs)})
    return (
        f"Wrote {len(disputes):,} cases to {path}. Fill in the column named after each question, "
        "from the top and skipping no row, as far as you like. "
        f"Then: {commands.line('compare', *runs, '--labels', str(path))}"
    )


def states_of(cases: Mapping[str, Case]) -> dict[str, str]:
    return {digest: as_text(case.request.state) for digest, case in cases.items()}


def _cases_of(stored_source: dict[str, object], skipped: Collection[str]) -> dict[str, Case]:
    try:
        # The whole task, since a seeded sample changes when a row is added to its file.
        source = TaskSettings.from_task_source(stored_source | {"limit": None})
        is_at_hand = all(
            name in catalog() or name.startswith(HUB) or Path(name).is_file()
            for name in source.tasks
        )
        schema = stored_source.get("schema")
        if not stored_source or not is_at_hand or (".py:" in str(source.questions) and not schema):
            return {}
        return by_hash(load_task(source, questions=schema), skipped)
    except (BenchError, OSError):
        return {}
