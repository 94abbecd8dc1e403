"""Telling what kind of file a task is, and reading it."""

import difflib
import gc
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, TypeVar

from bench.chat.paths import json_in
from bench.core.errors import BenchError
from bench.core.json_fields import dig
from bench.core.validation import ErrorList, quoted, suggestion
from bench.settings.model import TaskSettings
from bench.tasks.catalog import catalog
from bench.tasks.readers.batches import is_batch_line, joined
from bench.tasks.readers.cases import CaseMaker
from bench.tasks.readers.columns import ID_NAMES, STATE_NAMES, find_column
from bench.tasks.readers.documents import PARQUET_MAGIC, json_rows, parquet_rows
from bench.tasks.readers.json_rows import JsonRows, as_cell
from bench.tasks.readers.json_values import Rows, json_values
from bench.tasks.readers.labelling import AT_RANDOM, DRAWN, is_labelling_sheet
from bench.tasks.readers.leaks import refuse_leaks
from bench.tasks.readers.logs import check_paths, is_call
from bench.tasks.readers.opening import HUB, file_label, opened, starts_with, unpacked
from bench.tasks.readers.path_hints import looks_like_call, refuse_unknown_calls
from bench.tasks.readers.questions_file import QuestionsFile, read_questions
from bench.tasks.readers.spans import exported_calls, is_export, is_model_span, model_spans
from bench.tasks.readers.spelling import normalize
from bench.tasks.readers.tables import (
    SAMPLE_ROWS,
    Table,
    TableRows,
    delimited_table,
    find_layout,
    find_table,
)
from bench.tasks.readers.text import Text
from bench.tasks.readers.workbook import WORKBOOK_MAGICS, workbook_table
from bench.tasks.task import Task

Item = TypeVar("Item")

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jevl")
_LOGGED_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.,]*\d(Z|[+-]\d\d:?\d\d)?")
_TABLE_SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class Content:
    body: Table | Rows
    notes: list[str]
    is_sheet: bool = False


def read_task_file(path: str, source: TaskSettings, shared: QuestionsFile | None = None) -> Task:
    """Read a task from a file. `shared`, if given, takes the place of `--questions`."""
    require_file(path)
    if path == str(source.questions) == "-":
        raise BenchError("--task and --questions can't both be read from standard input")
    shared = shared or read_questions(source.questions)
    with opened(path) as file:
        return read_task(file, path, source, shared)


def read_task(file: IO[bytes], path: str, source: TaskSettings, shared: QuestionsFile) -> Task:
    name = file_label(path)
    errors, calls = ErrorList(name), None
    check_paths(source)
    with (
        _collector_paused(),
        read_content(file, path, source, shared.gold_names, errors) as content,
    ):
        rows: JsonRows | TableRows
        if not isinstance(content.body, Table):
            rows = JsonRows(content.body, source, shared, errors)
            shared, calls = rows.shared, rows.calls
        elif shared.is_given:
            refuse_unknown_calls(_as_objects(content.body), source, shared, name)
            layout = find_layout(content.body, source, shared.gold_names, name)
            rows = TableRows(content.body, layout, errors, content.is_sheet)
        else:
            raise BenchError(
                f"{name} is a table, so it needs --questions FILE. To draft that file: "
                f"bench tasks {shlex.quote(path)} --init > questions.yaml"
            )
        maker = CaseMaker(shared, errors)
        cases = maker.cases(rows)
    if not cases:
        raise BenchError(f"{name} has no cases")
    is_label_sheet = isinstance(content.body, Table) and is_labelling_sheet(content.body.columns)
    if rows.is_state_chosen if isinstance(rows, JsonRows) else not is_label_sheet:
        refuse_leaks(cases, name, is_named=bool(source.state_columns))
    return Task(
        "stdin" if path == "-" else Path(name).name,
        cases,
        notes=tuple(dict.fromkeys([*shared.notes, *content.notes, *rows.notes, *maker.notes])),
        shared=shared,
        system_prompts=tuple(calls.system_prompts) if calls else (),
        is_label_sheet=is_label_sheet,
        disputes_only=is_label_sheet and not _is_drawn_at_random(content.body),
        example_turns=tuple(calls.examples) if calls else (),
    )


def _is_drawn_at_random(sheet: Table | Rows) -> bool:
    return isinstance(sheet, Table) and all(
        row.get(DRAWN) == AT_RANDOM for row in _as_objects(sheet)
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would scan the growing heap again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def require_file(task: str) -> None:
    # Unlike Path.exists, this doesn't raise on a name that is too long.
    if task == "-" or task.startswith(HUB) or os.path.exists(task):  # noqa: PTH110
        return
    nearest = difflib.get_close_matches(task.lower(), catalog(), n=1) if "." not in task else []
    hint = f"Did you mean {nearest[0]}?" if nearest else "`bench tasks` lists the tasks."
    shown = task if task.isprintable() and task else quoted(task)
    raise BenchError(f"there is no task or file named {shown}. {hint}")


@contextmanager
def read_content(
    file: IO[bytes],
    path: str,
    source: TaskSettings,
    question_ids: Collection[str],
    errors: ErrorList,
) -> Iterator[Content]:
    name = errors.file_name
    wanted = (*question_ids, *source.state_columns, *source.gold_columns.values())
    known_names = {*ID_NAMES, *STATE_NAMES, *map(normalize, wanted)} - {""}
    with ExitStack() as stack:
        file, inner_name, was_split = stack.enter_context(unpacked(file, path, source.split))
        split = None if was_split else source.split
        suffix = Path(inner_name).suffix.lower()
        content, was_split = _content(
            file, suffix, source.model_copy(update={"split": split}), known_names, errors
        )
        body = content.body
        if split and not was_split:
            body = _of_split(body, split, name)
        if isinstance(body, Table) and not body.sample and not body.rows_above:
            raise BenchError(f"{name} has no cases: there is nothing under its header")
        yield replace(content, body=_whole_calls(body, source, errors, stack, content.notes))


def _content(
    file: IO[bytes], suffix: str, source: TaskSettings, known: set[str], errors: ErrorList
) -> tuple[Content, bool]:
    """Return a file's table or rows, and whether `--split` has been applied."""
    name, header_names = errors.file_name, None if source.no_header else known
    is_sheet, was_split = starts_with(file, *WORKBOOK_MAGICS), False
    body: Table | Rows | None
    if is_sheet:
        body, notes = workbook_table(file, name, source.sheet, header_names)
    elif source.sheet is not None:
        raise BenchError(f"--sheet is for workbooks, and {name} is not one")
    elif starts_with(file, PARQUET_MAGIC):
        body, notes = parquet_rows(file, name), []
    elif suffix in (".yaml", ".yml"):
        raise BenchError(f"{name}: YAML is for --questions. Give cases as JSON Lines, CSV or xlsx.")
    else:
        text = Text(file, name, source.encoding)
        looks_like_json = text.start.startswith(("{", "[")) and suffix not in _TABLE_SUFFIXES
        if suffix not in _TABLE_SUFFIXES and _is_from_a_logger(text, known):
            text.notes.append("Read as a text log. Each line with JSON has the one key 'line'.")
            body = _logger_rows(text)
        elif looks_like_json or suffix in _JSON_SUFFIXES:
            rows, was_split = json_rows(text, known, source, errors)
            body = _as_table_if_lists(rows, header_names, name)
        else:
            body = delimited_table(text, header_names)
        notes = text.notes
    if body is None:
        raise BenchError(f"{name} is empty")
    return Content(body, notes, is_sheet), was_split


def _is_from_a_logger(text: Text, known_names: set[str]) -> bool:
    """Return whether most lines with JSON have it behind a prefix, and under no table's header."""
    start = list(islice(text.lines(), SAMPLE_ROWS))
    lines = [line for line in start if '{"' in line]
    prefixed = [line for line in lines if not re.match(r'[\s\[,]*[{"]', line)]
    has_header = not known_names.isdisjoint(map(normalize, re.split(r"[,;|\t]", start[0][:9999])))
    return not has_header and 2 * sum(json_in(line) != line for line in prefixed) > len(lines)


def _logger_rows(text: Text) -> Rows:
    for number, line in enumerate(text.lines(), 1):
        if '{"' in line:
            time = _LOGGED_TIME.search(line[: line.index('{"')])
            yield f"line {number}", {"line": line} | ({"logged_at": time[0]} if time else {})


def _as_table_if_lists(rows: Rows, known: set[str] | None, name: str) -> Table | Rows | None:
    """Turn rows that are lists into a table, with numbered columns if it has no header."""
    first = list(islice(rows, 1))
    values = first[0][1] if first else None
    rows = chain(first, rows)
    if not isinstance(values, list) or any(isinstance(value, dict | list) for value in values):
        return rows
    names = {normalize(value) for value in values if isinstance(value, str)}
    has_header = known and names & known & {*STATE_NAMES}
    cells = ([*map(as_cell, row if isinstance(row, list) else [row])] for _, row in rows)
    return find_table(enumerate(cells, 1), known if has_header else None, name)


def _of_split(body: Table | Rows, split: str, name: str) -> Table | Rows:

    def kept(rows: Iterable[Item], split_of: Callable[[Item], object]) -> Iterator[Item]:
        found: dict[str, bool] = {}
        for row in rows:
            row_split = str(split_of(row) or "")
            if found.setdefault(row_split, normalize(row_split) == normalize(split)):
                yield row
        if not any(found.values()):
            splits = [known_split for known_split in found if known_split]
            hint = suggestion(split, splits) if splits else "It has no column `split`."
            raise BenchError(f"--split: {name} has no split {quoted(split)}. {hint}")

    if not isinstance(body, Table):
        return kept(body, lambda row: dig(row[1], "split"))
    column = find_column("split", body.columns, name)
    rows = kept(body.rows(), lambda row: column and dig(row[1], body.columns.index(column)))
    return replace(body, sample=list(islice(rows, SAMPLE_ROWS)), rest=rows)


def _as_objects(table: Table) -> list[dict[str, str]]:
    return [dict(zip(table.columns, cells, strict=False)) for _, cells in table.sample]


def _whole_calls(
    body: Table | Rows, source: TaskSettings, errors: ErrorList, stack: ExitStack, notes: list[str]
) -> Table | Rows:
    """Give each call a row, though it stood in a table's cells, a trace or a batch's two files."""
    if isinstance(body, Table):
        columns = body.columns
        if not (source.state_path or source.reply_path or any(map(is_call, _as_objects(body)))):
            return body
        body = (
            (f"row {index}", dict(zip(columns, cells, strict=False)))
            for index, cells in body.rows()
        )
    start = list(islice(body, SAMPLE_ROWS))
    rows = chain(start, body)
    if any(is_export(row) for _, row in start[:1]):
        return model_spans(exported_calls(rows), notes)
    if any(is_model_span(row) and looks_like_call(row, ()) for _, row in start):
        return model_spans(rows, notes)
    if not any(is_batch_line(row) for _, row in start[:1]):
        return rows
    if source.replies:
        name = file_label(str(source.replies))
        text = Text(stack.enter_context(opened(str(source.replies))), name)
        theirs = ErrorList(name)
        rows = chain(rows, [*json_values(text, theirs)])
        theirs.raise_any()
    return joined(rows, errors.file_name, errors)
