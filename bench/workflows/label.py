"""`bench label` from end to end: draw or choose cases, and write their sheet."""

import logging
from contextlib import closing
from pathlib import Path

from bench.arms.plugin import open_backend, profile_of
from bench.core.copies import connect, is_near_copy, near_copy_keys
from bench.core.errors import BenchError
from bench.core.progress import show_progress
from bench.core.questions import Case
from bench.fitting.choosing import Viewing, choose
from bench.fitting.labels import pool_sample
from bench.settings.model import Settings
from bench.tasks import Task
from bench.tasks.loading import shuffled, whole_task
from bench.tasks.readers.labelling import AT_RANDOM, BY_DOUBT, DRAWN, SheetCase
from bench.tasks.readers.questions_file import QuestionsFile
from bench.tasks.task import case_hash
from bench.workflows.label_sheet import check_sheet_writable, write_sheet
from bench.workflows.serving import heads_arm

log = logging.getLogger(__name__)


def write_label_sheet(settings: Settings, output: Path, count: int, fitted: Path | None) -> int:
    """Write a sheet and return its size. Its cases are random, or chosen by `fitted` heads."""
    if output.suffix.lower() != ".csv":
        raise BenchError(f"The sheet is a CSV file, so name it {output.stem}.csv.")
    check_sheet_writable(output)
    arm, questions = heads_arm(settings, fitted) if fitted else (None, {})
    shared = QuestionsFile(questions) if questions and not settings.questions else None
    task = whole_task(settings, shared=shared)
    for note in task.notes:
        log.info("%s", note)
    cases = _unlabelled(task, profile_of(arm).learned if arm else frozenset())
    if not cases:
        raise BenchError(f"Every case of {task.name} has its labels, or repeats one that has.")
    if arm and count < len(cases):
        cases = pool_sample(cases, settings.seed)
        with closing(open_backend(arm)) as heads, show_progress(0, len(cases), bar=True) as tally:
            assert isinstance(heads, Viewing)
            views = []
            for case in cases:
                views.append(heads.view(case.request.state))
                tally.advance(1)
        cases = [cases[place] for place in choose(views, count, settings.seed)]
    # In a random order, so that the top of a sheet is as good a sample as all of it.
    entries = [
        SheetCase(case, case_hash(case), {name: {} for name in _open_questions(case)})
        for case in shuffled(cases, settings.seed, "label")[:count]
    ]
    write_sheet(output, entries, {DRAWN: BY_DOUBT if arm else AT_RANDOM})
    return len(entries)


def _open_questions(case: Case) -> list[str]:
    asked = case.request.questions.items()
    return [name for name, one in asked if one.type != "regex" and name not in case.gold]


def _unlabelled(task: Task, learned: frozenset[str]) -> list[Case]:
    """Take one case of each message that lacks labels, and that the heads have not `learned`."""
    states = [case.request.state for case in task.cases]
    messages = connect(near_copy_keys(states, [None] * len(states)))
    done = {
        message
        for message, case in zip(messages, task.cases, strict=True)
        if not _open_questions(case) or (learned and is_near_copy(case.request.state, learned))
    }
    return [task.cases[message] for message in dict.fromkeys(messages) if message not in done]
