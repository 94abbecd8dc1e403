"""The table that ends `bench run`."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bench.analysis.fairness import caveats, engine_warnings
from bench.analysis.matching import answer_pairs, shared_cases
from bench.analysis.speed import speedup
from bench.analysis.summary import latency_row
from bench.report.sentences import speed_sentence
from bench.report.terminal import bullets, console, table
from bench.report.text import count, number, percent, printable
from bench.results.rows import LatencyRow, Run


def print_closing_table(runs: Sequence[Run], stored: Sequence[Run] = ()) -> None:
    """The first arm is set against each other one, and against the `stored` earlier runs."""
    out = console()
    rows = [latency_row(run) for run in runs]
    out.print(table(_HEADERS, map(_cells, rows)))
    pairs = [(runs[0], other) for other in (*runs[1:], *stored)]
    notes = [note for run, row in zip(runs, rows, strict=True) for note in _notes(run, row)]
    if not pairs:
        notes += [warning for run in runs for warning in engine_warnings(run.header)]
    if notes:
        out.print("", bullets(notes, mark="!", style="yellow"))
    for run, against in pairs:
        cases = shared_cases(run, against)
        agreed = [pair.agrees for pair in answer_pairs(cases)]
        if not agreed:
            continue
        speed = speed_sentence(run.header.label, against.header.label, speedup(run, against, cases))
        agreement = percent(sum(agreed) / len(agreed))
        out.print(f"\n{printable(speed)}\nThey agree on {agreement} of {len(agreed):,} questions.")
        if unfair := caveats(run, against, cases):
            out.print(bullets(unfair, mark="!", style="yellow"))
    for tip in dict.fromkeys(tip for run in runs for tip in run.header.engine.tips):
        out.print(f"\n{printable(tip)}")


_HEADERS = (
    "arm",
    "p50 ms",
    "p95 ms",
    "questions/s",
    "accuracy",
    "floor",
    "failed",
    "generated",
)


def _cells(row: LatencyRow) -> list[str]:
    return [
        row.label,
        number(row.p50_ms),
        number(row.p95_ms),
        number(row.questions_per_s),
        percent(row.accuracy),
        percent(row.floor),
        f"{row.failed:,}/{row.cases:,}",
        count(row.generated_tokens),
    ]


def _notes(run: Run, row: LatencyRow) -> Iterator[str]:
    if row.failed:
        [(error, times)] = Counter(case.error for case in run.cases if case.error).most_common(1)
        yield (
            f"{row.label} failed {row.failed:,} of {row.cases:,} cases, which count as wrong and "
            f"as its slowest. {times:,} of them: {error}"
        )
    if row.unsent:
        yield f"{row.label} had {row.unsent:,} cases unsent at the deadline."
    elif not row.complete:
        yield f"{row.label} is incomplete."
    if row.cold_verified is False:
        yield f"{row.label} reused tokens between cases, although its cache is cold."
    if row.cost_per_1000_cases is not None:
        yield f"{row.label} costs {number(row.cost_per_1000_cases)} per 1,000 cases."
