"""`bench check`, `history` and `export`: stored runs over time."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bench.cli import options
from bench.cli.messages import output_result
from bench.settings.budgets import DEFAULT_TOLERANCE
from bench.settings.model import DEFAULT_RESULTS


def check(
    context: typer.Context,
    runs: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Runs, groups or labels. Default: each arm's newest."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="RUN|LABEL|FILE",
            help="Check against an arm of the same run, an earlier run, or a results file. "
            "Default: each arm's earlier runs.",
        ),
    ] = None,
    tolerance: Annotated[
        str, Option(metavar="N%", help="The slowdown that is allowed.")
    ] = DEFAULT_TOLERANCE,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="p50, p95 or throughput. Repeatable. Default: all three."),
    ] = None,
    max_latency: Annotated[
        list[str] | None,
        Option(metavar="p95=300ms", help="A latency limit, with no baseline. Repeatable."),
    ] = None,
    max_accuracy_drop: Annotated[
        str | None,
        Option(
            metavar="POINTS", help="Pass only if accuracy is proven to fall by at most this much."
        ),
    ] = None,
    max_agreement_drop: Annotated[
        str | None,
        Option(
            metavar="POINTS",
            help="Pass only if it is proven that at most this many answers in 100 change.",
        ),
    ] = None,
    allow_inconclusive: Annotated[
        bool, Option("--allow-inconclusive", help="Exit 0 if only noise prevents a pass.")
    ] = False,
    accept: Annotated[
        bool, Option("--accept", help="Make this run the new baseline of its arm.")
    ] = False,
    labels: options.LabelSheet = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the result as JUnit XML.")
    ] = None,
    markdown: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also append Markdown to this file, such as a job summary."),
    ] = None,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say whether latency regressed: pass (exit 0), regressed (1) or inconclusive (3)."""
    from bench.analysis.gate.checks import exit_status
    from bench.report.advice import Commands
    from bench.report.check import checks_document, checks_json, checks_junit, checks_markdown
    from bench.results.store import Results
    from bench.workflows.check import check_results

    store = Results(results)
    checks = check_results(
        store,
        runs or (),
        baseline=baseline,
        tolerance=None if options.source_of(context, "tolerance") == "DEFAULT" else tolerance,
        metrics=metric or (),
        max_accuracy_drop=max_accuracy_drop,
        max_agreement_drop=max_agreement_drop,
        max_latency=max_latency or (),
        accept=accept,
        labels=labels,
    )
    status = exit_status(checks, allow_inconclusive=allow_inconclusive)
    # Files come first, since a reader of the output may leave before its end.
    if markdown:
        summary = checks_markdown(checks, Commands.of(store))
        store.write_output(markdown, summary.encode(), append=True)
    if junit:
        store.write_output(junit, checks_junit(checks, Commands.of(store), excused=status == 0))
    output_result(as_json, checks_json, checks_document, checks, Commands.of(store))
    raise typer.Exit(status)


def history(
    runs: Annotated[
        list[str] | None,
        Argument(metavar="RUN", help="Show only these labels, runs or groups."),
    ] = None,
    metric: Annotated[
        Literal["p50", "p95", "throughput", "accuracy", "agreement"],
        Option(metavar="NAME", help="p50, p95, throughput, accuracy or agreement."),
    ] = "p50",
    last: Annotated[int, Option(metavar="N", min=1, help="Show the last N runs of each arm.")] = 30,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Show each arm's speed or answers over time, and what changed between runs."""
    from bench.report.history import history_document, history_json
    from bench.results.store import Results
    from bench.workflows.queries import read_tracks

    tracks = read_tracks(Results(results), runs or (), metric, last)
    output_result(as_json, history_json, history_document, tracks, metric)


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
    from bench.results.store import Results
    from bench.workflows.queries import chosen, stored_summaries

    store = Results(results)
    rows = chosen(store, stored_summaries(store), runs or ())
    named_json = output is not None and output.suffix.lower() == ".json"
    as_csv = file_format == "csv" or (file_format is None and not named_json)
    text = to_csv(rows) if as_csv else to_github_action_benchmark(rows)
    if output:
        # Without a byte order mark, Excel reads UTF-8 as the local code page.
        store.write_output(output, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
    else:
        sys.stdout.buffer.write(text.encode())
