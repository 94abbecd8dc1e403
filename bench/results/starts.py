"""Remember a `bench run` that never measured, so that `check` can't pass the one before it.

A note is written beside the results file as soon as the command starts. The next run of the
same arms that gets as far as measuring removes it.
"""

import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bench.results.store import Results


class Start(BaseModel):
    time: str
    labels: list[str]
    results_file: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def note_start(results: Results, labels: Iterable[str]) -> None:
    """Record that a run has started. With no earlier run to mistake it for, nothing is written."""
    start = Start(time=now(), labels=list(labels), results_file=results.path.name)
    note = results.path.parent / f".{secrets.token_hex(4)}.started"
    with suppress(OSError):  # the run reports a folder that it can't write in
        if results.path.is_file():
            note.write_text(start.model_dump_json())


def clear_starts(results: Results, labels: Collection[str]) -> None:
    """Remove the notes of these arms, and of arms that never had a run, such as misspelt ones."""
    measured = {row.label for row in results.summaries()}
    for path, start in _notes(results):
        if measured.intersection(start.labels) <= set(labels):
            path.unlink(missing_ok=True)


def failed_starts(results: Results) -> list[Start]:
    return sorted((start for _, start in _notes(results)), key=lambda start: start.time)


def _notes(results: Results) -> Iterator[tuple[Path, Start]]:
    for path in results.path.parent.glob(".*.started"):
        with suppress(OSError, ValidationError):
            start = Start.model_validate_json(path.read_bytes())
            if start.results_file == results.path.name:
                yield path, start
