"""`bench history`."""

import json
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.check import MetricName
from bench.errors import BenchError
from bench.settings import DEFAULT_RESULTS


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
