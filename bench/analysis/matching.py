"""Line up two runs, case by case and question by question."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, TypeVar

from bench.arms.contract import SCHEMA_METHOD
from bench.core.answers import picked
from bench.core.hashing import hash_value
from bench.core.questions import FieldType, gold_option
from bench.results.rows import CaseRow, Run

CasePair = tuple[CaseRow, CaseRow]

_NOT_WRITTEN = hash_value(None)

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")
Answered = TypeVar("Answered", "Pick", "AnswerPair")


class AnswerPair(NamedTuple):
    """What two arms picked for one question. None is a failure, or no gold."""

    case: CaseRow
    against_case: CaseRow
    question: str
    type: FieldType
    option: str | None
    against_option: str | None
    gold: str | None
    agrees: bool
    unit: int
    """The number of its unit of evidence, which a case shares with its copies and its group."""
    source: Literal["task", "sheet", "sample"] = "task"
    """Where `gold` came from. A `sample` is a sheet's label for a randomly chosen dispute."""


class Pick(NamedTuple):
    """What one arm picked for one question."""

    case: CaseRow
    question: str
    type: FieldType
    option: str | None
    gold: str | None
    unit: int


def unit_of(case: CaseRow) -> str:
    """Return a case's sampling unit, which it shares with its copies and its group."""
    return case.unit or case.case_hash


def picks(cases: Iterable[CaseRow]) -> list[Pick]:
    numbers: dict[str, int] = {}
    found = []
    for case in cases:
        number = numbers.setdefault(unit_of(case), len(numbers))
        answers, gold = case.answers, case.gold
        for question, kind in case.types.items():
            option = picked(answers[question]) if question in answers else None
            truth = gold_option(gold[question]) if question in gold else None
            found.append(Pick(case, question, kind, option, truth, number))
    return found


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def per_question(items: Iterable[Answered]) -> dict[str, list[Answered]]:
    return grouped(items, attrgetter("question"))


def first_half(cases: Iterable[CaseRow]) -> set[str]:
    """Return half of the cases' units, so that no copy lands in both halves."""
    return set(sorted(set(map(unit_of, cases)))[::2])


def shared_cases(run: Run, against: Run) -> list[CasePair]:
    """Pair the cases that have the same content. Ids only break ties, since they can shift."""
    unmatched: defaultdict[tuple[str, int], dict[str, CaseRow]] = defaultdict(dict)
    for case in against.cases:
        unmatched[case.case_hash, case.repeat][case.id] = case
    pairs, renamed = [], []
    for case in run.cases:
        if twin := unmatched[case.case_hash, case.repeat].pop(case.id, None):
            pairs.append((case, twin))
        else:
            renamed.append(case)
    if run.header.task_hash != against.header.task_hash:
        for case in renamed:
            if twins := unmatched[case.case_hash, case.repeat]:
                pairs.append((case, twins.popitem()[1]))
    return pairs


def is_equal_work(run: Run, against: Run) -> bool:
    return set(run.header.declined_questions) == set(against.header.declined_questions)


def left_out(run: Run, against: Run) -> tuple[list[str], list[str]]:
    """Return the free fields, and the skipped questions, on which two arms are not compared."""
    headers = [one.header for one in (run, against) if one.header.method != SCHEMA_METHOD]
    return (headers[0].left_out_fields, headers[0].skipped_questions) if headers else ([], [])


def both_answered(cases: Iterable[CasePair]) -> list[CasePair]:
    return [(case, twin) for case, twin in cases if case.error is None and twin.error is None]


def conflicts(case: CaseRow, twin: CaseRow) -> set[str]:
    """Return the questions whose gold differs between the two runs."""
    return {name for name, gold in case.gold.items() if twin.gold.get(name, gold) != gold}


def answer_pairs(cases: Iterable[CasePair]) -> Iterator[AnswerPair]:
    """Pair the answers to each question that both arms were asked."""
    numbers: dict[str, int] = {}
    for case, twin in cases:
        number = numbers.setdefault(case.unit or unit_of(twin), len(numbers))
        ours, theirs, gold = case.answers, twin.answers, twin.gold | case.gold
        if case.gold != twin.gold:
            gold = {
                name: value for name, value in gold.items() if name not in conflicts(case, twin)
            }
        for question, kind in case.types.items():
            if question not in twin.types:  # the other arm declined it, or it is a free field
                continue
            option = picked(ours[question]) if question in ours else None
            other = picked(theirs[question]) if question in theirs else None
            truth = gold_option(gold[question]) if question in gold else None
            # With no failure, only an optional field is missing. If both skip it, nothing is shown.
            is_skipped = option == other and option in (None, _NOT_WRITTEN)
            if is_skipped and truth is None and not (case.error or twin.error):
                continue
            agrees = option == other and (option is not None or not (case.error or twin.error))
            yield AnswerPair(case, twin, question, kind, option, other, truth, agrees, number)


def same_prompt(cases: Sequence[CasePair]) -> bool | None:
    """Return whether both models saw the same token ids, or None if an arm can't tell."""
    hashes = [(case.prompt_hash, twin.prompt_hash) for case, twin in both_answered(cases)]
    known = [ours == theirs for ours, theirs in hashes if ours and theirs]
    if not all(known):
        return False
    return True if known and len(known) == len(hashes) else None
