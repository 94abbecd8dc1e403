"""`bench check`, `history` and `export`: stored runs over time."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from bench.cli import options
from bench.cli.options import parse_points, parse_tolerance
from bench.errors import BenchError
from bench.settings import DEFAULT_RESULTS

if TYPE_CHECKING:
    from bench.analysis.regression import Check

MetricName = Annotated[
    Literal["p50", "p95", "throughput"],
    Option("--metric", metavar="NAME", help="p50, p95 or throughput."),
]


def check(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Runs, groups or labels. Default: each arm's newest."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="RUN|LABEL|FILE",
            help="An arm of the same run (paired), an earlier run, or a results file. "
            "Default: each arm's earlier runs.",
        ),
    ] = None,
    tolerance: Annotated[str, Option(metavar="N%", help="The slowdown that is allowed.")] = "10%",
    metric: MetricName = "p50",
    max_accuracy_drop: Annotated[
        str | None, Option(metavar="POINTS", help="Fail if accuracy falls by more.")
    ] = None,
    max_agreement_drop: Annotated[
        str | None,
        Option(metavar="POINTS", help="Fail if more of 100 answers differ from the baseline's."),
    ] = None,
    allow_inconclusive: Annotated[
        bool, Option("--allow-inconclusive", help="Exit 0 if inconclusive, given a baseline.")
    ] = False,
    markdown: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also append Markdown to this file, such as a job summary."),
    ] = None,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say whether latency regressed: pass (exit 0), regressed (1) or inconclusive (3)."""
    from bench.analysis.regression import Gate
    from bench.report.check import checks_document, checks_json, checks_markdown
    from bench.report.terminal import print_document
    from bench.results.store import Results, write_output
    from bench.stored import check_results

    gate = Gate(
        metric=metric,
        tolerance=parse_tolerance(tolerance),
        max_accuracy_drop=parse_points("--max-accuracy-drop", max_accuracy_drop),
        max_agreement_drop=parse_points("--max-agreement-drop", max_agreement_drop),
    )
    checks = check_results(Results(results), gate, baseline, runs or ())
    if as_json:
        print(json.dumps(checks_json(checks), indent=2))
    else:
        print_document(checks_document(checks))
    if markdown:
        write_output(markdown, checks_markdown(checks).encode(), append=True)
    raise typer.Exit(_exit_status(checks, allow_inconclusive))


def _exit_status(checks: "list[Check]", allow_inconclusive: bool) -> int:
    verdicts = {check.verdict for check in checks}
    if "regressed" in verdicts:
        return 1
    excused = allow_inconclusive and not any(check.unchecked for check in checks)
    return 0 if verdicts == {"pass"} or excused else 3


def history(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Only the series of these labels, runs or groups."),
    ] = None,
    metric: MetricName = "p50",
    last: Annotated[int, Option(metavar="N", min=1, help="Runs to show of each series.")] = 30,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Show each arm's speed over time, and what changed between runs."""
    from bench.analysis.history import Series, all_series
    from bench.report.history import history_document, history_json
    from bench.report.terminal import print_document
    from bench.results.store import Results
    from bench.stored import chosen, stored_summaries

    rows = stored_summaries(Results(results))
    wanted = {row.run for row in chosen(rows, runs or ())}
    histories = [
        Series(series.rows[-last:])
        for series in all_series(rows)
        if any(row.run in wanted for row in series.rows)
    ]
    if not histories:
        raise BenchError("No such run is complete. `bench run --resume RUN` finishes one.")
    if as_json:
        print(json.dumps(history_json(histories, metric), indent=2))
    else:
        print_document(history_document(histories, metric))


def export(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Runs, groups or labels. Default: all."),
    ] = None,
    file_format: Annotated[
        Literal["csv", "github-action-benchmark"] | None,
        Option(
            "--format",
            metavar="NAME",
            help="csv or github-action-benchmark. Default: csv, unless --output ends in .json.",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. Default: standard output.")
    ] = None,
    results: options.ResultsFile = DEFAULT_RESULTS,
) -> None:
    """Write the runs' summaries for a spreadsheet, or for github-action-benchmark."""
    from bench.report.export import to_csv, to_github_action_benchmark
    from bench.results.store import Results, write_output
    from bench.stored import chosen, stored_summaries

    rows = chosen(stored_summaries(Results(results)), runs or ())
    named_json = output is not None and output.suffix.lower() == ".json"
    as_csv = file_format == "csv" or (file_format is None and not named_json)
    text = to_csv(rows) if as_csv else to_github_action_benchmark(rows)
    if output:
        # Without a byte order mark, Excel reads UTF-8 as the local code page.
        write_output(output, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
    else:
        sys.stdout.buffer.write(text.encode())
