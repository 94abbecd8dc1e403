"""What `bench fit` learns from: cases, their labels by question, and their folds."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.core.answers import picked
from bench.core.copies import connect, copy_key, near_copy_groups, near_copy_keys
from bench.core.errors import BenchError
from bench.core.limits import MAX_ENCODED_CHARS
from bench.core.questions import Case, Closed, Content, Regex, Score, as_text
from bench.core.validation import listed
from bench.fitting.boilerplate import find_boilerplate, without_boilerplate
from bench.fitting.features import UNLABELLED, Ints
from bench.fitting.heads import FOLDS, Mask, Target
from bench.fitting.metrics import HeldOut
from bench.results.rows import Run
from bench.settings.model import TaskSettings
from bench.tasks import Task
from bench.tasks.loading import sample, shuffled
from bench.tasks.readers.labelling import Sheets
from bench.tasks.task import by_hash

log = logging.getLogger(__name__)

MAX_CASES = 100_000
THE_LOG = "the log"
MIN_POOL_STATES = 20

_MAX_POOL_STATES = 10_000
_MAX_POOL_CHARS = 2_000_000

_SKEWED_SHARE = 0.85
"""Once one answer is this common, accuracy says little of the others."""
_MIN_NEWEST = 20

_Options = dict[str, dict[str, str]]
"""By case id, and then by question id."""


@dataclass(frozen=True)
class Unlabelled:
    """What there is to learn from where no case has a label."""

    task: Task
    pool: list[Content]


@dataclass(frozen=True)
class TrainingSet:
    cases: list[Case]
    questions: dict[str, Closed]
    """The questions that can have a head."""
    targets: dict[str, Target]
    groups: Ints
    """A number for each case, which near-copies and a text's translations share."""
    messages: Ints
    """A number for each case, which only near-copies share."""
    folds: Ints
    teacher: str | None
    """Whose answers the labels are, unless they are all gold."""
    seen_states: list[str]
    """The `near_copy_keys` of the cases, and of all others in their groups."""
    held_out: int
    near_copies: int
    boilerplate: list[str]
    pool: list[Content]
    """A sample of the states that have no label."""

    @property
    def fair(self) -> "TrainingSet":
        """A copy without the labels of chosen cases."""
        return replace(self, targets={name: target.fair for name, target in self.targets.items()})

    @cached_property
    def states(self) -> list[Content]:
        return [without_boilerplate(case.request.state, self.boilerplate) for case in self.cases]

    def at(self, rows: Ints) -> "TrainingSet":
        return replace(
            self,
            cases=[self.cases[row] for row in rows],
            targets={name: target.at(rows) for name, target in self.targets.items()},
            groups=self.groups[rows],
            messages=self.messages[rows],
            folds=self.folds[rows],
        )

    def held_out_answers(self, picks: Mapping[str, Ints]) -> dict[str, HeldOut]:
        """Set the option that was picked in each case beside its label."""
        return {
            name: HeldOut(
                self.questions[name],
                self.groups[target.rows],
                target.labels[target.rows],
                picks[name][target.rows],
                target.commonest,
            )
            for name, target in self.targets.items()
        }

    def newest_fifth(self) -> Mask | None:
        """Mark the fifth of the groups that were seen last. Return None if too few have a time."""
        times = np.array([case.time for case in self.cases], float)
        if np.isnan(times).mean() > 0.1:
            return None
        first_seen = np.full(self.groups.max() + 1, np.inf)
        np.minimum.at(first_seen, self.groups, np.nan_to_num(times))
        is_new: Mask = (first_seen > np.quantile(first_seen, 1 - 1 / FOLDS))[self.groups]
        return is_new if is_new.sum() >= _MIN_NEWEST else None


def gather(
    task: Task, source: TaskSettings, teacher: Run | None, hold_out: float, sheets: Sheets
) -> TrainingSet | Unlabelled:
    """Collect the labels from gold, a log, a run and sheets, and split them into folds."""
    options, teachers_name = _taught(task, teacher) if teacher else _given(task)
    options, chosen = _corrected(task, options, sheets)
    keys = near_copy_keys(
        [case.request.state for case in task.cases],
        [frozenset(options.get(case.id, {}).items()) or None for case in task.cases],
    )
    ids = [case.id for case in task.cases]
    message_of = dict(zip(ids, connect(keys), strict=True))
    group_of = dict(zip(ids, near_copy_groups(task.cases, keys), strict=True))
    labelled = [case for case in task.cases if options.get(case.id)]
    if hold_out and not labelled:
        raise BenchError(f"{task.name} has no labels, so there is no test to hold out.")
    drawn = shuffled(dict.fromkeys(group_of[case.id] for case in labelled), source.seed, "hold out")
    held = set(drawn[: max(round(hold_out * len(drawn)), hold_out > 0)])
    taken = {message_of[case.id] for case in labelled}
    others = {
        message_of[case.id]: case
        for case in task.cases
        if message_of[case.id] not in taken and group_of[case.id] not in held
    }
    pool = [case.request.state for case in pool_sample(others.values(), source.seed)]
    if not labelled:
        return Unlabelled(task, pool)
    kept = [case for case in labelled if group_of[case.id] not in held]
    cases = sample(kept, source.limit, source.seed) if source.limit else kept
    if len(cases) > MAX_CASES:
        raise BenchError(f"{len(cases):,} cases are over the limit of {MAX_CASES:,}. Use --limit.")

    questions = _learnable(task, [options[case.id] for case in cases])
    cases = [case for case in cases if options[case.id].keys() & questions.keys()]
    targets = {
        name: _target(
            question,
            [options[case.id].get(name) for case in cases],
            np.array([(case.id, name) in chosen for case in cases]),
        )
        for name, question in questions.items()
    }
    numbers, groups = np.unique([group_of[case.id] for case in cases], return_inverse=True)
    if len(numbers) < 2:
        raise BenchError(f"The labelled cases of {task.name} are all near-copies, or of one group.")
    used = set(numbers.tolist())
    by_case = zip(keys, group_of.values(), strict=True)
    seen = {key for case_keys, group in by_case if group in used for key in case_keys}
    folds = _folds(groups, next(iter(targets.values())), source.seed)
    return TrainingSet(
        cases,
        questions,
        targets,
        groups,
        np.array([message_of[case.id] for case in cases]),
        folds,
        teachers_name,
        sorted(seen),
        len(labelled) - len(kept),
        len(cases) - len(numbers),
        find_boilerplate([case.request.state for case in cases]),
        pool,
    )


def pool_sample(cases: Iterable[Case], seed: int) -> list[Case]:
    """Draw as many cases as are worth the time to encode, in a random order."""
    drawn = shuffled(cases, seed, "pool")
    drawn = [case for case in drawn if len(as_text(case.request.state)) <= MAX_ENCODED_CHARS]
    ends = np.cumsum([len(as_text(case.request.state)) for case in drawn])
    return drawn[: min(int(ends.searchsorted(_MAX_POOL_CHARS)) + 1, _MAX_POOL_STATES)]


def _corrected(
    task: Task, options: _Options, sheets: Sheets
) -> tuple[_Options, set[tuple[str, str]]]:
    """Let a person's label overrule any other, on the case and on its copies.

    Also return the case ids and questions that have a label only because a sheet chose them.
    """
    if not sheets.options:
        return options, set()
    keys = {case.id: copy_key(case.request.state) for case in task.cases}
    by_key: _Options = defaultdict(dict)
    for case_id, labels in sheets.options.items():
        by_key[keys[case_id]] |= labels
    log.info("The sheets label %s cases.", f"{sum(key in by_key for key in keys.values()):,}")
    marked = {(keys[case_id], name) for case_id, name in sheets.chosen}
    chosen = {
        (case_id, name)
        for case_id, key in keys.items()
        for name in by_key[key]
        if (key, name) in marked and (task.is_label_sheet or name not in options.get(case_id, {}))
    }
    merged = {case_id: options.get(case_id, {}) | by_key[key] for case_id, key in keys.items()}
    return merged, chosen


def _given(task: Task) -> tuple[_Options, str | None]:
    """Return the task's own labels, and their teacher. Gold overrules a logged answer."""
    logged = {case.id: case.recorded.options for case in task.cases if case.recorded}
    options = {case.id: logged.get(case.id, {}) | case.gold_options for case in task.cases}
    is_gold = all(len(options[case.id]) == len(case.gold) for case in task.cases)
    return options, None if is_gold else THE_LOG


def _taught(task: Task, teacher: Run) -> tuple[_Options, str]:
    """Return a stored run's answers as labels, and that run's label."""
    cases, header = by_hash(task, teacher.header.skipped_questions), teacher.header
    options: _Options = {}
    for row in teacher.cases:
        # A cascade's first arm would only teach its own mistakes.
        if row.case_hash in cases and row.error is None and row.answered_by != "first":
            answers = {name: picked(answer) for name, answer in row.answers.items()}
            options.setdefault(cases[row.case_hash].id, answers)
    if not options:
        raise BenchError(
            f"{header.run} ({header.label}) answered no case of {task.name}. "
            "Give the --task and --questions that it was run with."
        )
    return options, header.label


def _learnable(task: Task, options: Sequence[dict[str, str]]) -> dict[str, Closed]:
    classes = Counter(name for name, _ in {label for option in options for label in option.items()})
    questions, unfit = {}, defaultdict(list)
    for name, question in task.questions.items():
        if question is None:
            unfit["it is not the same question in every case"].append(name)
        elif isinstance(question, Regex):
            unfit["it has no options"].append(name)
        elif classes[name] < 2:
            reason = "all its labels are the same" if classes[name] else "it has no labels"
            unfit[reason].append(name)
        else:
            questions[name] = question
    notes = [f"There is no head for {listed(names)}: {reason}." for reason, names in unfit.items()]
    if not questions:
        raise BenchError(" ".join([f"There is nothing to fit in {task.name}.", *notes]))
    for note in notes:
        log.warning("%s", note)
    return questions


def _target(question: Closed, options: Sequence[str | None], is_chosen: Mask) -> Target:
    places: dict[str | None, int] = {option: index for index, option in enumerate(question.options)}
    labels = np.array([places.get(option, UNLABELLED) for option in options])
    target = Target(labels, len(places), isinstance(question, Score), is_chosen=is_chosen)
    counts = target.fair.counts if len(target.fair.rows) else target.counts
    is_skewed = counts.max() >= _SKEWED_SHARE * counts.sum()
    return replace(target, commonest=int(counts.argmax())) if is_skewed else target


def _folds(groups: Ints, first: Target, seed: int) -> Ints:
    """Assign each group to a fold, stratified by the first question's label."""
    label_of = dict(zip(groups.tolist(), first.labels.tolist(), strict=True))
    dealt = sorted(shuffled(label_of, seed, "folds"), key=label_of.__getitem__)
    return (np.argsort(dealt) % FOLDS)[groups]
