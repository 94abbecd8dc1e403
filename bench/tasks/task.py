"""A task, and the hashes that say whether two runs asked the same."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.arms.options import Order
from bench.chat import Turn
from bench.chat.preamble import preamble_hash
from bench.core.copies import copy_key
from bench.core.errors import BenchError
from bench.core.hashing import hash_json
from bench.core.questions import Case, Choice, Question, Recorded, Regex
from bench.core.validation import listed
from bench.schema import cached_schema
from bench.tasks.readers.questions_file import QuestionsFile


@dataclass(frozen=True)
class Task:
    name: str
    cases: list[Case]
    order: Order = "state-first"
    """The order of a prompt that suits the task, where the user names none."""
    notes: tuple[str, ...] = ()
    """How the input was understood, for every run to print."""
    shared: QuestionsFile = field(default_factory=QuestionsFile)
    """The questions from `--questions` or a log's schema, which all cases share."""
    system_prompts: tuple[str, ...] = ()
    """The system prompts of a log's calls."""
    is_label_sheet: bool = False
    disputes_only: bool = False
    """Whether it is a sheet of disputed cases, from `bench explain --csv`."""
    skipped_questions: tuple[str, ...] = ()
    """The questions that no arm is asked, since one of the arms can't answer them."""
    example_turns: tuple[Turn, ...] = ()
    """The turns that open every call of a log, and are no part of its states."""

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON Schema that the questions came from."""
        return self.shared.schema.source if self.shared.schema else None

    @property
    def response_model(self) -> type | None:
        """The Pydantic model that the questions came from."""
        return self.shared.schema.model if self.shared.schema else None

    @property
    def preamble(self) -> str | None:
        """A hash of the system prompt and examples that a log's calls open with, if they agree."""
        if len(self.system_prompts) > 1 or not (self.system_prompts or self.example_turns):
            return None
        return preamble_hash("".join(self.system_prompts), self.example_turns)

    @cached_property
    def questions(self) -> dict[str, Question | None]:
        """The questions by id, with None where cases ask different ones under one id."""
        found: dict[str, Question | None] = {}
        for case in self.cases:
            for name, question in case.request.questions.items():
                known = found.setdefault(name, question)
                if known is not question and known != question:
                    found[name] = None
        return found

    @cached_property
    def free_fields(self) -> list[str]:
        """The fields of its schemas that are no question, such as free text."""
        sources = {
            id(schema): schema for case in self.cases if (schema := case.request.json_schema)
        }
        schemas = [self.shared.schema, *map(cached_schema, sources.values())]
        return list({name: None for schema in schemas if schema for name in schema.left_out})

    @cached_property
    def hash(self) -> str:
        """A hash of the cases as they are asked and marked, including option order and gold."""
        by_object: dict[int, str] = {}

        def question_hash(question: Question) -> str:
            # Cases share their question objects, so each is serialised once.
            if id(question) not in by_object:
                by_object[id(question)] = hash_json(_without_defaults(question))
            return by_object[id(question)]

        def marked_case_hash(case: Case) -> str:
            asked = {
                name: question_hash(question) for name, question in case.request.questions.items()
            }
            logged = [_hashed_call(case.recorded)] if case.recorded else []
            schema = case.request.json_schema
            whole = [] if schema is None else [schema, case.gold_record]
            return hash_json(
                [case.id, case.request.state, asked, sorted(case.gold.items()), *logged, *whole]
            )

        return hash_json([marked_case_hash(case) for case in self.cases])


def _hashed_call(recorded: Recorded) -> dict[str, Any]:
    """Return the part of a logged call that is hashed. Stored hashes depend on this."""
    return {
        "options": recorded.options,
        "error": recorded.error and recorded.error.partition("; ")[0],
        "latency_ms": recorded.latency_ms,
        "prompt_tokens": recorded.prompt_tokens,
        "generated_tokens": recorded.generated_tokens,
    }


def case_hash(case: Case) -> str:
    """Hash a case's state and questions, whatever the order of a choice's options."""
    questions = {
        name: _without_defaults(question) for name, question in case.request.questions.items()
    }
    for name, question in case.request.questions.items():
        if isinstance(question, Choice):
            questions[name]["criteria"] = dict(sorted(question.criteria.items()))
    whole = [] if case.request.json_schema is None else [case.request.json_schema]
    return hash_json([case.request.state, questions, *whole])


def copy_hash(case: Case) -> str:
    """Hash a case as `case_hash` does, but so that the copies of its state hash alike."""
    request = case.request.model_copy(update={"state": copy_key(case.request.state)})
    return case_hash(case.model_copy(update={"request": request}))


def _without_defaults(question: Question) -> dict[str, Any]:
    """Dump a question without its defaults, so that a new field changes no stored hash."""
    return {"type": question.type, **question.model_dump(exclude_defaults=True)}


def without_regex(task: Task) -> Task:
    """Return the task without its regex questions, which a readout can't answer."""
    kept = without_questions(
        task,
        lambda _, question: isinstance(question, Regex),
        "A readout can't answer regex questions",
    )
    if not kept.cases:
        raise BenchError(
            f"{task.name} has only regex questions, which a readout can't answer. "
            "Run it with generation arms alone."
        )
    return kept


def without_questions(task: Task, is_unfit: Callable[[str, Question], bool], reason: str) -> Task:
    """Return the task without the unfit questions, and with a note that gives `reason`."""
    left_out = dict.fromkeys(
        name
        for case in task.cases
        for name, question in case.request.questions.items()
        if is_unfit(name, question)
    )
    if not left_out:
        return task
    cases = []
    for case in task.cases:
        kept = {
            name: question
            for name, question in case.request.questions.items()
            if not is_unfit(name, question)
        }
        if kept or case.request.json_schema is not None:
            cases.append(case.asking(kept))
    note = f"{reason}, so every arm skips {listed(left_out)}."
    if len(cases) < len(task.cases):
        note += f" That leaves {len(cases):,} of {len(task.cases):,} cases."
    skipped = (*task.skipped_questions, *left_out)
    return replace(task, cases=cases, notes=(*task.notes, note), skipped_questions=skipped)


def by_hash(task: Task, skipped: Collection[str] = ()) -> dict[str, Case]:
    """Index each case both as it is, and as it was asked beside a readout."""
    asked = without_questions(
        task, lambda name, question: name in skipped or question.type == "regex", ""
    )
    cases = task.cases if asked is task else [*task.cases, *asked.cases]
    return {case_hash(case): case for case in cases}
