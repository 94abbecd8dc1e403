"""`bench backends`, `tasks` and `prompt`: what there is to run, with no model loaded."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from bench.cli import options
from bench.cli.messages import show
from bench.core.errors import BenchError
from bench.settings.model import NOT_IN_A_PROMPT, Settings


def backends(
    name: Annotated[str | None, typer.Argument(help="One backend, to explain its keys.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the backends with their methods and keys, and whether each is ready."""
    from bench.report.listings import backends_document, describe_backends
    from bench.report.terminal import print_document

    listings = describe_backends(name)
    if as_json:
        print(json.dumps([asdict(listing) for listing in listings], indent=2))
    else:
        print_document(backends_document(listings, explain_keys=name is not None))


_Task = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME|FILE", help="A task to check, or - for stdin. Repeatable."),
]
_Init = Annotated[bool, typer.Option("--init", help="Print a draft questions file for FILE.")]
_Json = Annotated[bool, typer.Option("--json", help="Print each case or task as JSON, one a line.")]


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

    if init and (len(task or ()) != 1 or as_json):
        raise BenchError("--init takes a file and prints YAML: bench tasks FILE --init")
    if not task:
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


@options.with_settings(*options.TASK, *options.ARMS, without=NOT_IN_A_PROMPT, one_arm=True)
def prompt(
    settings: Settings,
    case: Annotated[
        str | None, Option(metavar="ID", help="The case to show. Default: the first.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with token ids.")] = False,
) -> None:
    """Print exactly what a model will see."""
    from bench.arms.contract import RECORD_METHODS
    from bench.arms.plugin import plugin_of
    from bench.core.validation import unknown_name
    from bench.prompt import Renderer
    from bench.report.text import printable
    from bench.workflows.preparing import task_and_arms

    loaded, (arm,) = task_and_arms(settings)
    requests = {part.id: part.request for part in map(arm.part_of, loaded.cases) if part}
    if not requests:
        raise BenchError(f"{loaded.name} has only free fields. Try --backend guidance:schema.")
    if case is not None and case not in requests:
        raise BenchError(f"In {loaded.name} {unknown_name('case', case, list(requests)[:1000])}")
    request = requests[next(iter(requests)) if case is None else case]
    if not plugin_of(arm).shared_prompt:
        raise BenchError(
            f"{arm.label} is sent no prompt of ours. A run with --transcript shows what it is sent."
        )
    renderer = Renderer(arm)
    if (renderer.tokenizer.folder / "decision_config.json").exists():
        raise BenchError(f"{arm.model} has a prompt of its own. A run's --transcript shows it.")
    if arm.method in RECORD_METHODS:
        prompts = {"record": renderer.record(request)}
    else:
        prompts = renderer.render(request)

    if as_json:
        print(json.dumps({name: vars(prompt) for name, prompt in prompts.items()}))
        return
    for name, prompt in prompts.items():
        text = prompt.text
        if sys.stdout.isatty():
            text = "\n".join(map(printable, text.split("\n")))
        print(f"--- {printable(name)} ({len(prompt.ids)} tokens)\n{text}")
        if prompt.spellings:
            spellings = json.dumps(prompt.spellings, ensure_ascii=False)
            print(f"--- answered by one of {printable(spellings)}\n")
