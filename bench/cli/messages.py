"""Write results to standard output, and notices, warnings and errors to standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


_HANDLER = _StandardError()


def show(message: str) -> None:
    """Print a message on standard error, with secrets hidden and control characters escaped."""
    from bench.core.redaction import without_secrets
    from bench.report.text import printable

    print(
        "\n".join(map(printable, without_secrets(message).split("\n"))), file=sys.stderr, flush=True
    )


def output_result(
    as_json: bool, to_json: Callable[..., object], to_document: Callable[..., Any], *result: object
) -> None:
    """Print a command's `result` as JSON, or as a document for a person."""
    from bench.report.terminal import print_document

    if as_json:
        print(json.dumps(to_json(*result), indent=2))
    else:
        print_document(to_document(*result))


def show_log() -> None:
    log = logging.getLogger("bench")
    log.setLevel(logging.INFO)
    log.addHandler(_HANDLER)


class OutputError(BaseException):
    """A failure to write the output.

    It is no `OSError`, since click and rich would make a closed pipe exit with a verdict's status.
    """

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class _Stream(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # Without this, the write would fail again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise OutputError(error) from None


def guard_output() -> None:
    """Make a failure to write standard output or error raise `OutputError`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and not stream.isatty():
            raw = io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False))
            by_line = stream.line_buffering or stream.write_through
            guarded = io.TextIOWrapper(raw, stream.encoding, stream.errors, line_buffering=by_line)
            setattr(sys, name, guarded)
