"""The `bench` command. A command imports what it needs when it runs, so that help is instant."""

import logging
import os
import sys
import threading
from contextlib import suppress
from typing import Annotated, Any

import typer

from bench.cli.ask import ask
from bench.cli.check import check, export, history
from bench.cli.compare import compare, explain, report
from bench.cli.fit import fit
from bench.cli.group import ConfiguredGroup, TidyCommand
from bench.cli.label import label
from bench.cli.listings import backends, prompt, tasks
from bench.cli.messages import OutputError, guard_output, show, show_log
from bench.cli.run import INTERRUPTED, run
from bench.cli.serve import serve
from bench.cli.sweep import sweep
from bench.core.distribution import VERSION, needs_full_install
from bench.core.errors import BenchError

_EXIT_GRACE_S = 0.7
_PIPE_CLOSED = 141
"""What a shell reports of a program that a closed pipe has killed."""

app = typer.Typer(
    cls=ConfiguredGroup,
    help="Compare the ways for a language model to answer fixed questions, catch regressions, "
    "and replace a router's calls with small classifiers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS_BY_JOB: dict[str, list[Any]] = {
    "Compare ways to answer": [run, compare, explain, report, sweep],
    "Catch a regression": [check, history, export],
    "Replace a router's calls": [label, fit, ask, serve],
    "See what there is": [backends, tasks, prompt],
}
for _job, _commands in _COMMANDS_BY_JOB.items():
    for _command in _commands:
        app.command(cls=TidyCommand, rich_help_panel=_job)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print("bench", VERSION)
        raise typer.Exit


_VERSION_FLAG = typer.Option(
    "--version", help="Print the version.", callback=_print_version, is_eager=True
)


@app.callback()
def _options(_: Annotated[bool, _VERSION_FLAG] = False) -> None:
    show_log()


def main() -> None:
    logging.getLogger("bench").propagate = False  # an engine may give the root a handler too
    guard_output()
    try:
        _run_command()
    except OutputError as error:
        if isinstance(error.cause, BrokenPipeError):
            _leave(_PIPE_CLOSED)
        with suppress(OutputError):
            show(f"bench: Cannot write the output: {error.cause.strerror}.")
        _leave(2)


def _run_command() -> None:
    try:
        with needs_full_install("This command"):
            app()
    except BenchError as error:
        show(f"bench: {error}")
        _leave(2)
    except SystemExit as leaving:
        sys.stdout.flush()  # here, where a failure can still change the status
        if leaving.code == INTERRUPTED:
            _leave(INTERRUPTED)
        raise


def _leave(status: int) -> None:
    """Exit, and force it after a moment, since a thread's call to an engine may never return."""
    with suppress(OutputError):
        sys.stdout.flush()
    watchdog = threading.Timer(_EXIT_GRACE_S, os._exit, [status])
    watchdog.daemon = True
    watchdog.start()
    sys.exit(status)
