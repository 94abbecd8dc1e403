"""From a `TaskSettings` to its cases."""

from dataclasses import replace

from bench.errors import BenchError
from bench.questions import Case
from bench.settings import TaskSettings
from bench.tasks.catalog import Entry, catalog
from bench.tasks.files.reading import read_task_file
from bench.tasks.public import public_cases
from bench.tasks.selection import sample, with_shuffled_options
from bench.tasks.task import Task


def load_task(source: TaskSettings) -> Task:
    if source.limit is not None and source.limit < 1:
        raise BenchError(f"--limit must be at least 1, not {source.limit}")
    entry = catalog().get(source.task)
    task = _named_task(entry, source) if entry else read_task_file(source)
    cases = task.cases if source.limit is None else sample(task.cases, source.limit, source.seed)
    if source.shuffle_options is not None:
        cases = with_shuffled_options(cases, source.shuffle_options)
    return replace(task, cases=cases)


def _named_task(entry: Entry, source: TaskSettings) -> Task:
    # Not an error, since bench.toml may hold these flags for the team's usual file.
    for_files = {
        "--questions": source.questions,
        "--state-column": source.state_columns,
        "--id-column": source.id_column,
        "--gold": source.gold_columns,
        "--sheet": source.sheet,
    }
    ignored = ", ".join(flag for flag, value in for_files.items() if value)
    notes = (f"{entry.name} is no file, and ignores {ignored}.",) if ignored else ()
    cases = _built_in_cases(entry) if entry.built_in else public_cases(entry)
    return Task(entry.name, cases, entry.order, notes=notes)


def _built_in_cases(entry: Entry) -> list[Case]:
    questions = entry.folder / "questions.yaml"
    files = TaskSettings(
        task=str(entry.folder / "cases.jsonl"),
        questions=questions if questions.exists() else None,
    )
    return read_task_file(files).cases
