"""The table that ends `bench run`."""

from collections.abc import Iterator, Sequence

from bench.analysis.answers.quality import record_agreement
from bench.analysis.compare.verdict import commonest_error, overview_metrics
from bench.analysis.fairness import caveats, engine_warnings
from bench.analysis.generation import field_coverage
from bench.analysis.matching import answer_pairs, is_equal_work, shared_cases
from bench.analysis.speed import speedup
from bench.analysis.summary import fallback_share, latency_row
from bench.report.caveats import caveat_lines
from bench.report.document import Lines, Section, Warnings, section
from bench.report.sentences import fields_sentence, speed_sentence
from bench.report.tables import generation_if_notable, overview
from bench.report.text import percent
from bench.results.rows import Run


def closing_document(runs: Sequence[Run], stored: Sequence[Run] = ()) -> list[Section]:
    """The first arm is set against each other one, and against the `stored` earlier runs."""
    warnings = [note for run in runs for note in _notes(run)]
    comparisons, unequal = [], []
    for other in (*runs[1:], *stored):
        cases = shared_cases(runs[0], other)
        if pairs := list(answer_pairs(cases)):
            labels = runs[0].header.label, other.header.label
            coverage = field_coverage(runs[0], other, cases)
            agreed = percent(sum(pair.agrees for pair in pairs) / len(pairs))
            agreement = f"They agree on {agreed} of {len(pairs):,} questions"
            if len(pairs) > len(cases) and is_equal_work(runs[0], other) and not coverage:
                agreement += f", and on {percent(record_agreement(pairs)[0])} of whole records"
            speed = speed_sentence(*labels, speedup(runs[0], other, cases))
            fields = [fields_sentence(coverage)] if coverage else []
            comparisons.append(Lines([speed, *fields, f"{agreement}."]))
            unequal += caveats(runs[0], other, cases, unknowns=False)
    arms = overview_metrics(runs)
    return section(
        "",
        overview(arms),
        generation_if_notable(arms),
        *filter(None, map(_fallbacks, runs)),
        *comparisons,
        Warnings([*warnings, *caveat_lines([*unequal, *engine_warnings(runs[0])])]),
        *dict.fromkeys(tip for run in runs for tip in run.header.engine.tips),
    )


def _fallbacks(run: Run) -> str | None:
    share = fallback_share(run.cases)
    return (
        None
        if share is None
        else f"{run.header.label} sent {percent(share)} of its cases to its fallback."
    )


def _notes(run: Run) -> Iterator[str]:
    row = latency_row(run)
    if row.failed:
        error = commonest_error(run.cases)
        times = sum(case.error == error for case in run.cases)
        yield (
            f"{row.label} failed {row.failed:,} of {row.cases:,} cases, which count as wrong and "
            f"as its slowest. {times:,} of them: {error}"
        )
    if row.flaky:
        yield f"{row.label} answered {row.flaky:,} of its failed cases when they were asked again."
    if row.unsent:
        yield f"{row.label} had {row.unsent:,} cases unsent at the deadline."
    elif not row.complete:
        yield f"{row.label} is incomplete."
    if row.cold_verified is False:
        yield f"{row.label} reused tokens between cases, although its cache is cold."
