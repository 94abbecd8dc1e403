"""JSON Lines that survive crashes, merges and other writers."""

import logging
import os
import re
import weakref
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from bench.core.errors import BenchError
from bench.core.locking import locked
from bench.results import rows
from bench.results.rows import FORMAT, Row

log = logging.getLogger(__name__)

_ROW_TYPES: dict[str, type[Row]] = {
    "run": rows.RunRow,
    "sent": rows.SentRow,
    "case": rows.CaseRow,
    "retry": rows.RetryRow,
    "shared_file": rows.SharedFileRow,
    "evidence": rows.EvidenceRow,
    "probe": rows.ProbeRow,
    "latency": rows.LatencyRow,
    "agreement": rows.AgreementRow,
    "accepted": rows.AcceptedRow,
}
_MERGE_MARKERS = (b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>")
_SENT_ROW = re.compile(rb'\{"format":1,"kind":"sent",[^{]*\}\n')
_MAX_REPORTS = 5


def encode(row: Row) -> bytes:
    return row.model_dump_json().encode() + b"\n"


class Appender:
    """A file that is open for appending, and locked against other processes until it is closed.

    Threads need no lock, since the system appends each write whole. With one, 64 clients queued
    behind it and added 3 ms to a latency of 10.
    """

    def __init__(self, path: Path, *, wait: bool = True, lock_folder: Path | None = None) -> None:
        self.path = path
        self._open = True
        self._lock = ExitStack()
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
            # Not closed sooner, or a late thread could write to whatever reuses the descriptor.
            weakref.finalize(self, self._file.close)
            if path.is_file():  # a device, such as /dev/stderr, has no folder to lock in
                self._lock.enter_context(locked(path.resolve(), lock_folder, wait=wait))
            if self._ends_mid_line():
                self._file.write(b"\n")

    def write(self, lines: bytes) -> None:
        """Append without a buffer, so that a killed process loses nothing that it had written."""
        with _writing(self.path):
            # A call that was given up for lost may come back after the end.
            while lines and self._open:
                lines = lines[self._file.write(lines) :]

    def close(self) -> None:
        self._open = False
        with _writing(self.path):
            try:
                if self.path.is_file():
                    os.fsync(self._file.fileno())
            finally:
                self._lock.close()

    def _ends_mid_line(self) -> bool:
        if not self.path.is_file() or self._file.seek(0, os.SEEK_END) == 0:
            return False
        self._file.seek(-1, os.SEEK_END)
        return self._file.read(1) != b"\n"


def append_rows(path: Path, new_rows: Iterable[Row]) -> None:
    appender = Appender(path)
    try:
        appender.write(b"".join(map(encode, new_rows)))
    finally:
        appender.close()


def read_rows(path: Path, *, report: bool = True, sent: bool = True) -> Iterator[Row]:
    """Read a file's rows. Damaged lines are reported and skipped, and unknown kinds are skipped.

    Half of a run's rows are `sent` ones, which no report needs: `sent=False` saves parsing them.
    """
    damaged = 0
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if not sent and _SENT_ROW.fullmatch(line):
                    continue
                try:
                    if row := _parse(line, path):
                        yield row
                except _DamagedLineError as damage:
                    damaged += 1
                    if report and damaged <= _MAX_REPORTS:
                        log.warning("%s, line %d: skipped, as it is %s.", path, number, damage)
    except FileNotFoundError:
        return
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}.") from None
    if report and damaged > _MAX_REPORTS:
        log.warning("%s: skipped %d more damaged lines.", path, damaged - _MAX_REPORTS)


class _DamagedLineError(Exception):
    pass


def _parse(line: bytes, path: Path) -> Row | None:
    if not line.strip():
        return None
    if line.startswith(_MERGE_MARKERS):
        raise _DamagedLineError("a git merge marker")
    try:
        fields = from_json(line.removeprefix(BOM_UTF8))  # it shares repeated strings between rows
    except (ValueError, RecursionError):
        raise _DamagedLineError("torn or not JSON") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise _DamagedLineError("not a row of results")
    if fields["format"] > FORMAT:
        raise BenchError(
            f"{path} holds rows of format {fields['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade bench to read it."
        )
    row_type = _ROW_TYPES.get(str(fields.get("kind")))
    if row_type is None:
        return None
    if str(fields.get("error")).startswith("invalid output") and not fields.get("validity"):
        fields["validity"] = "invalid"  # rows of 0.3.0 and before stored only the message
    try:
        row = row_type.model_validate(fields)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise _DamagedLineError(f"a {fields['kind']} row with no valid {key!r}") from None
    row.model_fields_set.clear()  # 2 kB a row, and nothing reads it
    return row


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "part of its path is a file" if isinstance(error, FileExistsError) else None
        raise BenchError(
            f"Cannot write {path}: {cause or error.strerror}. Rows already written are safe. "
            "Make room or grant access there, or choose another path."
        ) from None
