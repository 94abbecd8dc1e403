"""A results file and the runs' files beside it."""

import os
import re
import secrets
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from bench.core.errors import BenchError
from bench.core.validation import suggestion
from bench.results.jsonl import append_rows, read_rows
from bench.results.rows import (
    AcceptedRow,
    AgreementRow,
    CaseRow,
    EvidenceRow,
    Identity,
    LatencyRow,
    ProbeRow,
    RetryRow,
    Row,
    Run,
    RunRow,
    SharedFileRow,
)
from bench.results.select import runs_named

_ROW = re.compile(rb'^\W*\{(?=.*"format"\s*:\s*\d)(?=.*"kind"\s*:)')
_Named = TypeVar("_Named", bound=Identity)


def new_group_id() -> str:
    """Make a random id. It starts with a letter, so that no spreadsheet takes it for a number."""
    return secrets.choice("abcdf") + secrets.token_hex(4)


class Results:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.runs_folder = self.path.parent / "runs"
        self._reported: set[Path] = set()

    def header(self, run_id: str) -> RunRow | None:
        return _header_in(self.run_path(run_id))

    def check_writable(self) -> None:
        self.append([])
        try:
            self.runs_folder.mkdir(exist_ok=True)
        except OSError as error:
            raise BenchError(f"Cannot make {self.runs_folder}: {error.strerror}.") from None
        if not os.access(self.runs_folder, os.W_OK | os.X_OK):
            raise BenchError(f"Cannot write in {self.runs_folder}. Choose another --results.")

    def append(self, rows: Iterable[Row]) -> None:
        append_rows(self.path, rows)

    def write_output(self, path: Path, content: bytes, *, append: bool = False) -> None:
        """Write a file that a user asked for, unless a stored run was measured on it."""
        if path.is_file() and path.resolve() in self._inputs():
            raise BenchError(f"A run read {path}, so it is never overwritten. Name another file.")
        write_output(path, content, append=append)

    def summaries(self) -> list[LatencyRow]:
        """Return each run's summary, oldest first."""
        latest = {row.run: row for row in self._read(self.path) if isinstance(row, LatencyRow)}
        return sorted(latest.values(), key=lambda row: row.time)

    def agreements(self) -> list[AgreementRow]:
        """Return the agreement row of each pair of runs."""
        rows = (row for row in self._read(self.path) if isinstance(row, AgreementRow))
        return list({(row.run, row.against_run): row for row in rows}.values())

    def accepted(self) -> set[str]:
        """Return the ids of the runs that start a baseline afresh."""
        return {row.run for row in self._read(self.path) if isinstance(row, AcceptedRow)}

    def unfinished(self) -> list[RunRow]:
        """Return the headers of the runs with no summary, which were killed or are still going."""
        summarised = {row.run for row in self.summaries()}
        return [header for header in self._headers() if header.run not in summarised]

    def no_runs(self) -> BenchError:
        return BenchError(
            f"There are no runs in {self.path}. Measure some, or name another file with --results."
        )

    def no_such_run(self, name: str, known: Sequence[Identity]) -> str:
        """Suggest what to do about a name that stands for none of the `known` runs."""
        words = {word for row in known for word in (row.run, row.group, row.label)}
        listing = f"To list them: {shlex.join(['bench', 'history', '--results', str(self.path)])}"
        return suggestion(name, words, listing if known else "--results names another file.")

    def run_path(self, run_id: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,127}", run_id, re.ASCII):
            raise BenchError(f"{run_id!r} is not a run's id.")
        return self.runs_folder / f"{run_id}.jsonl"

    def load(self, run_id: str) -> Run:
        path = self.run_path(run_id)
        header: RunRow | None = None
        cases: dict[tuple[int, str], CaseRow] = {}
        evidence: dict[tuple[str, str], EvidenceRow] = {}
        retries: dict[tuple[int, str], RetryRow] = {}
        probes_ms, shared_file = [], None
        for row in self._read(path):
            if isinstance(row, ProbeRow):
                probes_ms.append(row.ms)
            elif isinstance(row, CaseRow):
                cases.setdefault((row.repeat, row.id), row)
            elif isinstance(row, EvidenceRow):
                evidence[row.id, row.question] = row
            elif isinstance(row, RetryRow):
                retries.setdefault((row.repeat, row.id), row)
            elif isinstance(row, SharedFileRow):
                shared_file = row.path
            elif isinstance(row, RunRow):
                header = header or row
        if header is None:
            raise BenchError(
                f"The cases of run {run_id} are not in {path}. "
                "Keep the runs/ folder beside its results file."
            )
        return Run(
            header, list(cases.values()), list(evidence.values()), probes_ms, retries, shared_file
        )

    def select(self, names: Sequence[str] = ()) -> list[Run]:
        """Load the runs that `names` stand for, as in `runs_named`, or else the newest group."""
        known: list[Identity] = [*self.summaries(), *self.unfinished()]
        known.sort(key=lambda row: row.time)
        if not names and not known:
            raise self.no_runs()
        found = [row for name in names or [known[-1].group] for row in self._find(name, known)]
        return [self.load(run_id) for run_id in dict.fromkeys(row.run for row in found)]

    def group_headers(self, name: str) -> list[RunRow]:
        """Return the headers of the group that `name` or `last` belongs to, finished or not."""
        headers = self._headers()
        if name == "last" and headers:
            group = headers[-1].group
        else:
            group = self._find(name, headers)[0].group
        return [header for header in headers if header.group == group]

    def _find(self, name: str, known: Sequence[_Named]) -> list[_Named]:
        if found := runs_named(name, known):
            return found
        fix = self.no_such_run(name, known)
        raise BenchError(f"There is no run, group or label {name!r} in {self.path}. {fix}")

    def _headers(self) -> list[RunRow]:
        """Return this file's headers, oldest first. Files in one folder share its `runs/`."""
        headers = filter(None, map(_header_in, self.runs_folder.glob("*.jsonl")))
        ours = (row for row in headers if row.results_file in (None, self.path.name))
        return sorted(ours, key=lambda row: (row.time, len(row.run), row.run))

    def _inputs(self) -> set[Path]:
        sources = (header.task_source for header in self._headers())
        named = (source.get(key) for source in sources for key in ("task", "questions", "replies"))
        listed = (names if isinstance(names, list) else [names] for names in named if names)
        return {Path(name).resolve() for names in listed for name in names}

    def _read(self, path: Path) -> Iterable[Row]:
        report = path not in self._reported
        self._reported.add(path)
        return read_rows(path, report=report, sent=False)


def _header_in(path: Path) -> RunRow | None:
    first = next(read_rows(path, report=False), None)
    return first if isinstance(first, RunRow) else None


def write_output(path: Path, content: bytes, *, append: bool = False) -> None:
    try:
        if _holds_rows(path):
            raise BenchError(
                f"{path} holds results, which are never overwritten. Name another file."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            file.write(content)
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _holds_rows(path: Path) -> bool:
    """Return whether any line is a row of results, whatever an editor has put before it."""
    if not path.is_file():
        return False
    with path.open("rb") as lines:
        return any(_ROW.search(line.replace(b"\0", b"")) for line in lines)
