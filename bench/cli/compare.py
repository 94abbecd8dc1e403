"""`bench compare`, `explain` and `report`: the verdict on stored runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.messages import show
from bench.cli.options import parse_budget, parse_points
from bench.errors import BenchError
from bench.settings import DEFAULT_RESULTS

DEFAULT_BUDGET = "1%"

Runs = Annotated[
    list[str] | None,
    Argument(metavar="RUN", help="Runs, groups or labels. Default: the newest group."),
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="LABEL", help="The arm in use, which the others are set against."),
]
MaxAccuracyDrop = Annotated[
    str | None,
    Option(
        "--max-accuracy-drop",
        metavar="POINTS",
        help='Answer "may I switch from the baseline?", if this much accuracy may be lost.',
    ),
]
DisagreementBudget = Annotated[
    str,
    Option(
        "--disagreement-budget",
        metavar="N%",
        help="For the fallback threshold: the disagreement allowed where a readout answers alone.",
    ),
]


def accuracy_drop(points: str | None, baseline: str | None) -> float | None:
    drop = parse_points("--max-accuracy-drop", points)
    if drop is not None and baseline is None:
        raise BenchError(
            "--max-accuracy-drop needs --baseline LABEL, the arm that you would leave."
        )
    return None if drop is None else drop / 100


def compare(
    runs: Runs = None,
    baseline: Baseline = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
    disagreement_budget: DisagreementBudget = DEFAULT_BUDGET,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say which arm is faster, how often they agree, and whether to switch."""
    from bench.analysis.verdict import judge
    from bench.report.terminal import print_document
    from bench.report.verdict import verdict_document, verdict_json
    from bench.results.store import Results
    from bench.stored import read_lineup, without_garbage_collection

    drop = accuracy_drop(max_accuracy_drop, baseline)
    budget = parse_budget(disagreement_budget)
    with without_garbage_collection():
        lineup = read_lineup(Results(results), runs or (), baseline)
        verdict = judge(lineup, disagreement_budget=budget, max_accuracy_drop=drop)
        del lineup  # or the collector would go through every row as soon as it is back
    if as_json:
        print(verdict_json(verdict))
    else:
        print_document(verdict_document(verdict))


def explain(
    runs: Runs = None,
    states: Annotated[
        bool, Option("--states/--no-states", help="Show each state, if its task is at hand.")
    ] = True,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """List the questions on which arms disagree, and why."""
    from bench.analysis.verdict import explain_all
    from bench.report.explain import explanations_document, explanations_json
    from bench.report.terminal import print_document
    from bench.results.store import Results
    from bench.stored import read_lineup, read_states

    lineup = read_lineup(Results(results), runs or (), evidence=True)
    if not lineup.pairs:
        raise BenchError(
            f"There is nothing to compare {lineup.pivot.header.label} with. "
            "Give `bench run` a second --backend, or name two runs."
        )
    explanations = explain_all(lineup, lineup.pairs)
    texts = read_states(lineup.runs, explanations) if states else {}
    if as_json:
        print(explanations_json(explanations, texts))
    else:
        print_document(explanations_document(explanations, texts))


def report(
    output: Annotated[
        Path, Option(metavar="FILE.html|FILE.md", help="The page or Markdown file to write.")
    ],
    runs: Runs = None,
    baseline: Baseline = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
    disagreement_budget: DisagreementBudget = DEFAULT_BUDGET,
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
    drop = accuracy_drop(max_accuracy_drop, baseline)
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
