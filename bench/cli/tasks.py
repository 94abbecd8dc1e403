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
    from bench.report.listings import task_document
    from bench.report.terminal import print_document
    from bench.tasks import draft_questions, load_task

    if init and (task is None or as_json):
        raise BenchError("--init takes a file and prints YAML: bench tasks FILE --init")
    if task is None:
        _list_tasks(as_json)
    elif init:
        draft, notes = draft_questions(settings.changed(task=task))
        for note in notes:
            show(note)
        sys.stdout.buffer.write(draft.encode())  # bound for a file, so UTF-8 whatever the locale
    elif as_json:
        loaded = load_task(settings.changed(task=task))
        for note in loaded.notes:
            show(note)
        for case in loaded.cases:
            print(case.to_line())
    else:
        print_document(task_document(load_task(settings.changed(task=task))))


def _list_tasks(as_json: bool) -> None:
    from bench.report.listings import catalog_document
    from bench.report.terminal import print_document
    from bench.tasks.catalog import catalog

    if as_json:
        for entry in catalog().values():
            print(json.dumps(asdict(entry)))
    else:
        print_document(catalog_document())
