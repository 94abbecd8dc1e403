"""Keep an arm's history comparable after its task has gained or lost some cases."""

from collections.abc import Sequence

from bench.analysis.gate.history import CasesOf, arm_of, obstacles, on_askings
from bench.analysis.matching import shared_cases
from bench.analysis.summary import latency_row
from bench.results.rows import LatencyRow, Run

_MAX_RUNS = 100
_MIN_SHARED = 0.5
_SPEEDS = ("p50_ms", "p95_ms", "questions_per_s")
_COUNTS = ("prompt_tokens", "generated_tokens", "forward_passes")


def on_its_cases(
    candidate: LatencyRow, rows: Sequence[LatencyRow], cases_of: CasesOf
) -> list[LatencyRow]:
    """Restate the summaries of `rows` as if they had run on the candidate's cases.

    Each figure keeps the ratio to the candidate's that it has on the cases which both share.
    """
    wanted = [
        row
        for row in rows
        if row.complete and row.task == candidate.task and row.task_hash != candidate.task_hash
        if arm_of(row) == arm_of(candidate) and len(obstacles(row, candidate)) == 1
    ]
    run = cases_of(candidate) if wanted else None
    restated = {
        row.run: _restated(row, earlier, candidate, run)
        for row in wanted[-_MAX_RUNS:]
        if run and (earlier := cases_of(row))
    }
    return [restated.get(row.run, row) for row in rows]


def _restated(row: LatencyRow, earlier: Run, candidate: LatencyRow, run: Run) -> LatencyRow:
    cases = shared_cases(run, earlier)
    if len(cases) < _MIN_SHARED * max(len(run.cases), len(earlier.cases)):
        return row
    ours = latency_row(run, [case for case, _ in cases])
    theirs = latency_row(earlier, [twin for _, twin in cases])
    summaries = candidate, ours, theirs
    figures: dict[str, object] = {"task_hash": candidate.task_hash, **_speeds(*summaries)}
    figures["askings"] = {
        name: speed.model_copy(update=_speeds(*(on_askings(one, name) for one in summaries)))
        for name, speed in candidate.askings.items()
    }
    for name in _COUNTS:
        whole, shared, old = (getattr(summary, name) for summary in (candidate, ours, theirs))
        if None in (whole, shared, old) or not _answered(theirs):
            figures[name] = None
        else:
            growth = whole / _answered(candidate) / (shared / _answered(ours)) if shared else 1
            figures[name] = round(old / _answered(theirs) * growth * _answered(row))
    return row.model_copy(update=figures)


def _speeds(*summaries: LatencyRow) -> dict[str, float | None]:
    figures = {name: [getattr(summary, name) for summary in summaries] for name in _SPEEDS}
    return {
        name: old * whole / shared if whole and shared and old else None
        for name, (whole, shared, old) in figures.items()
    }


def _answered(row: LatencyRow) -> int:
    return row.cases - row.failed
