"""`bench compare`, `explain` and `report`: the verdict on stored runs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.messages import output_result, show
from bench.core.errors import BenchError
from bench.settings.budgets import parse_accuracy_drop, parse_budget, parse_points
from bench.settings.model import DEFAULT_RESULTS

Runs = Annotated[
    list[str] | None,
    Argument(metavar="RUN", help="Runs, groups or labels. Default: the newest group."),
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="LABEL", help="The arm in use, to compare the others with."),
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
    str | None,
    Option(
        "--disagreement-budget",
        metavar="N%",
        help="Find the confidence above which one arm can answer for the other, if this share of "
        "all requests may change their answer. Against a log, the default is 1%.",
    ),
]
Questions = Annotated[
    list[str] | None, Option("--question", metavar="ID", help="Show this question. Repeatable.")
]
_REPORTS_DROP = 0.01


def compare(
    runs: Runs = None,
    baseline: Baseline = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
    disagreement_budget: DisagreementBudget = None,
    labels: options.LabelSheet = None,
    question: Questions = None,
    verbose: Annotated[bool, Option("--verbose", help="Show every figure.")] = False,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say which arm is faster, how often they agree, and whether to switch."""
    from bench.analysis.compare.explanation import Filter
    from bench.analysis.compare.verdict import judge
    from bench.report.advice import Commands
    from bench.report.verdict import verdict_document, verdict_json
    from bench.results.store import Results
    from bench.workflows.label_sheet import labels_for_runs
    from bench.workflows.queries import read_run_set, without_garbage_collection

    drop = parse_accuracy_drop(max_accuracy_drop, baseline)
    budget = parse_budget(disagreement_budget)
    store = Results(results)
    with without_garbage_collection():
        run_set = read_run_set(store, runs or (), baseline)
        Filter(questions=question or ()).check(run_set)
        sheet = labels_for_runs(labels, run_set.runs)
        verdict = judge(run_set, disagreement_budget=budget, max_accuracy_drop=drop, labels=sheet)
        del run_set  # or the collector would go through every row as soon as it is back
    document = partial(verdict_document, questions=question or (), verbose=verbose)
    output_result(as_json, verdict_json, document, verdict, Commands.of(store))


def explain(
    runs: Runs = None,
    question: Questions = None,
    option: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only where an arm picked this. Repeatable.")
    ] = None,
    cause: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this cause, such as near-tie. Repeatable."),
    ] = None,
    right: Annotated[
        str | None, Option(metavar="LABEL|neither", help="Only where this arm was right.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write the cases for a person to label.")
    ] = None,
    states: Annotated[
        bool, Option("--states/--no-states", help="Show each state, if its task is at hand.")
    ] = True,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """List the questions on which arms disagree, and why."""
    from bench.analysis.compare.explanation import Filter, cause_named, explain_all
    from bench.report.advice import Commands
    from bench.report.document import section
    from bench.report.explain import explanations_document, explanations_json, totals
    from bench.report.terminal import print_document
    from bench.results.store import Results
    from bench.workflows.queries import read_cases, read_run_set, states_of, write_for_labelling

    causes = list(map(cause_named, cause or ()))
    wanted = Filter(questions=question or (), options=option or (), causes=causes, right=right)
    if csv and not states:
        raise BenchError("--csv holds the states, so it does not go with --no-states.")
    store = Results(results)
    run_set = read_run_set(store, runs or (), evidence=True)
    if not run_set.pairs:
        raise BenchError(
            f"There is nothing to compare {run_set.reference.header.label} with. "
            "Measure it beside a second --backend, or name two runs."
        )
    wanted.check(run_set)
    explanations = list(map(wanted.applied, explain_all(run_set, run_set.pairs)))
    cases = read_cases(run_set.runs, explanations) if states else {}
    if csv:
        show(write_for_labelling(csv, explanations, cases, Commands.of(store)))
    if as_json:
        print(explanations_json(explanations, states_of(cases)))
    elif csv:
        print_document(section("", *totals(explanations)))
    else:
        print_document(explanations_document(explanations, states_of(cases)))


def report(
    output: Annotated[
        Path, Option(metavar="FILE.html|FILE.md", help="The page or Markdown file to write.")
    ],
    runs: Runs = None,
    baseline: Baseline = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
    disagreement_budget: DisagreementBudget = None,
    labels: options.LabelSheet = None,
    include_states: Annotated[
        bool, Option("--include-states", help="Show the states' text beside disagreements.")
    ] = False,
    results: options.ResultsFile = DEFAULT_RESULTS,
) -> None:
    """Write the verdict as one offline HTML page, or as Markdown for a pull request."""
    from bench.analysis.compare.explanation import explain_all
    from bench.analysis.compare.verdict import judge
    from bench.report.advice import Commands
    from bench.report.page import Report
    from bench.results.store import Results
    from bench.workflows.check import history_checks
    from bench.workflows.label_sheet import labels_for_runs
    from bench.workflows.queries import read_cases, read_run_set, states_of

    suffix = output.suffix.lower()
    if suffix not in (".html", ".md"):
        raise BenchError(f"--output must end in .html or .md, and {output} does not.")
    points = parse_points("--max-accuracy-drop", max_accuracy_drop)
    drop = _REPORTS_DROP if points is None else points / 100
    budget = parse_budget(disagreement_budget)
    store = Results(results)
    run_set = read_run_set(store, runs or (), baseline, evidence=True, to_switch=True)
    sheet = labels_for_runs(labels, run_set.runs)
    verdict = judge(run_set, disagreement_budget=budget, max_accuracy_drop=drop, labels=sheet)
    explanations = explain_all(run_set, run_set.main_pairs)
    states = states_of(read_cases(run_set.runs, explanations)) if include_states else {}
    made = Report(
        run_set,
        replace(verdict, drop_is_default=points is None),
        explanations,
        states,
        Commands.of(store),
        history_checks(store, run_set.runs),
    )
    text = made.html(store.summaries()) if suffix == ".html" else made.markdown()
    store.write_output(output, text.encode())
    show(f"Wrote {output}")
