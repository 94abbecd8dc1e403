"""The figures behind `bench compare` and `bench report`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from bench.analysis.answers.confusion import Confusion, confusion
from bench.analysis.answers.difference import (
    Difference,
    accuracy_difference,
    labelled_questions,
    with_failures_as_wrong,
)
from bench.analysis.answers.labels import NO_LABELS, SheetLabels, with_labels
from bench.analysis.answers.quality import (
    Accuracy,
    Agreement,
    OptionAgreement,
    accuracy,
    accuracy_by_question,
    breakdown,
    by_option,
    never_picked,
    novel_share,
    record_agreement,
    self_agreement,
)
from bench.analysis.answers.switch import (
    Switch,
    difference_by_question,
    may_switch,
    sampling_obstacle,
)
from bench.analysis.compare.calibration import Calibration, calibration
from bench.analysis.compare.causes import Diagnostics, LettersControl, letters_control
from bench.analysis.compare.fallback import Fallback, fallback
from bench.analysis.fairness import Caveat, caveats
from bench.analysis.generation import FieldCoverage, Generation, field_coverage, generation
from bench.analysis.intervals import Interval
from bench.analysis.matching import (
    Answered,
    CasePair,
    Pick,
    answer_pairs,
    left_out,
    per_question,
    picks,
    same_prompt,
    shared_cases,
)
from bench.analysis.speed import Speedup, Timing, speedup, timing
from bench.arms.contract import SCHEMA_METHOD
from bench.core.errors import BenchError
from bench.core.questions import OPEN_TYPES
from bench.results.rows import CaseRow, Run, RunRow
from bench.results.select import runs_named


class RunPair(NamedTuple):
    run: Run
    against: Run
    cases: list[CasePair]


@dataclass(frozen=True)
class RunSet:
    """The runs that are compared, with their cases matched."""

    runs: list[Run]
    """No two of them share a label."""
    reference: Run
    """The baseline, or else the first run."""
    pairs: list[RunPair]
    """Every pair that shares a case. A baseline is always the `against` of its pairs."""
    diagnostics: Diagnostics

    @property
    def main_pairs(self) -> list[RunPair]:
        """The pairs that include the reference."""
        return [m for m in self.pairs if m.run is self.reference or m.against is self.reference]

    def compared_cases(self, run: Run) -> list[CaseRow]:
        """Return the cases of `run` that another run has too, or all if it shares none."""
        shared = {
            id(pair[side])
            for match in self.pairs
            for side in (0, 1)
            if match[side] is run
            for pair in match.cases
        }
        return [case for case in run.cases if id(case) in shared] if shared else run.cases


def pair_runs(
    runs: Sequence[Run], baseline: str | None = None, diagnostic_runs: Sequence[Run] = ()
) -> RunSet:
    """Match the cases of every two runs. `diagnostic_runs` only lend their evidence rows."""
    index = 0 if baseline is None else _find(runs, baseline)
    runs = _uniquely_labelled(runs)
    reference = runs[index]
    others = [run for run in runs if run is not reference]
    pairs = [(reference, other) if baseline is None else (other, reference) for other in others]
    matches = [RunPair(*two, shared_cases(*two)) for two in [*pairs, *combinations(others, 2)]]
    if pairs and not any(match.cases for match in matches[: len(pairs)]):
        described = ", ".join(
            f"{run.header.label} has {len(run.cases):,} of {run.header.task}" for run in runs
        )
        raise BenchError(
            f"These runs have no case in common: {described}. "
            "Measure them on one task, with the same --limit and --seed."
        )
    return RunSet(
        runs, reference, [m for m in matches if m.cases], Diagnostics([*runs, *diagnostic_runs])
    )


def _uniquely_labelled(runs: Sequence[Run]) -> list[Run]:
    """Add the run's id to any label that two runs share."""
    uses = Counter(run.header.label for run in runs)
    return [
        replace(run, header=row.model_copy(update={"label": f"{row.label}@{row.run}"}))
        if uses[(row := run.header).label] > 1
        else run
        for run in runs
    ]


def _find(runs: Sequence[Run], name: str) -> int:
    headers = [run.header for run in runs]
    shown = [run.header.label for run in _uniquely_labelled(runs)]
    if len(found := runs_named(name, headers)) == 1:
        return headers.index(found[0])
    if name in shown:
        return shown.index(name)
    labels = ", ".join(shown)
    raise BenchError(f"--baseline {name!r} is not one of the arms compared. Choose from: {labels}.")


MIN_ANSWERS_TO_CALL_CONSTANT = 10
DEFAULT_BUDGET = 0.01


@dataclass(frozen=True)
class ArmMetrics:
    run: str
    label: str
    backend: str
    method: str
    model: str | None
    fitted_labels: int | None
    complete: bool
    cases: int
    questions: int
    failed: int
    commonest_error: str | None
    asked: list[str]
    declined: list[str]
    """The questions and free fields that it was not asked, though other arms were."""
    novel_share: float | None
    timing: Timing
    generation: Generation | None
    gold: Accuracy | None
    """The accuracy on the questions that all of the compared arms were asked."""
    gold_on_all: Accuracy | None
    """The accuracy on all of the task's questions. None if the arm declined some."""
    gold_by_question: dict[str, Accuracy]
    confusions: dict[str, Confusion]
    """Against gold, by question."""
    calibration: Calibration | None
    self_agreement: Agreement | None
    option_mass: dict[str, float]
    """The median, by question."""
    constant_answers: dict[str, str]
    """The questions to which the arm always gave one answer, though gold does not."""

    @property
    def is_no_better_than_constant(self) -> bool:
        if gold := self.gold_on_all or self.gold:
            return gold.accuracy <= gold.floor < 1 and self.failed < self.cases
        return bool(self.asked) and len(self.constant_answers) == len(self.asked)


@dataclass(frozen=True)
class PairMetrics:
    run: str
    against_run: str
    label: str
    against_label: str
    backend: str
    against: str
    cases: int
    requests: int
    """The number of cases, repeats included."""
    units: int
    """The number of independent cases. The rest are copies, or share a group."""
    left_out: list[str]
    """The fields and questions on which the arms are not compared."""
    fields: FieldCoverage | None
    same_prompt: bool | None
    caveats: list[Caveat]
    speed: Speedup
    overall: Agreement
    record_agreement: float
    """The share of cases on which every answer agrees."""
    record_agreement_interval: Interval
    by_type: dict[str, Agreement]
    by_question: dict[str, Agreement]
    by_option: list[OptionAgreement]
    never_picked: list[OptionAgreement]
    confusions: dict[str, Confusion]
    """By question, with the other arm's answers as the expected ones."""
    accuracy_difference: Difference | None
    difference_by_question: dict[str, Difference]
    fallback: Fallback | None
    letters_control: LettersControl | None
    switch: Switch | None


def arm_metrics(run: Run, cases: Sequence[CaseRow], beside: Sequence[Run] = ()) -> ArmMetrics:
    """Compute one arm's figures on `cases`. `beside` are the runs that it is compared with."""
    header, picked = run.header, picks(cases)
    unshared = {name for other in beside for name in other.header.declined_questions}
    declined = header.declined_questions
    writers = [other.header.method == SCHEMA_METHOD for other in beside]
    if any(writers) and header.method != SCHEMA_METHOD:
        declined = [*declined, *header.left_out_fields]
    shared = [
        pick
        for pick in picked
        if pick.question not in unshared and (pick.type != "free" or all(writers))
    ]
    gold = on_all = accuracy(shared)
    if len(shared) < len(picked):
        on_all = accuracy(picked)
    answered = per_question(pick for pick in picked if pick.option is not None)
    return ArmMetrics(
        run=header.run,
        label=header.label,
        backend=header.backend,
        method=header.method,
        model=header.model,
        fitted_labels=header.engine.fitted_labels,
        complete=run.complete,
        cases=len(cases),
        questions=len(picked),
        failed=sum(case.error is not None for case in cases),
        commonest_error=commonest_error(cases),
        timing=timing(run, cases),
        generation=generation(run, cases),
        asked=list(dict.fromkeys(pick.question for pick in picked)),
        declined=declined,
        novel_share=novel_share(cases),
        gold=gold,
        gold_on_all=None if declined else on_all,
        gold_by_question=accuracy_by_question(picked),
        confusions=_confusions((one for one in picked if one.gold is not None), attrgetter("gold")),
        calibration=calibration(picked, header.engine.temperature or 1),
        self_agreement=self_agreement(cases) if header.settings.repeat > 1 else None,
        option_mass={
            question: median(masses)
            for question, some in answered.items()
            if (masses := _masses(some))
        },
        constant_answers={
            question: str(some[0].option) for question, some in answered.items() if _constant(some)
        },
    )


def pair_metrics(
    run: Run,
    against: Run,
    cases: Sequence[CasePair],
    diagnostics: Diagnostics,
    *,
    disagreement_budget: float = DEFAULT_BUDGET,
    max_accuracy_drop: float | None = None,
    labels: SheetLabels = NO_LABELS,
    has_baseline: bool = False,
) -> PairMetrics:
    """Compare two arms. If `against` is a baseline, its failures are no gain for the other."""
    ours, theirs = run.header, against.header
    as_measured = list(answer_pairs(cases))
    pairs = with_labels(as_measured, labels, run, against)
    overall, by_type, by_question = breakdown(pairs)
    unfit = sampling_obstacle(run, against)
    switch = None if max_accuracy_drop is None else may_switch(pairs, max_accuracy_drop, unfit)
    labelled = set() if unfit == "disputes only" else labelled_questions(pairs)
    scored = pairs if has_baseline or switch else with_failures_as_wrong(pairs)
    whole, whole_interval = record_agreement(pairs)
    return PairMetrics(
        run=ours.run,
        against_run=theirs.run,
        label=ours.label,
        against_label=theirs.label,
        backend=ours.backend,
        against=theirs.backend,
        cases=len({case.id for case, _ in cases}),
        requests=len(cases),
        units=len({pair.unit for pair in pairs}),
        left_out=[name for names in left_out(run, against) for name in names],
        fields=field_coverage(run, against, cases),
        same_prompt=same_prompt(cases),
        caveats=caveats(run, against, cases),
        speed=speedup(run, against, cases),
        overall=overall,
        record_agreement=whole,
        record_agreement_interval=whole_interval,
        by_type=by_type,
        by_question=by_question,
        by_option=by_option(pairs),
        never_picked=never_picked(pairs),
        confusions=_confusions(pairs, attrgetter("against_option")),
        accuracy_difference=accuracy_difference(scored) if labelled else None,
        difference_by_question=difference_by_question(
            [pair for pair in scored if pair.question in labelled]
        ),
        fallback=None if unfit else fallback(run, against, as_measured, disagreement_budget),
        letters_control=letters_control(pairs, ours, theirs, diagnostics),
        switch=switch,
    )


def commonest_error(cases: Sequence[CaseRow]) -> str | None:
    errors = Counter(case.error for case in cases if case.error is not None)
    return max(errors, key=errors.__getitem__, default=None)


def _confusions(
    answers: Iterable[Answered], expected: Callable[[Answered], str | None]
) -> dict[str, Confusion]:
    """Make a confusion table for each question that has options and was asked more than once."""
    return {
        name: confusion(((expected(answer), answer.option) for answer in some), some[0].type)
        for name, some in per_question(answers).items()
        if len(some) > 1 and not any(answer.type in OPEN_TYPES for answer in some)
    }


def _masses(answered: Sequence[Pick]) -> list[float]:
    masses = (pick.case.answers[pick.question].get("x_option_mass") for pick in answered)
    return [mass for mass in masses if mass is not None]


def _constant(answered: Sequence[Pick]) -> bool:
    options = {pick.option for pick in answered}
    return (
        len(options) == 1
        and answered[0].type != "free"
        and {pick.gold for pick in answered} - {None} != options
        and len({pick.unit for pick in answered}) >= MIN_ANSWERS_TO_CALL_CONSTANT
    )


@dataclass(frozen=True)
class Verdict:
    """The figures of every arm and every pair of arms."""

    arms: list[ArmMetrics]
    pairs: list[PairMetrics]
    reference: str
    """The label of the baseline, or else of the first arm."""
    headers: dict[str, RunRow]
    """By label."""
    drop_is_default: bool = False
    """Whether nobody asked "may I switch?", so that a certificate may stand in for the answer."""
    budget_is_default: bool = False
    """Whether nobody asked for a cascade's threshold."""

    @property
    def main_pairs(self) -> list[PairMetrics]:
        return [pair for pair in self.pairs if self.reference in (pair.label, pair.against_label)]

    @property
    def levels(self) -> dict[str, list[str]]:
        return self.headers[self.reference].levels

    def option_name(self, question: str, option: str) -> str:
        return self.headers[self.reference].option_name(question, option)


def judge(
    run_set: RunSet,
    *,
    disagreement_budget: float | None = None,
    max_accuracy_drop: float | None = None,
    labels: SheetLabels = NO_LABELS,
) -> Verdict:
    """Compute the verdict. With `max_accuracy_drop`, also answer "may I switch?"."""
    main = {id(match) for match in run_set.main_pairs}
    budget = DEFAULT_BUDGET if disagreement_budget is None else disagreement_budget
    pairs = [
        pair_metrics(
            *match,
            run_set.diagnostics,
            disagreement_budget=budget,
            max_accuracy_drop=max_accuracy_drop if id(match) in main else None,
            labels=labels,
            has_baseline=match.against is run_set.reference,
        )
        for match in run_set.pairs
    ]
    arms = [arm_metrics(run, run_set.compared_cases(run), run_set.runs) for run in run_set.runs]
    headers = {run.header.label: run.header for run in run_set.runs}
    reference = run_set.reference.header.label
    return Verdict(arms, pairs, reference, headers, budget_is_default=disagreement_budget is None)
