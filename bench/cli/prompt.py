"""`bench prompt`."""

from typing import Annotated

from typer import Context, Option

from bench.cli import options


def prompt(
    context: Context,
    task: options.TaskName = options.DEFAULT_TASK,
    case: Annotated[
        str | None, Option(metavar="ID", help="The case to show. Default: the first.")
    ] = None,
    questions: options.Questions = None,
    state_columns: options.StateColumns = None,
    id_column: options.IdColumn = None,
    gold: options.GoldColumns = None,
    sheet: options.Sheet = None,
    shuffle_options: options.ShuffleOptions = None,
    backend: options.OneBackend = "decision",
    model: options.Model = None,
    revision: options.Revision = None,
    answers: options.Answers = None,
    order: options.Order = None,
    template: options.Template = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with token ids.")] = False,
) -> None:
    """Print exactly what a model will see."""
    import json
    import sys

    from bench.arms import unknown_name
    from bench.backend import find_plugin
    from bench.cli.given import given_flags
    from bench.errors import BenchError
    from bench.prompt import Renderer
    from bench.prompt.record import record_message
    from bench.report.text import printable

    loaded, (arm,) = given_flags(context).task_and_arms()
    requests = {each.id: each.request for each in loaded.cases}
    if case is not None and case not in requests:
        raise BenchError(f"In {loaded.name} {unknown_name('case', case, list(requests)[:1000])}")
    request = requests[loaded.cases[0].id if case is None else case]
    if not find_plugin(arm.backend).shared_prompt:
        raise BenchError(f"{arm.backend} is not sent token ids. Use `bench run --dry-run`.")
    renderer = Renderer.for_arm(arm)
    if (renderer.tokenizer.folder / "decision_config.json").exists():
        raise BenchError(f"{arm.model} has a prompt of its own. Use `bench run --transcript FILE`.")
    if arm.method == "json":
        prompts = {"record": renderer.chat(record_message(request, arm.order))}
    else:
        prompts = renderer.render(request)

    if as_json:
        print(json.dumps({name: vars(each) for name, each in prompts.items()}))
        return
    for name, each in prompts.items():
        text = each.text
        if sys.stdout.isatty():
            text = "\n".join(map(printable, text.split("\n")))
        print(f"--- {printable(name)} ({len(each.ids)} tokens)\n{text}")
        if each.spellings:
            spellings = json.dumps(each.spellings, ensure_ascii=False)
            print(f"--- answered by one of {printable(spellings)}\n")
