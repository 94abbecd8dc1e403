"""Several tasks as one, for a repeated `--task`."""

from collections.abc import Sequence

from bench.core.errors import BenchError
from bench.core.limits import refuse_too_many
from bench.core.questions import Case
from bench.core.validation import quoted
from bench.tasks.readers.questions_file import QuestionsFile
from bench.tasks.task import Task


def combined(tasks: Sequence[Task]) -> Task:
    """Join tasks into one. Ids that clash with earlier ones get their task's name as a prefix."""
    name, first = "+".join(task.name for task in tasks), tasks[0]
    _refuse_disagreement(tasks)
    refuse_too_many((case for task in tasks for case in task.cases), name)
    cases: dict[str, Case] = {}
    notes = []
    for task in tasks:
        prefix = ""
        while any(prefix + case.id in cases for case in task.cases):
            prefix += f"{task.name}:"
        for case in task.cases:
            cases[prefix + case.id] = case.model_copy(update={"id": prefix + case.id})
        for note in task.notes:
            is_common = all(note in other.notes for other in tasks)
            notes.append(note if is_common else f"{task.name}: {note}")
        if prefix and not task.is_label_sheet:
            notes.append(
                f"The ids of {task.name} repeat earlier ones, so they start with {prefix!r}."
            )
    return Task(
        name,
        list(cases.values()),
        first.order,
        tuple(dict.fromkeys(notes)),
        next((task.shared for task in tasks if task.shared.is_given), QuestionsFile()),
        tuple(dict.fromkeys(text for task in tasks for text in task.system_prompts)),
        is_label_sheet=any(task.is_label_sheet for task in tasks),
        disputes_only=any(task.disputes_only for task in tasks),
        example_turns=first.example_turns,
    )


def _refuse_disagreement(tasks: Sequence[Task]) -> None:
    fix = "Give them the same --questions, or run them separately."
    askers: dict[str, Task] = {}
    for task in tasks:
        for name, question in task.questions.items():
            earlier = askers.setdefault(name, task) if question else task
            if earlier.questions[name] != question:
                raise BenchError(
                    f"{earlier.name} and {task.name} differ in the question {quoted(name)}. " + fix
                )
    with_schema = [task for task in tasks if task.schema]
    for task in with_schema:
        if task.schema != with_schema[0].schema:
            raise BenchError(f"{with_schema[0].name} and {task.name} have different schemas. {fix}")
