"""The table that ends `bench run`."""

from collections.abc import Iterator, Sequence

from bench.analysis.compare.causes import Diagnostics
from bench.analysis.compare.verdict import arm_metrics, commonest_error, pair_metrics
from bench.analysis.fairness import engine_warnings
from bench.analysis.matching import answer_pairs, shared_cases
from bench.analysis.summary import latency_row
from bench.report.caveats import caveat_lines
from bench.report.document import Section, Warnings, section
from bench.report.sentences import headline
from bench.report.tables import generation_if_notable, overview
from bench.report.text import percent
from bench.results.rows import LatencyRow, Run


def closing_document(runs: Sequence[Run], stored: Sequence[Run] = ()) -> list[Section]:
    """Compare the first arm with each other arm, and with the `stored` earlier runs."""
    arms, rows = [arm_metrics(run, run.cases, runs) for run in runs], list(map(latency_row, runs))
    pairs = [
        pair_metrics(runs[0], other, cases, Diagnostics(()))
        for other in (*runs[1:], *stored)
        if any(answer_pairs(cases := shared_cases(runs[0], other)))
    ]
    # What an engine does not report is the same in every run, so only `bench compare` says it.
    caveats = [caveat for pair in pairs for caveat in pair.caveats if caveat.kind != "unreported"]
    warnings = [note for run, row in zip(runs, rows, strict=True) for note in _notes(run, row)]
    return section(
        "",
        overview(arms),
        generation_if_notable(arms),
        *(
            f"{row.label} sent {percent(row.fallback_share)} of its cases to its fallback."
            for row in rows
            if row.fallback_share is not None
        ),
        *map(headline, pairs),
        Warnings([*warnings, *caveat_lines([*caveats, *engine_warnings(runs[0])])]),
        *dict.fromkeys(tip for run in runs for tip in run.header.engine.tips),
    )


def _notes(run: Run, row: LatencyRow) -> Iterator[str]:
    if row.failed:
        error = commonest_error(run.cases)
        times = sum(case.error == error for case in run.cases)
        yield (
            f"{row.label} failed {row.failed:,} of {row.cases:,} cases, which count as wrong and "
            f"as its slowest. {times:,} of them had this error: {error}"
        )
    if row.flaky:
        yield f"{row.label} answered {row.flaky:,} of its failed cases when they were asked again."
    if row.unsent:
        yield f"{row.label} had {row.unsent:,} cases unsent at the deadline."
    elif not row.complete:
        yield f"{row.label} is incomplete."
    if row.cold_verified is False:
        yield f"{row.label} reused tokens between cases, although its cache is cold."
