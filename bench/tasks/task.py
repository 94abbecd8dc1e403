"""A task, and the hashes that say whether two runs asked the same."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bench.errors import BenchError
from bench.hashing import hash_json
from bench.questions import Case, Choice, Question, Regex, Request
from bench.settings import Order
from bench.tasks.faults import listed


@dataclass(frozen=True)
class Task:
    name: str
    cases: list[Case]
    order: Order = "state-first"
    """The order of a prompt that suits the task, where the user names none."""
    notes: tuple[str, ...] = ()
    """How the input was understood, for every run to print."""

    @cached_property
    def questions(self) -> dict[str, Question | None]:
        """By id. None where cases ask different questions under one id."""
        found: dict[str, Question | None] = {}
        for case in self.cases:
            for name, question in case.request.questions.items():
                known = found.setdefault(name, question)
                if known is not question and known != question:
                    found[name] = None
        return found

    @cached_property
    def hash(self) -> str:
        """Of the cases as they are asked and marked: option order and gold count."""
        by_object: dict[int, str] = {}

        def question_hash(question: Question) -> str:
            # Cases share their question objects, so each is serialised once.
            if id(question) not in by_object:
                by_object[id(question)] = hash_json(_defining(question))
            return by_object[id(question)]

        def marked_case_hash(case: Case) -> str:
            asked = {name: question_hash(each) for name, each in case.request.questions.items()}
            return hash_json([case.id, case.request.state, asked, sorted(case.gold.items())])

        return hash_json([marked_case_hash(case) for case in self.cases])


def case_hash(case: Case) -> str:
    """Of the state and questions, whatever the order of a choice's options."""
    questions = {name: _defining(question) for name, question in case.request.questions.items()}
    for name, question in case.request.questions.items():
        if isinstance(question, Choice):
            questions[name]["criteria"] = dict(sorted(question.criteria.items()))
    return hash_json([case.request.state, questions])


def _defining(question: Question) -> dict[str, Any]:
    """Without its defaults, so that stored hashes outlive the addition of a field."""
    return {"type": question.type, **question.model_dump(exclude_defaults=True)}


def without_regex(task: Task) -> Task:
    """The task that a readout can answer. A note names the questions that were left out."""
    left_out = dict.fromkeys(
        name
        for case in task.cases
        for name, question in case.request.questions.items()
        if isinstance(question, Regex)
    )
    if not left_out:
        return task
    cases = [closed for case in task.cases if (closed := _closed_part(case))]
    if not cases:
        raise BenchError(
            f"{task.name} has only regex questions, which a readout can't answer. "
            "Run it with generation arms alone."
        )
    note = f"A readout can't answer regex questions, so every arm skips {listed(left_out)}."
    if len(cases) < len(task.cases):
        note += f" That leaves {len(cases):,} of {len(task.cases):,} cases."
    return replace(task, cases=cases, notes=(*task.notes, note))


def _closed_part(case: Case) -> Case | None:
    asked = case.request.questions
    questions: dict[str, Question] = {
        name: each for name, each in asked.items() if not isinstance(each, Regex)
    }
    if not questions:
        return None
    gold = {name: value for name, value in case.gold.items() if name in questions}
    return Case(
        id=case.id, request=Request(state=case.request.state, questions=questions), gold=gold
    )
