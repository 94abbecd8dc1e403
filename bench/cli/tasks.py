"""`bench tasks`"""

from typing import Annotated

import typer

from bench.cli import options
from bench.cli.messages import show
from bench.errors import BenchError
from bench.settings import Settings

_Task = Annotated[
    str | None, typer.Argument(metavar="NAME|FILE", help="A task to check, or - for stdin.")
]
_Init = Annotated[bool, typer.Option("--init", help="Print a draft questions file for FILE.")]
_Json = Annotated[bool, typer.Option("--json", help="Print each case, or each task, as a line.")]


@options.with_settings(*options.TASK, without=["task"])
def tasks(
    settings: Settings,
    task: _Task = None,
    init: _Init = False,
    as_json: _Json = False,
) -> None:
    """List the tasks, or check one and show what was understood. No model is loaded."""
    from bench.report import tasks as report
    from bench.tasks import draft_questions, load_task

    if init and (task is None or as_json):
        raise BenchError("--init takes a file and prints YAML: bench tasks FILE --init")
    if task is None:
        return report.print_catalog(as_json=as_json)
    source = settings.changed(task=task)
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
