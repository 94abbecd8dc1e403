"""The stored runs that `compare`, `explain` and `report` work from."""

import gc
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench.analysis.verdict import Lineup, line_up
from bench.errors import BenchError
from bench.results.rows import Run
from bench.results.store import Results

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
