"""`bench ask --task` from end to end: one arm's answers to a task, as CSV or JSON Lines."""

import csv
import json
import logging
import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from bench.core.answers import Answer, pick_probability, picked
from bench.core.confidence import is_novel
from bench.core.errors import BenchError, CaseError
from bench.core.progress import Tally, show_progress
from bench.core.questions import Case, Question, Score, as_text
from bench.core.redaction import without_secrets
from bench.serve.inference import live_reply, open_to_answer
from bench.settings.model import Settings
from bench.tasks import Task
from bench.tasks.readers.spelling import escape_formula
from bench.workflows.preparing import task_to_answer

log = logging.getLogger(__name__)

_OUR_FIRST_LINE = re.compile(rb'.*"novel","error"\s*|\{"id": .*"novel": \w+, "error": .*\s*')

_Row = dict[str, Any]


def write_answers(settings: Settings, output: Path) -> Tally:
    """Answer a task, and write each row at once, so that an interrupted command keeps its work."""
    if output.suffix.lower() not in (".csv", ".jsonl"):
        raise BenchError(f"--output ends in .csv or .jsonl, and {output} does not.")
    try:
        _check_writable(output, settings)
        task, arm = task_to_answer(settings)
        for note in task.notes:
            log.info("%s", note)
        output.parent.mkdir(parents=True, exist_ok=True)
        with (
            closing(open_to_answer(arm)[0]) as backend,
            output.open("w", 1, "utf-8", "backslashreplace", newline="") as file,
            show_progress(0, len(task.cases), bar=True) as tally,
        ):
            novel = 0
            write = _csv_writer(file, task) if output.suffix.lower() == ".csv" else _writer(file)
            for case in task.cases:
                answers, error = {}, None
                try:
                    part = arm.part_of(case)
                    answers = live_reply(backend, part.request).answers if part else {}
                except CaseError as failure:
                    error = without_secrets(str(failure))
                write(_row(case, answers, error))
                tally.count(arm.label, error)
                novel += is_novel(answers)
    except OSError as failure:
        raise BenchError(f"Cannot write {output}: {failure.strerror}.") from None
    if novel:
        log.warning("%d cases are novel, so don't trust their answers. See that column.", novel)
    return tally


def _check_writable(output: Path, settings: Settings) -> None:
    """Refuse to overwrite anything but an earlier file of answers, or that if it is the task."""
    if output.is_file():
        with output.open("rb") as file:
            first = file.readline()
        is_task = output.resolve() in [Path(name).resolve() for name in settings.tasks]
        if is_task or (first and not _OUR_FIRST_LINE.fullmatch(first)):
            raise BenchError(f"{output} holds other data, which would be lost. Name another.")


def _row(case: Case, answers: dict[str, Answer], error: str | None) -> _Row:
    asked = case.request.questions
    return {
        "id": case.id,
        "state": case.request.state,
        "answers": {name: _value(asked[name], answer) for name, answer in answers.items()},
        "confidence": {name: pick_probability(answer) for name, answer in answers.items()},
        "novel": is_novel(answers),
        "error": error,
    }


def _value(question: Question, answer: Answer) -> str | int | bool:
    """Spell an answer as gold is spelt."""
    option = picked(answer)
    if isinstance(question, Score):
        return question.level_names[int(option)] if question.level_names else int(option)
    return option == "true" if question.type == "noul" else option


def _writer(file: IO[str]) -> Callable[[_Row], object]:
    return lambda row: file.write(json.dumps(row, ensure_ascii=False) + "\n")


def _csv_writer(file: IO[str], task: Task) -> Callable[[_Row], object]:
    table = csv.writer(file, quoting=csv.QUOTE_ALL)

    def write(cells: list[Any]) -> None:
        table.writerow(escape_formula(as_text(cell)) for cell in cells)

    def write_row(row: _Row) -> None:
        cells = [row["id"], row["state"]]
        for name in task.questions:
            share = row["confidence"].get(name)
            cells += [row["answers"].get(name), share and round(share, 4)]
        write([*cells, row["novel"], row["error"]])

    file.write("\ufeff")  # or Excel reads UTF-8 as the local code page
    columns = [column for name in task.questions for column in (name, f"{name}: confidence")]
    write(["id", "state", *columns, "novel", "error"])
    return write_row
