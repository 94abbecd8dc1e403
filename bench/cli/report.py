"""`bench report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bench.cli import options, verdict_options
from bench.cli.amounts import parse_budget
from bench.cli.messages import show
from bench.errors import BenchError
from bench.settings import DEFAULT_RESULTS


def report(
    output: Annotated[
        Path, Option(metavar="FILE.html|FILE.md", help="The page or Markdown file to write.")
    ],
    runs: verdict_options.Runs = None,
    baseline: verdict_options.Baseline = None,
    max_accuracy_drop: verdict_options.MaxAccuracyDrop = None,
    disagreement_budget: verdict_options.DisagreementBudget = verdict_options.DEFAULT_BUDGET,
    include_states: Annotated[
        bool, Option("--include-states", help="Show the states' text beside disagreements.")
    ] = False,
    results: options.ResultsFile = DEFAULT_RESULTS,
) -> None:
    """Write the verdict as one offline HTML page, or as Markdown for a pull request."""
    from bench.analysis.verdict import explain_all, judge
    from bench.report.page import Report
    from bench.results.store import Results, write_output
    from bench.stored import read_lineup, read_states

    suffix = output.suffix.lower()
    if suffix not in (".html", ".md"):
        raise BenchError(f"--output must end in .html or .md, and {output} does not.")
    drop = verdict_options.accuracy_drop(max_accuracy_drop, baseline)
    budget = parse_budget(disagreement_budget)
    store = Results(results)
    lineup = read_lineup(store, runs or (), baseline, evidence=True)
    verdict = judge(lineup, disagreement_budget=budget, max_accuracy_drop=drop)
    explanations = explain_all(lineup, lineup.main_pairs)
    states = read_states(lineup.runs, explanations) if include_states else {}
    made = Report(lineup, verdict, explanations, states)
    text = made.html(store.summaries()) if suffix == ".html" else made.markdown()
    write_output(output, text.encode())
    show(f"Wrote {output}")
