"""What `bench fit` learns from: cases, their labels by question, and their folds."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.core.answers import picked
from bench.core.copies import copy_key, near_copy_groups, near_copy_keys
from bench.core.errors import BenchError
from bench.core.questions import Case, Closed, Content, Regex, Score
from bench.core.validation import listed
from bench.fitting.boilerplate import find_boilerplate, without_boilerplate
from bench.fitting.features import UNLABELLED, Ints
from bench.fitting.heads import FOLDS, Mask, Target
from bench.fitting.metrics import HeldOut
from bench.results.rows import Run
from bench.settings.model import TaskSettings
from bench.tasks import Task
from bench.tasks.loading import sample, shuffled
from bench.tasks.task import by_hash

log = logging.getLogger(__name__)

MAX_CASES = 100_000
THE_LOG = "the log"

_SKEWED_SHARE = 0.85
"""Once one answer is this common, accuracy says little of the others."""
_LEAST_NEWEST = 20

_Options = dict[str, dict[str, str]]
"""By case id, and then by question id."""


@dataclass(frozen=True)
class Labels:
    cases: list[Case]
    questions: dict[str, Closed]
    """Those that can have a head."""
    targets: dict[str, Target]
    groups: Ints
    """For each case. Near-copies, and a text's translations, share a number."""
    folds: Ints
    teacher: str | None
    """Whose answers the labels are, unless they are all gold."""
    seen_states: list[str]
    """The `near_copy_keys` of the cases, and of all others in their groups."""
    held_out: int
    near_copies: int
    boilerplate: list[str]

    @cached_property
    def states(self) -> list[Content]:
        return [without_boilerplate(case.request.state, self.boilerplate) for case in self.cases]

    def at(self, rows: Ints) -> "Labels":
        return replace(
            self,
            cases=[self.cases[row] for row in rows],
            targets={name: target.at(rows) for name, target in self.targets.items()},
            groups=self.groups[rows],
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
        """The groups that were first seen last. None if too few cases have a time."""
        times = np.array([case.time for case in self.cases], float)
        if np.isnan(times).mean() > 0.1:
            return None
        first_seen = np.full(self.groups.max() + 1, np.inf)
        np.minimum.at(first_seen, self.groups, np.nan_to_num(times))
        is_new: Mask = (first_seen > np.quantile(first_seen, 1 - 1 / FOLDS))[self.groups]
        return is_new if is_new.sum() >= _LEAST_NEWEST else None


def gather(
    task: Task, source: TaskSettings, teacher: Run | None, hold_out: float, corrections: _Options
) -> Labels:
    options, teachers_name = _taught(task, teacher) if teacher else _given(task)
    options = _corrected(task, options, corrections)
    keys = near_copy_keys(
        [case.request.state for case in task.cases],
        [frozenset(options.get(case.id, {}).items()) or None for case in task.cases],
    )
    ids = (case.id for case in task.cases)
    group_of = dict(zip(ids, near_copy_groups(task.cases, keys), strict=True))
    labelled = [case for case in task.cases if options.get(case.id)]
    if not labelled:
        raise BenchError(
            f"{task.name} has no labels to learn from. Give it gold (see --gold), or give a log "
            "of calls, or let a stored run's answers teach with --labels RUN."
        )
    drawn = shuffled(dict.fromkeys(group_of[case.id] for case in labelled), source.seed, "hold out")
    held = set(drawn[: max(round(hold_out * len(drawn)), hold_out > 0)])
    kept = [case for case in labelled if group_of[case.id] not in held]
    cases = sample(kept, source.limit, source.seed) if source.limit else kept
    if len(cases) > MAX_CASES:
        raise BenchError(f"{len(cases):,} cases are over the limit of {MAX_CASES:,}. Use --limit.")

    questions = _learnable(task, [options[case.id] for case in cases])
    cases = [case for case in cases if options[case.id].keys() & questions.keys()]
    targets = {
        name: _target(question, [options[case.id].get(name) for case in cases])
        for name, question in questions.items()
    }
    numbers, groups = np.unique([group_of[case.id] for case in cases], return_inverse=True)
    if len(numbers) < 2:
        raise BenchError(f"The labelled cases of {task.name} are all near-copies, or of one group.")
    used = set(numbers.tolist())
    by_case = zip(keys, group_of.values(), strict=True)
    seen = {key for case_keys, group in by_case if group in used for key in case_keys}
    folds = _folds(groups, next(iter(targets.values())), source.seed)
    return Labels(
        cases,
        questions,
        targets,
        groups,
        folds,
        teachers_name,
        sorted(seen),
        len(labelled) - len(kept),
        len(cases) - len(numbers),
        find_boilerplate([case.request.state for case in cases]),
    )


def _corrected(task: Task, options: _Options, corrections: _Options) -> _Options:
    """A person's label overrules any other, on the case and on its copies."""
    if not corrections:
        return options
    keys = {case.id: copy_key(case.request.state) for case in task.cases}
    by_key = {keys[case_id]: labels for case_id, labels in corrections.items()}
    log.info("The sheet corrects %s cases.", f"{sum(key in by_key for key in keys.values()):,}")
    return {
        case_id: options.get(case_id, {}) | by_key.get(key, {}) for case_id, key in keys.items()
    }


def _given(task: Task) -> tuple[_Options, str | None]:
    """Gold overrules a logged answer."""
    logged = {case.id: case.recorded.options for case in task.cases if case.recorded}
    options = {case.id: logged.get(case.id, {}) | case.gold_options for case in task.cases}
    is_gold = all(len(options[case.id]) == len(case.gold) for case in task.cases)
    return options, None if is_gold else THE_LOG


def _taught(task: Task, teacher: Run) -> tuple[_Options, str]:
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
            unfit["all its labels are one class" if classes[name] else "it has no labels"].append(
                name
            )
        else:
            questions[name] = question
    notes = [f"No head for {listed(names)}: {reason}." for reason, names in unfit.items()]
    if not questions:
        raise BenchError(" ".join([f"There is nothing to fit in {task.name}.", *notes]))
    for note in notes:
        log.warning("%s", note)
    return questions


def _target(question: Closed, options: Sequence[str | None]) -> Target:
    places: dict[str | None, int] = {option: index for index, option in enumerate(question.options)}
    labels = np.array([places.get(option, UNLABELLED) for option in options])
    target = Target(labels, len(places), isinstance(question, Score))
    is_skewed = target.counts.max() >= _SKEWED_SHARE * len(target.rows)
    return replace(target, commonest=int(target.counts.argmax())) if is_skewed else target


def _folds(groups: Ints, first: Target, seed: int) -> Ints:
    """Groups are dealt out in the order of their labels, so that the folds are alike."""
    label_of = dict(zip(groups.tolist(), first.labels.tolist(), strict=True))
    dealt = sorted(shuffled(label_of, seed, "folds"), key=label_of.__getitem__)
    return (np.argsort(dealt) % FOLDS)[groups]
