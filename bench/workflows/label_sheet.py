"""Write a label sheet, and read a filled-in one as labels for stored runs, or for a task."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.analysis.answers.labels import NO_LABELS, SheetLabels
from bench.analysis.matching import picks
from bench.core.copies import copy_key
from bench.core.errors import BenchError
from bench.core.questions import Closed, QuestionType, as_text
from bench.core.validation import ErrorList, FieldError, listed, suggestion
from bench.results.rows import Run
from bench.results.store import write_output
from bench.settings.model import TaskSettings
from bench.tasks import Task, load_task
from bench.tasks.readers.columns import STATE_NAMES
from bench.tasks.readers.gold import only_item
from bench.tasks.readers.json_rows import as_cell
from bench.tasks.readers.labelling import (
    AT_RANDOM,
    CASE_HASH,
    CASE_ID,
    DRAWN,
    DRAWN_FROM,
    MARK,
    SheetCase,
    Sheets,
    labelling_sheet,
    questions_file,
)
from bench.tasks.readers.opening import opened
from bench.tasks.readers.reading import read_content
from bench.tasks.readers.spelling import (
    is_missing,
    normalize,
    number_in,
    truth_in,
    unescape_formula,
)
from bench.tasks.readers.tables import Table
from bench.tasks.task import by_hash

log = logging.getLogger(__name__)

_QUESTIONS = ".questions.json"
_OUR_COLUMNS = frozenset(map(normalize, (MARK, CASE_HASH, DRAWN, DRAWN_FROM)))


@dataclass(frozen=True)
class _Question:
    type: QuestionType
    options: Mapping[str, str]
    """By the name that the sheet shows."""
    is_complete: bool
    """False if the options are only those that the rows happen to hold."""


def check_sheet_writable(path: Path) -> None:
    """Refuse to overwrite anything but a sheet of ours that nobody has filled in."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(BenchError):
        old = load_task(TaskSettings(task=str(path), questions=path.with_suffix(_QUESTIONS)))
        if old.is_label_sheet and not any(case.gold for case in old.cases):
            return
    raise BenchError(f"{path} holds labels or other data, which would be lost. Name another.")


def write_sheet(path: Path, entries: Sequence[SheetCase], origin: Mapping[str, str]) -> None:
    """Write the sheet, and its questions beside it."""
    check_sheet_writable(path)
    write_output(path, labelling_sheet(entries, origin))
    if questions := questions_file(entries):
        write_output(path.with_suffix(_QUESTIONS), questions)


def labels_for_runs(path: str | Path | None, runs: Sequence[Run]) -> SheetLabels:
    """Join the sheet to stored runs. It needs neither their task nor their questions."""
    if path is None:
        return NO_LABELS
    questions: dict[str, _Question] = {}
    types = {name: kind for run in runs for case in run.cases for name, kind in case.types.items()}
    for name, kind in types.items():
        if kind == "free":  # rows hold only its hash, which no label could be set against
            continue
        header = next((run.header for run in runs if name in run.header.options), runs[0].header)
        options = header.options.get(name) or _options_seen(runs, name)
        shown = {header.option_name(name, option): option for option in options}
        questions[name] = _Question(kind, shown, name in header.options)
    hashes = {case.id: case.case_hash for run in runs for case in run.cases}
    known = {case.case_hash for run in runs for case in run.cases}
    return _read(str(path), questions, hashes, known, {})[0]


def labels_for_task(paths: Sequence[str], task: Task) -> Sheets:
    """Join sheets to a task. A later sheet's label overrules an earlier one's."""
    if not paths:
        return Sheets()
    questions = {
        name: _Question(question.type, dict(zip(names, question.options, strict=True)), True)
        for name, question in task.questions.items()
        if isinstance(question, Closed)
        for names in [getattr(question, "level_names", None) or question.options]
    }
    cases = by_hash(task)
    hashes = {case.id: digest for digest, case in cases.items()}
    found: dict[str, dict[str, str]] = {}
    by_state = {copy_key(as_text(case.request.state)): digest for digest, case in cases.items()}
    fair, chosen = set[tuple[str, str]](), set[tuple[str, str]]()
    for path in paths:
        labels, not_random = _read(path, questions, hashes, cases.keys(), by_state)
        for (digest, name), option in labels.options.items():
            found.setdefault(cases[digest].id, {})[name] = option
            (chosen if digest in not_random else fair).add((cases[digest].id, name))
    return Sheets(found, chosen - fair)


def _options_seen(runs: Iterable[Run], question: str) -> list[str]:
    seen = {
        option
        for run in runs
        for pick in picks(run.cases)
        if pick.question == question
        for option in (pick.option, pick.gold)
    }
    return sorted(filter(None, seen))


def _read(
    path: str,
    questions: Mapping[str, _Question],
    hashes: Mapping[str, str],
    known: Collection[str],
    by_state: Mapping[str, str],
) -> tuple[SheetLabels, set[str]]:
    """Return the labels, and the hashes of the cases that were not drawn at random.

    `hashes` are by case id, for a sheet that has lost its column of hashes. `by_state` has them by
    `copy_key`, for a sheet whose questions have been reworded since.
    """
    if not Path(path).is_file():
        raise BenchError(f"--labels takes a label sheet, and {path} is not a file.")
    options: dict[tuple[str, str], str] = {}
    strangers, drawn_from, not_random, errors = [], set[str](), set[str](), ErrorList(path)
    for number, cells in _rows(path, questions):
        digest = cells.get(normalize(CASE_HASH), "").removeprefix("h") or hashes.get(
            cells.get(CASE_ID, ""), ""
        )
        if digest not in known:
            texts = (cells[name] for name in STATE_NAMES if name in cells and name not in questions)
            digest = by_state.get(copy_key(next(texts, "")), digest)
        # A table of the user's own is taken to be a fair sample, as gold is.
        is_ours = not _OUR_COLUMNS.isdisjoint(cells)
        if is_ours and normalize(cells.get(normalize(DRAWN), "")) != AT_RANDOM:
            not_random.add(digest)
        drawn_from.update(cells.get(normalize(DRAWN_FROM), "").split())
        for name, question in questions.items():
            if not (cell := cells.get(normalize(name))):
                continue
            if digest not in known:
                strangers.append(number)
                break
            try:
                option = _option(cell, question)
                if options.setdefault((digest, name), option) != option:
                    raise BenchError("an earlier row gives this case another label.")
            except BenchError as error:
                errors.add(f"row {number}, {name}", FieldError((), str(error)))
    errors.raise_any()
    if not options:
        cause = "None of its labelled cases was run here" if strangers else "Nothing is filled in"
        raise BenchError(f"{path} holds no label to use. {cause}, under {listed(questions)}.")
    if strangers:
        log.warning(
            "%s: %d labelled rows match no case here, and are not used. The first is row %d.",
            path,
            len(strangers),
            strangers[0],
        )
    return SheetLabels(options, frozenset(drawn_from)), not_random


def _rows(path: str, questions: Collection[str]) -> list[tuple[int, dict[str, str]]]:
    wanted = [*questions, CASE_ID, CASE_HASH]
    with (
        opened(path) as file,
        read_content(file, path, TaskSettings(task=path), wanted, ErrorList(path)) as content,
    ):
        body = content.body
        if isinstance(body, Table):
            rows = [(n, dict(zip(body.columns, cells, strict=False))) for n, cells in body.rows()]
        else:  # the sheet has been through pandas, say, and was saved as JSON or Parquet
            objects = enumerate((row for _, row in body if isinstance(row, dict)), 1)
            rows = [(n, {key: _as_text(row[key]) for key in row}) for n, row in objects]
    rows = [(number, {normalize(key): row[key] for key in row}) for number, row in rows]
    if rows and not any({CASE_ID, normalize(CASE_HASH)} & row.keys() for _, row in rows):
        raise BenchError(f"{path} has no column {CASE_ID!r}, which a label sheet needs.")
    return rows


def _as_text(value: object) -> str:
    return "" if is_missing(value) else unescape_formula(as_cell(only_item(value)))


def _option(cell: str, question: _Question) -> str:
    if question.type == "regex":
        return cell
    if cell not in question.options:
        cell = str(only_item(cell))
    if question.type == "noul":
        if (truth := truth_in(cell)) is None:
            raise BenchError(f"{cell!r} is neither yes nor no.")
        return str(truth).lower()
    if cell in question.options:
        return question.options[cell]
    alike = [
        option
        for name, option in question.options.items()
        if normalize(name) == normalize(cell) or number_in(name) == number_in(cell) is not None
    ]
    if len(alike) == 1:
        return alike[0]
    nearest = suggestion(cell, question.options, "")
    if question.is_complete or nearest:
        fix = nearest or f"Choose from: {listed(question.options)}."
        raise BenchError(f"{cell!r} is not an option. {fix}")
    return cell
