"""Telling what kind of file a task is, and reading it."""

import difflib
import gc
import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.errors import BenchError
from bench.settings import TaskSettings
from bench.tasks.catalog import catalog
from bench.tasks.faults import FaultList, quoted
from bench.tasks.files.cases import CaseMaker
from bench.tasks.files.columns import ID_NAMES, STATE_NAMES
from bench.tasks.files.json_rows import JsonRows
from bench.tasks.files.questions_file import QuestionsFile, read_questions
from bench.tasks.files.spelling import folded
from bench.tasks.files.tables import Table, TableRows, delimited_table, find_layout
from bench.tasks.files.text import Text, file_label, opened
from bench.tasks.files.workbook import ZIP_MAGIC, workbook_table
from bench.tasks.task import Task

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jevl")
_TABLE_SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class Content:
    body: Table | Text
    """JSON is left as text."""
    notes: list[str]
    is_sheet: bool = False


def read_task_file(source: TaskSettings, shared: QuestionsFile | None = None) -> Task:
    """`shared` stands in for the file of `--questions`."""
    require_file(source.task)
    if source.task == str(source.questions) == "-":
        raise BenchError("--task and --questions can't both be read from standard input")
    shared = shared or read_questions(source.questions)
    with opened(source.task) as file:
        return read_task(file, source, shared)


def read_task(file: IO[bytes], source: TaskSettings, shared: QuestionsFile) -> Task:
    name = file_label(source.task)
    question_ids, faults = list(shared.questions), FaultList(name)
    with _collector_paused():
        content = read_content(file, source, question_ids)
        rows: JsonRows | TableRows
        if isinstance(content.body, Text):
            rows = JsonRows(content.body, source, question_ids, faults)
        elif question_ids:
            layout = find_layout(content.body, source, question_ids, name)
            rows = TableRows(content.body, layout, faults, content.is_sheet)
        else:
            raise BenchError(
                f"{name} is a table, so it needs --questions FILE. To draft that file: "
                f"bench tasks {shlex.quote(source.task)} --init > questions.yaml"
            )
        maker = CaseMaker(shared, faults)
        cases = maker.cases(rows)
    if not cases:
        raise BenchError(f"{name} has no cases")
    notes = dict.fromkeys([*content.notes, *rows.notes, *maker.notes])
    return Task("stdin" if source.task == "-" else Path(name).name, cases, notes=tuple(notes))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would scan the growing heap again and again, and there are no cycles to find."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def require_file(task: str) -> None:
    # Unlike Path.exists, this doesn't raise on a name that is too long.
    if task == "-" or os.path.exists(task):  # noqa: PTH110
        return
    nearest = difflib.get_close_matches(task.lower(), catalog(), n=1) if "." not in task else []
    hint = f"Did you mean {nearest[0]}?" if nearest else "`bench tasks` lists the tasks."
    shown = task if task.isprintable() and task else quoted(task)
    raise BenchError(f"there is no task or file named {shown}. {hint}")


def read_content(file: IO[bytes], source: TaskSettings, question_ids: Collection[str]) -> Content:
    name, suffix = file_label(source.task), Path(source.task).suffix.lower()
    wanted = (*question_ids, *source.state_columns, *source.gold_columns.values())
    known_names = {*ID_NAMES, *STATE_NAMES, *map(folded, wanted)} - {""}
    is_sheet = file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    if is_sheet:
        table, notes = workbook_table(file, name, source.sheet, known_names)
    elif source.sheet is not None:
        raise BenchError(f"--sheet is for xlsx files, and {name} is not one")
    elif suffix in (".yaml", ".yml"):
        raise BenchError(f"{name}: YAML is for --questions. Give cases as JSON Lines, CSV or xlsx.")
    else:
        text = Text(file, name, source.encoding)
        looks_like_json = text.start.startswith(("{", "[")) and suffix not in _TABLE_SUFFIXES
        if looks_like_json or suffix in _JSON_SUFFIXES:
            return Content(text, text.notes)
        table, notes = delimited_table(text, known_names), text.notes
    if table is None:
        raise BenchError(f"{name} is empty")
    if not table.sample and not table.rows_above:
        raise BenchError(f"{name} has no cases: there is nothing under its header")
    return Content(table, notes, is_sheet)
