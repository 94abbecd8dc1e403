"""`bench tasks`"""

from typing import Annotated

import typer

from bench.cli import options
from bench.cli.messages import show
from bench.errors import BenchError

_Task = Annotated[
    str | None, typer.Argument(metavar="NAME|FILE", help="A task to check, or - for stdin.")
]
_Init = Annotated[bool, typer.Option("--init", help="Print a draft questions file for FILE.")]
_Json = Annotated[bool, typer.Option("--json", help="Print each case, or each task, as a line.")]


def tasks(
    context: typer.Context,
    task: _Task = None,
    questions: options.Questions = None,
    state_columns: options.StateColumns = None,
    id_column: options.IdColumn = None,
    gold: options.GoldColumns = None,
    sheet: options.Sheet = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    shuffle_options: options.ShuffleOptions = None,
    init: _Init = False,
    as_json: _Json = False,
) -> None:
    """List the tasks, or check one and show what was understood. No model is loaded."""
    from bench.cli.given import given_flags
    from bench.report import tasks as report
    from bench.tasks import draft_questions, load_task

    if init and (task is None or as_json):
        raise BenchError("--init takes a file and prints YAML: bench tasks FILE --init")
    if task is None:
        return report.print_catalog(as_json=as_json)
    source = given_flags(context).source()
    if init:
        draft, notes = draft_questions(source)
        for note in notes:
            show(note)
        return report.print_draft(draft)
    loaded = load_task(source)
    if not as_json:
        return report.print_task(loaded)
    for note in loaded.notes:
        show(note)
    for case in loaded.cases:
        print(case.to_line())
    return None
