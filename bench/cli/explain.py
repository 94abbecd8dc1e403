"""`bench explain`."""

from typing import Annotated

from typer import Option

from bench.cli import options, verdict_options
from bench.errors import BenchError
from bench.settings import DEFAULT_RESULTS


def explain(
    runs: verdict_options.Runs = None,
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
