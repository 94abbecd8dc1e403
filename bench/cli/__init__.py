"""The `bench` command. A command imports what it needs when it runs, so that help is instant."""

import logging
import os
import sys
import threading

import typer

from bench.cli.ask import ask
from bench.cli.check import check, export, history
from bench.cli.compare import compare, explain, report
from bench.cli.group import ConfiguredGroup, TidyCommand
from bench.cli.listings import backends, prompt, tasks
from bench.cli.messages import show, show_log
from bench.cli.run import run
from bench.cli.serve import serve
from bench.cli.sweep import sweep
from bench.errors import BenchError

_EXIT_GRACE_S = 0.7

app = typer.Typer(
    cls=ConfiguredGroup,
    help="Compare reading out a model's answer with generating it under a constraint.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (
    *(run, compare, explain, report, check, history, export, sweep),
    *(serve, ask, backends, tasks, prompt),
):
    app.command(cls=TidyCommand)(_command)


@app.callback()
def _options() -> None:
    show_log()


def main() -> None:
    logging.getLogger("bench").propagate = False  # an engine may give the root a handler too
    try:
        app()
    except BenchError as error:
        show(f"bench: {error}")
        _leave(2)
    except SystemExit as leaving:
        if leaving.code == 130:
            _leave(130)
        raise


def _leave(status: int) -> None:
    """Python waits for every thread at exit, and a call to an engine may never come back."""
    sys.stdout.flush()
    watchdog = threading.Timer(_EXIT_GRACE_S, os._exit, [status])
    watchdog.daemon = True
    watchdog.start()
    sys.exit(status)
