"""A first questions file, guessed from a table's columns."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice

import yaml

from bench.core.errors import BenchError
from bench.core.limits import MAX_COLUMNS
from bench.core.questions import MAX_LEVELS, MAX_OPTIONS
from bench.core.validation import ErrorList, listed
from bench.settings.model import TaskSettings
from bench.tasks.readers.columns import is_prose
from bench.tasks.readers.json_rows import as_cell
from bench.tasks.readers.json_values import Rows
from bench.tasks.readers.logs import is_call
from bench.tasks.readers.opening import file_label, opened
from bench.tasks.readers.reading import read_content, require_file
from bench.tasks.readers.spelling import is_missing, normalize, number_in, truth_in
from bench.tasks.readers.tables import SAMPLE_ROWS, Table, TableRows, find_layout

_FEW_VALUES = 10
_CLASS_NAME = re.compile(
    r"^(labels?|y|target|gold|\d+)$|\b(class|category|intent|topic|type|queue|id|idx)\b"
)
_CLASS_NUMBERS = "# The numbers look like classes, not a scale. Name each, in both lists.\n"
_HEADING = """\
# Drafted from the columns. Reword each question's instructions, since the model reads them,
# and delete the questions that you don't want. Replace an option's null to describe it."""


def draft_questions(source: TaskSettings) -> tuple[str, list[str]]:
    """Return a draft questions file as YAML, and notes on how the table was read."""
    (path,) = source.tasks
    require_file(path)
    name = file_label(path)
    errors = ErrorList(name)
    with (
        opened(path) as file,
        read_content(file, path, source, source.gold_columns, errors) as content,
    ):
        table = content.body if isinstance(content.body, Table) else _as_table(content.body, errors)
        layout = find_layout(table, source, source.gold_columns, name)
        columns = layout.gold | {
            column: column for column in layout.unused if column not in layout.gold
        }
        records = TableRows(table, layout, errors, content.is_sheet).records()
        values = _count_values((cells for _, cells in records), set(columns.values()))
    errors.raise_any()
    drafts = {key: _question(column, values[column]) for key, column in columns.items()}
    blocks = [_as_yaml(key, question) for key, question in drafts.items() if question]
    if not blocks:
        raise BenchError(
            f"{name}: no column looks like labels, so there is nothing to draft from. "
            "Write the questions file yourself, with a line such as: "
            'refund: {type: noul, instructions: "Is money owed back?"}'
        )
    notes = [*content.notes, f"State: {listed(layout.state)}."]
    if passed_over := [columns[key] for key, question in drafts.items() if not question]:
        notes.append(f"These columns don't look like labels: {listed(passed_over)}.")
    return "\n\n".join([_HEADING, *blocks]) + "\n", notes


def _as_table(values: Rows, errors: ErrorList) -> Table:
    objects = (value for _, value in values if isinstance(value, dict))
    rows = (row | row["gold"] if isinstance(row.get("gold"), dict) else row for row in objects)
    start = list(islice(rows, SAMPLE_ROWS))
    errors.raise_any()
    if any(map(is_call, start)):
        raise BenchError(f"{errors.file_name} is a log of chat calls. Give --questions its schema.")
    columns = [*dict.fromkeys(key for row in start for key in row if key != "gold")][:MAX_COLUMNS]
    cells = ([as_cell(row.get(key)) for key in columns] for row in chain(start, rows))
    numbered = enumerate(filter(any, cells), 1)
    return Table(0, columns, len(columns), 0, list(islice(numbered, SAMPLE_ROWS)), numbered)


def _count_values(records: Iterable[dict[str, str]], columns: set[str]) -> dict[str, Counter[str]]:
    counts = {column: Counter[str]() for column in columns}
    for cells in records:
        for column, seen in counts.items():
            cell = cells.get(column)
            if cell and not is_missing(cell) and len(seen) <= 10 * MAX_OPTIONS:
                seen[cell] += 1
    return counts


def _question(column: str, seen: Counter[str]) -> dict[str, object]:
    """Return a question for the column, or {} if it doesn't look like labels."""
    if not seen:
        return {}
    topic = normalize(column)
    instructions = f"What is the {topic}?"
    codes = {number_in(value) for value in seen}
    are_whole = all(code is not None and code.is_integer() for code in codes)
    are_classes = are_whole and _CLASS_NAME.search(topic) and not codes <= {0, 1}
    if are_classes and len(codes) <= MAX_OPTIONS:
        names = {number: f"class {number}" for number in sorted(int(code or 0) for code in codes)}
        choice = {"type": "choice", "instructions": instructions, "criteria": [*names.values()]}
        return {**choice, "gold_map": names}
    if all(truth_in(value) is not None for value in seen):
        return {"type": "noul", "instructions": f"Does {topic} apply?"}
    if levels := _levels(seen):
        score = {"type": "score", "instructions": instructions, "criteria": list(levels)}
        return {**score, "gold_from": levels[0]}
    if all(number_in(value) is not None for value in seen) and any("." in name for name in seen):
        return {}  # amounts
    # Of the spellings of one label, the commonest is used.
    options = {normalize(value): value for value, _ in reversed(seen.most_common())}
    repeats = len(options) <= max(_FEW_VALUES, seen.total() // 2)
    if not repeats or len(options) > MAX_OPTIONS or is_prose([*islice(seen.elements(), 1000)], 5):
        return {}
    criteria = dict.fromkeys(options[key] for key in sorted(options))
    return {"type": "choice", "instructions": instructions, "criteria": criteria}


def _levels(values: Iterable[str]) -> range:
    numbers = []
    for value in values:
        number = number_in(value)
        if number is None or not number.is_integer() or re.match(r"0\d", value):
            return range(0)
        numbers.append(int(number))
    is_scale = abs(min(numbers)) <= MAX_LEVELS and 0 < max(numbers) - min(numbers) < MAX_LEVELS
    return range(min(numbers), max(numbers) + 1) if is_scale else range(0)


def _as_yaml(question_id: str, question: dict[str, object]) -> str:
    text = yaml.safe_dump({question_id: question}, allow_unicode=True, sort_keys=False, width=1000)
    return (_CLASS_NUMBERS if "gold_map" in question else "") + text.rstrip("\n")
