"""`bench prompt`."""

from typing import Annotated

from typer import Option

from bench.cli import options
from bench.settings import Settings

_NOT_IN_A_PROMPT = ("limit", "seed", "device", "dtype", "threads", "cache", "trust_remote_code")


@options.with_settings(*options.TASK, *options.ARMS, without=_NOT_IN_A_PROMPT, one_arm=True)
def prompt(
    settings: Settings,
    case: Annotated[
        str | None, Option(metavar="ID", help="The case to show. Default: the first.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with token ids.")] = False,
) -> None:
    """Print exactly what a model will see."""
    from bench.arms import unknown_name
    from bench.backend import find_plugin
    from bench.prompt import Renderer
    from bench.prompt.record import record_message
    from bench.report.text import printable
    from bench.runner.plan import task_and_arms

    loaded, (arm,) = task_and_arms(settings)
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
