"""Progress through many cases: a bar on a terminal, and elsewhere a line now and then."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)

_PLAIN_EVERY_S = 30


class Tally:
    """Counts finished and failed cases. The bar is drawn by its own thread, twice a second."""

    def __init__(self, done: int, total: int) -> None:
        self.done, self.total = done, total
        self.failed: Counter[str] = Counter()
        self.bar: progress.Progress | None = None
        self._lock = threading.Lock()
        self._next_line = time.monotonic() + _PLAIN_EVERY_S

    def count(self, label: str, error: str | None) -> None:
        if error:
            with self._lock:
                self.failed[label] += 1
                if self.failed[label] == 1:
                    log.warning("%s failed a case, and the run goes on: %s", label, error)
        self.advance(1)

    def advance(self, cases: int) -> None:
        with self._lock:
            self.done += cases
            if self.bar:
                failures = f"{self.failed.total()} failed" if self.failed else ""
                self.bar.update(self.bar.task_ids[0], completed=self.done, description=failures)
            elif time.monotonic() > self._next_line:
                self._next_line = time.monotonic() + _PLAIN_EVERY_S
                log.info("%d of %d cases done.", self.done, self.total)


@contextmanager
def show_progress(done: int, total: int, *, bar: bool) -> Iterator[Tally]:
    tally = Tally(done, total)
    if not (bar and sys.stderr.isatty()):
        yield tally
        return
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", style="red"),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, refresh_per_second=2, transient=True
    ) as shown:
        shown.add_task("", total=total, completed=done)
        tally.bar = shown
        yield tally
