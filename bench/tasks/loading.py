"""Loading a task from its settings. A seed gives the same sample in every release."""

import hashlib
import heapq
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from bench.core.errors import BenchError
from bench.core.questions import Case, Choice, Question
from bench.core.requests import as_json
from bench.settings.model import TaskSettings, flag_of
from bench.tasks.catalog import Entry, catalog
from bench.tasks.combining import combined
from bench.tasks.public import public_cases
from bench.tasks.readers.questions_file import QuestionsFile, given_questions, read_questions
from bench.tasks.readers.reading import read_task, read_task_file
from bench.tasks.task import Task

_FILE_NAME = re.compile(r"\S+\.(jsonl?|[ct]sv|xlsx?|ods|parquet|gz|zip)")


def load_task(source: TaskSettings, *, cases: object = None, questions: object = None) -> Task:
    """Load a task. A program may give `cases` and `questions` in place of their files."""
    shared = None if questions is None else given_questions(questions)
    return chosen(whole_task(source, cases, shared), source)


def whole_task(
    source: TaskSettings, cases: object = None, shared: QuestionsFile | None = None
) -> Task:
    if source.limit is not None and source.limit < 1:
        raise BenchError(f"--limit must be at least 1, not {source.limit}")
    if cases is not None:
        return _given_task(cases, source, shared or read_questions(source.questions))
    names = source.tasks
    if len(names) > 1:
        if "-" in names or len(set(map(os.path.realpath, names))) < len(names):
            raise BenchError("Give each --task only once, and don't combine `-` with other tasks.")
        shared = shared or read_questions(source.questions)
    tasks = [
        _named_task(catalog()[name], source)
        if name in catalog()
        else read_task_file(name, source, shared)
        for name in names
    ]
    return combined(tasks) if len(tasks) > 1 else tasks[0]


def names_sources(task: object) -> bool:
    """Return whether a program's list holds the names of tasks or files, and not states."""
    if not isinstance(task, list | tuple) or not task:
        return False
    if not all(isinstance(name, str | os.PathLike) for name in task):
        return False
    return all(name in catalog() for name in task) or any(
        isinstance(name, os.PathLike) or _FILE_NAME.fullmatch(name) or os.path.isfile(name)  # noqa: PTH113
        for name in task
    )


def chosen(task: Task, source: TaskSettings) -> Task:
    """Return the task's sample under `--limit`, with its options shuffled if that was asked."""
    cases = task.cases if source.limit is None else sample(task.cases, source.limit, source.seed)
    if source.shuffle_options is not None:
        cases = with_shuffled_options(cases, source.shuffle_options)
    return replace(task, cases=cases)


def _given_task(cases: Any, source: TaskSettings, shared: QuestionsFile) -> Task:
    """Read a program's cases as a JSON Lines file, so that the same rules apply."""
    if hasattr(cases, "to_json"):  # a DataFrame
        lines = cases.to_json(orient="records", lines=True, date_format="iso")
    elif isinstance(cases, Iterable) and not isinstance(cases, Mapping | bytes):
        lines = "\n".join(json.dumps(as_json(case, "task")) for case in cases)
    else:
        raise BenchError("task must be a name, a path, a list of cases or a DataFrame.")
    return replace(
        read_task(io.BytesIO(lines.encode()), "cases.jsonl", source, shared), name="cases"
    )


def _named_task(entry: Entry, source: TaskSettings) -> Task:
    # Not an error, since bench.toml may hold these flags for the team's usual file.
    for_any = {"task", "limit", "seed", "shuffle_options"}
    if entry.is_translated:
        for_any.add("split")
    ignored = ", ".join(
        str(flag_of(name).name)
        for name in TaskSettings.model_fields
        if name not in for_any and getattr(source, name)
    )
    notes = (f"{entry.name} is not a file, so it ignores {ignored}.",) if ignored else ()
    cases = _built_in_cases(entry) if entry.built_in else public_cases(entry)
    if source.split and entry.is_translated:
        languages = dict.fromkeys(case.id.partition("-")[0] for case in cases)
        if source.split not in languages:
            raise BenchError(f"--split of {entry.name} must be one of: {', '.join(languages)}.")
        cases = [case for case in cases if case.id.startswith(source.split)]
    return Task(entry.name, cases, entry.order, notes=notes)


def _built_in_cases(entry: Entry) -> list[Case]:
    questions = entry.folder / "questions.yaml"
    source = TaskSettings(questions=questions if questions.exists() else None)
    return read_task_file(str(entry.file), source).cases


Item = TypeVar("Item")


def sample(cases: list[Case], limit: int, seed: int) -> list[Case]:
    """Return a sample, in the task's order. A draw depends only on the id, so samples nest."""
    drawn = set(
        heapq.nsmallest(limit, (case.id for case in cases), key=lambda id: _sort_key(seed, id))
    )
    return [case for case in cases if case.id in drawn]


def shuffled(items: Iterable[Item], *seed: object) -> list[Item]:
    drawn = sorted(enumerate(items), key=lambda numbered: _sort_key(*seed, numbered[0]))
    return [item for _, item in drawn]


def with_shuffled_options(cases: list[Case], seed: int) -> list[Case]:
    """Shuffle each choice's options, in the same way for all cases so that caches still hit."""
    by_object: dict[tuple[str, int], Question] = {}

    def reordered(name: str, question: Question) -> Question:
        if isinstance(question, Choice) and (name, id(question)) not in by_object:
            names = shuffled(question.options, seed, name)
            if tuple(names) == question.options:
                names.reverse()  # The same order would measure nothing.
            criteria = {option: question.criteria[option] for option in names}
            by_object[name, id(question)] = question.model_copy(update={"criteria": criteria})
        return by_object.get((name, id(question)), question)

    def changed(case: Case) -> Case:
        questions = {
            name: reordered(name, question) for name, question in case.request.questions.items()
        }
        return case.asking(questions)

    return [changed(case) for case in cases]


def _sort_key(*seed: object) -> bytes:
    # Python promises no stable `random.shuffle` between versions.
    return hashlib.blake2b("\0".join(map(str, seed)).encode(), digest_size=8).digest()
