"""`bench compare`."""

from bench.cli import options, verdict_options
from bench.cli.amounts import parse_budget
from bench.settings import DEFAULT_RESULTS


def compare(
    runs: verdict_options.Runs = None,
    baseline: verdict_options.Baseline = None,
    max_accuracy_drop: verdict_options.MaxAccuracyDrop = None,
    disagreement_budget: verdict_options.DisagreementBudget = verdict_options.DEFAULT_BUDGET,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Say which arm is faster, how often they agree, and whether to switch."""
    from bench.analysis.verdict import judge
    from bench.report.terminal import print_document
    from bench.report.verdict import verdict_document, verdict_json
    from bench.results.store import Results
    from bench.stored import read_lineup, without_garbage_collection

    drop = verdict_options.accuracy_drop(max_accuracy_drop, baseline)
    budget = parse_budget(disagreement_budget)
    with without_garbage_collection():
        lineup = read_lineup(Results(results), runs or (), baseline)
        verdict = judge(lineup, disagreement_budget=budget, max_accuracy_drop=drop)
        del lineup  # or the collector would go through every row as soon as it is back
    if as_json:
        print(verdict_json(verdict))
    else:
        print_document(verdict_document(verdict))
