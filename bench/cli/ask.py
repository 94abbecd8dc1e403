"""`bench ask`."""

import json
import sys
from contextlib import closing, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from bench.cli import options
from bench.cli.messages import show
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.settings.model import Settings

_PANEL = "One question, instead of a file"
_QUESTION_ID = "answer"
_MAX_BYTES = 2**24


@options.with_settings(
    *options.ARMS,
    *options.TASK,
    without=["cache", "limit", "seed", "shuffle_options"],
    one_arm=True,
)
def ask(
    context: Context,
    settings: Settings,
    file: Annotated[
        str | None,
        Argument(metavar="FILE", help="A System One request in JSON. Default: standard input."),
    ] = None,
    state: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="What the question is about. Default: standard input.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    question: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="The question. It is a yes-or-no question, unless it has options or levels.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An option to choose. Repeatable.", rich_help_panel=_PANEL),
    ] = None,
    level: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="A score's level, lowest first. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the answers to --task in this .csv or .jsonl file."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON on a terminal too.")] = False,
) -> None:
    """Answer one request, or write the answers to a whole task."""
    from bench.report.reply import reply_document
    from bench.report.terminal import print_document
    from bench.serve.inference import ask_backend, open_to_answer, parse_json, text_request
    from bench.workflows.preparing import arm_to_answer

    # bench.toml may name a task for the other commands.
    sources = [options.source_of(context, name) for name in ("task", "output")]
    if "COMMANDLINE" in sources:
        if not output or "DEFAULT" in sources or any((file, state, question, option, level)):
            raise BenchError("--task needs --output FILE, and takes no request file or --question.")
        _ask_task(settings, output)
        return
    arm, usual = arm_to_answer(settings)
    if state is None and question is None and not option and not level:
        asked = parse_json(_read(file or "-"))
    elif file is None and usual and question is None and not option and not level:
        asked = {"state": state}
    elif file is None:
        asked = _from_flags(state, question, option or [], level or [])
    else:
        raise BenchError("Give either a request file or --question with its flags, not both.")
    request = text_request(asked, allow_regex=True, usual=usual)

    with redirect_stdout(sys.stderr):  # a user's function may print
        opened, name = open_to_answer(arm)
        try:
            with closing(opened):
                reply = ask_backend(opened, request, name)
        except RequestRefusedError:
            raise
        except CaseError as error:
            show(f"bench: {error}")
            raise Exit(1) from None
    if as_json or not sys.stdout.isatty():
        print(json.dumps(reply, indent=2))
    else:
        print_document(reply_document(reply))


def _ask_task(settings: Settings, output: Path) -> None:
    from bench.report.text import counted
    from bench.workflows.answers_file import write_answers

    with redirect_stdout(sys.stderr):
        tally = write_answers(settings, output)
    show(f"Wrote the answers to {counted(tally.done, 'case')} in {output}.")
    if tally.failed:
        show(f"bench: {tally.failed.total():,} of them failed. Their rows hold the errors.")
        raise Exit(1)


def _from_flags(
    state: str | None, question: str | None, names: list[str], levels: list[str]
) -> dict[str, object]:
    if question is None:
        raise BenchError("--state, --option and --level need a --question.")
    if names and levels:
        raise BenchError("Give --option for a choice or --level for a score, not both.")
    if len(set(names)) < len(names):
        raise BenchError("An --option is given twice.")
    asked: dict[str, object] = {"type": "noul", "instructions": question}
    if names:
        asked |= {"type": "choice", "criteria": dict.fromkeys(names)}
    elif levels:
        asked |= {"type": "score", "criteria": levels}
    if state is None:
        state = _piped_state()
    return {"state": state, "questions": {_QUESTION_ID: asked}}


def _piped_state() -> str:
    try:
        return _read("-").decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise BenchError("Standard input is not UTF-8 text.") from None


def _read(file: str) -> bytes:
    if file == "-" and sys.stdin.isatty():
        raise BenchError("Give a request file, or --state and --question, or pipe either in.")
    name = "standard input" if file == "-" else file
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream:
            content: bytes = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BenchError(f"Can't read {name}: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise BenchError(f"Can't read {name}: it is over the limit of {_MAX_BYTES:,} bytes.")
    return content
