"""A results file and the runs' files beside it."""

import os
import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from bench.errors import BenchError, did_you_mean
from bench.results.jsonl import append_rows, read_rows
from bench.results.rows import (
    AgreementRow,
    CaseRow,
    EvidenceRow,
    Identity,
    LatencyRow,
    Row,
    Run,
    RunRow,
)

WHERE_RUNS_ARE = "`bench history` lists them, and --results FILE names another file."

_Named = TypeVar("_Named", bound=Identity)


def new_group_id() -> str:
    """It starts with a letter that no spreadsheet takes for part of a number."""
    return secrets.choice("abcdf") + secrets.token_hex(4)


class Results:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.runs_folder = self.path.parent / "runs"
        self._reported: set[Path] = set()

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

    def summaries(self) -> list[LatencyRow]:
        """One for each run, oldest first."""
        latest = {row.run: row for row in self._read(self.path) if isinstance(row, LatencyRow)}
        return sorted(latest.values(), key=lambda row: row.time)

    def agreements(self) -> list[AgreementRow]:
        """One for each pair of runs."""
        rows = (row for row in self._read(self.path) if isinstance(row, AgreementRow))
        return list({(row.run, row.against_run): row for row in rows}.values())

    def run_path(self, run_id: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,127}", run_id, re.ASCII):
            raise BenchError(f"{run_id!r} is not a run's id.")
        return self.runs_folder / f"{run_id}.jsonl"

    def load(self, run_id: str) -> Run:
        path = self.run_path(run_id)
        header: RunRow | None = None
        cases: dict[tuple[int, str], CaseRow] = {}
        evidence: dict[tuple[str, str], EvidenceRow] = {}
        for row in self._read(path):
            if isinstance(row, CaseRow):
                cases.setdefault((row.repeat, row.id), row)
            elif isinstance(row, EvidenceRow):
                evidence[row.id, row.question] = row
            elif isinstance(row, RunRow):
                header = header or row
        if header is None:
            raise BenchError(
                f"The cases of run {run_id} are not in {path}. "
                "Keep the runs/ folder beside its results file."
            )
        return Run(header, list(cases.values()), list(evidence.values()))

    def select(self, names: Sequence[str] = ()) -> list[Run]:
        """By id, group id, label (its newest run) or id prefix. No name means the newest group."""
        summaries = self.summaries()
        if not names and not summaries:
            raise BenchError(f"There are no runs in {self.path}. `bench run` makes some.")
        found: list[Identity] = []
        for name in names or [summaries[-1].group]:
            found += _named(name, summaries) or self._find_header(name, summaries)
        return [self.load(run_id) for run_id in dict.fromkeys(row.run for row in found)]

    def group_headers(self, name: str) -> list[RunRow]:
        """The group that `name` (or `last`) belongs to, even one killed before its summary."""
        headers = self._headers()
        if name == "last" and headers:
            group = headers[-1].group
        else:
            group = self._find_header(name, headers)[0].group
        return [header for header in headers if header.group == group]

    def _find_header(self, name: str, known: Sequence[Identity]) -> list[RunRow]:
        if found := _named(name, self._headers()):
            return found
        words = {word for row in known for word in (row.run, row.group, row.label)}
        fix = did_you_mean(name, words, WHERE_RUNS_ARE)
        raise BenchError(f"There is no run, group or label {name!r} in {self.path}. {fix}")

    def _headers(self) -> list[RunRow]:
        """Oldest first. Results files in one folder share `runs/`, so each header names its own."""
        firsts = (next(read_rows(p, report=False), None) for p in self.runs_folder.glob("*.jsonl"))
        own = (
            row
            for row in firsts
            if isinstance(row, RunRow) and row.results_file in (None, self.path.name)
        )
        return sorted(own, key=lambda row: (row.time, len(row.run), row.run))

    def _read(self, path: Path) -> Iterable[Row]:
        report = path not in self._reported
        self._reported.add(path)
        return read_rows(path, report=report, sent=False)


def _named(name: str, rows: Sequence[_Named]) -> list[_Named]:
    if exact := [row for row in rows if name in (row.run, row.group)]:
        return exact
    if labelled := [row for row in rows if row.label == name]:
        return labelled[-1:]
    started = [row for row in rows if name and row.run.startswith(name)]
    if len({row.group for row in started}) > 1:
        examples = ", ".join(row.run for row in started[-4:])
        raise BenchError(f"{name!r} fits several runs, such as {examples}. Give more of the id.")
    return started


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
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10) == b'{"format":'
