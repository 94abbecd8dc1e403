"""`bench run`."""

from pathlib import Path
from typing import Annotated

import typer

from bench.cli import options
from bench.settings import DEFAULT_RESULTS, Settings

Resume = Annotated[
    str | None, typer.Option(metavar="RUN|last", help="Finish a run that was stopped or killed.")
]
Transcript = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Append prompts and raw outputs to this file.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be sent where, and send nothing.")
]


@options.with_settings(*options.ARMS, *options.TASK, *options.LOAD)
def run(
    context: typer.Context,
    settings: Settings,
    results: options.ResultsFile = DEFAULT_RESULTS,
    resume: Resume = None,
    transcript: Transcript = None,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Put the same cases through each arm, in turns, and record every answer and its latency.

    With no --backend, it compares decision with guidance.
    """
    from bench.cli.run_output import finish, print_preview, stop_on_sigterm
    from bench.comparison import answerable, compare_arms
    from bench.results.store import Results
    from bench.runner.plan import Plan, preview, resumed_settings, task_and_arms

    store = Results(results)
    stored = store.group_headers(resume) if resume else []
    if stored:
        settings = resumed_settings(stored[0], options.typed_settings(context, settings))
    task, arms = task_and_arms(settings)
    if dry_run:
        plan = Plan(task=answerable(task, arms), arms=arms, given=settings)
        print_preview(preview(plan), as_json=as_json)
        return
    with stop_on_sigterm():
        measurement = compare_arms(
            task, arms, store, settings, transcript=transcript, resume=stored
        )
    finish(measurement, store, as_json=as_json)
