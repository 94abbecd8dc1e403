"""`bench run`."""

from pathlib import Path
from typing import Annotated

import typer

from bench.cli import options
from bench.cli.options import LOAD_PANEL

Rate = Annotated[
    float | None,
    typer.Option(
        metavar="N",
        help="Send N cases a second (Poisson), and time each from when it was due.",
        rich_help_panel=LOAD_PANEL,
    ),
]
Deadline = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help="Send nothing new after this long.", rich_help_panel=LOAD_PANEL
    ),
]
Resume = Annotated[
    str | None, typer.Option(metavar="RUN|last", help="Finish a run that was stopped or killed.")
]
Transcript = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Append prompts and raw outputs to this file.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be sent where, and send nothing.")
]


def run(
    context: typer.Context,
    backend: options.Backends = None,
    model: options.Model = None,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    threads: options.Threads = None,
    answers: options.Answers = None,
    order: options.Order = None,
    template: options.Template = None,
    cache: options.Cache = None,
    trust_remote_code: options.TrustRemoteCode = False,
    task: options.TaskName = options.DEFAULT_TASK,
    questions: options.Questions = None,
    state_columns: options.StateColumns = None,
    id_column: options.IdColumn = None,
    gold: options.GoldColumns = None,
    sheet: options.Sheet = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    shuffle_options: options.ShuffleOptions = None,
    parallel: options.Parallel = 1,
    repeat: options.Repeat = 1,
    rate: Rate = None,
    deadline: Deadline = None,
    results: options.ResultsFile = options.DEFAULT_RESULTS,
    resume: Resume = None,
    transcript: Transcript = None,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Put the same cases through each arm, in turns, and record every answer and its latency.

    With no --backend, it compares decision with guidance.
    """
    from bench.cli.given import given_flags
    from bench.cli.run_output import finish, print_preview, stop_on_sigterm
    from bench.comparison import answerable, compare_arms
    from bench.results.store import Results
    from bench.runner.dry_run import preview
    from bench.runner.plan import Plan

    store = Results(results)
    stored = store.group_headers(resume) if resume else []
    flags = given_flags(context, stored)
    load, source = flags.load(), flags.source()
    chosen, arms = flags.task_and_arms()
    if dry_run:
        plan = Plan(task=answerable(chosen, arms), arms=arms, load=load)
        print_preview(preview(plan), as_json=as_json)
        return
    with stop_on_sigterm():
        measurement = compare_arms(
            chosen,
            arms,
            store,
            load=load,
            source=source,
            transcript=transcript,
            flags=flags.for_row(),
            resume=stored,
        )
    finish(measurement, store, as_json=as_json)
