"""`bench export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from bench.cli import options
from bench.settings import DEFAULT_RESULTS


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
