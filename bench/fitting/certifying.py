"""Try heads on a log's later calls, and find the certificate that they earn, if any."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from bench.analysis.answers.certificate import (
    Observation,
    ThresholdTests,
    is_over_budget,
    self_disagreement,
)
from bench.cascade.certificate import Certificate
from bench.cascade.coverage import Coverage, Reading
from bench.core.answers import Answer, picked
from bench.core.confidence import is_sure, request_confidence
from bench.core.copies import copy_key, evidence_units
from bench.core.hashing import hash_json
from bench.core.questions import Case, Content
from bench.fitting.metrics import FitMetrics
from bench.fitting.traffic import MIN_CALLS, Traffic

Predict = Callable[[Content], Mapping[str, Answer]]
"""Gives the answers for a state, or none if the heads fail on it."""

_OTHER_BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True, kw_only=True)
class Trial:
    """How new heads did on the later calls."""

    certificate: Certificate | None
    changed: float | None
    """The share of the later calls that they answer alone, and differently from the router."""
    distinct_calls: int
    failed_calls: int
    calls_needed: int | None
    """If there is no certificate, how many distinct later calls like these would give one."""
    newest_changed: float | None
    """The changed share of the newest fifth of the calls, if that is proven over the budget."""
    self_disagreement: float | None
    other_budgets: dict[float, float]
    """The share answered alone under each of some other budgets."""
    choices_left_out: int


def try_heads(heads: Predict, questions: Sequence[str], traffic: Traffic, budget: float) -> Trial:
    """Certify heads that answer `questions`."""
    constants = _constants(traffic, questions)
    coverage = _with_choices(traffic.coverage, _learned_choices(traffic))
    readings = [traffic.readings[case.id] for case in traffic.later]
    seen = _observe(heads, constants, traffic.later, readings)
    evidence = ThresholdTests(
        [one for one, read in zip(seen, readings, strict=True) if coverage.knows(read.choices)]
    )
    found, certificate = evidence.certify(budget), None
    drifted = found and evidence.newest_over_budget(found)
    if found and not drifted:
        sound = _learned_choices(traffic) - _unsafe_choices(seen, readings, found.threshold, budget)
        coverage = _with_choices(coverage, sound)
        replies = [case.recorded for case in traffic.later if case.recorded]
        certificate = Certificate(
            budget=budget,
            threshold=found.threshold,
            share=_share(seen, readings, coverage, found.threshold),
            calls=len(seen),
            sample=hash_json([case.request.state for case in traffic.later]),
            coverage=coverage,
            json_schema=traffic.schema.source or {},
            tool=traffic.schema.tool,
            constants=constants,
            input_tokens=_mean([reply.prompt_tokens for reply in replies]),
            output_tokens=_mean([reply.generated_tokens for reply in replies]),
        )
    others = {other: evidence.certify(other) for other in _OTHER_BUDGETS if other != budget}
    answers = [
        (copy_key(case.request.state), case.recorded.options)
        for case in traffic.later
        if case.recorded and not (case.recorded.error or case.recorded.cache_hit)
    ]
    choices = {choice for reading in traffic.readings.values() for choice in reading.choices}
    return Trial(
        certificate=certificate if certificate and certificate.share else None,
        changed=found.disagreement if found and certificate else None,
        distinct_calls=evidence.units,
        failed_calls=sum(one.agrees is None for one in seen),
        calls_needed=None if found else evidence.units_needed(budget),
        newest_changed=drifted or None,
        self_disagreement=self_disagreement(answers),
        other_budgets={
            other: held.share
            for other, held in others.items()
            if held and not evidence.newest_over_budget(held)
        },
        choices_left_out=sum(not coverage.knows([choice]) for choice in choices),
    )


@dataclass(frozen=True)
class Recheck:
    """How heads that were certified before do on the same later calls."""

    budget: float
    share: float
    """What they answer alone, at a threshold that these calls certify again."""
    is_broken: bool
    """Whether these calls prove that their own threshold breaks their budget."""


def recheck(heads: Predict, certificate: Certificate, traffic: Traffic) -> Recheck | None:
    """Try certified heads on newer calls. Return None if their certificate does not cover them."""
    coverage = certificate.coverage
    if coverage.settings != traffic.coverage.settings:
        return None
    # The sample alone is too thin to show new wording, and may even be empty.
    newest_calls = [logged.call for logged in traffic.calls.values()][-MIN_CALLS:]
    covered = [coverage.certified(call, traffic.schema) for call in newest_calls]
    if not any(isinstance(read, Reading) for read in covered[len(covered) // 2 :]):
        return None
    found = {
        case.id: coverage.certified(traffic.calls[case.id].call, traffic.schema)
        for case in traffic.later
    }
    readings = {name: read for name, read in found.items() if isinstance(read, Reading)}
    cases = [case for case in traffic.later if case.id in readings]
    if not cases:
        return Recheck(certificate.budget, share=0, is_broken=False)
    seen = _observe(heads, certificate.constants, cases, list(readings.values()))
    evidence = ThresholdTests(seen)
    again = evidence.certify(certificate.budget)
    threshold = max(certificate.threshold, again.threshold) if again else 2
    changed = [one.is_changed_at(certificate.threshold) for one in seen]
    newest = changed[len(changed) * 4 // 5 :]
    return Recheck(
        budget=certificate.budget,
        share=sum(is_sure(one.confidence, threshold) for one in seen) / len(traffic.later),
        is_broken=any(is_over_budget(some, certificate.budget) for some in (changed, newest)),
    )


def _observe(
    heads: Predict, constants: Mapping[str, str], cases: Sequence[Case], readings: Sequence[Reading]
) -> list[Observation]:
    units: dict[str, int] = {}
    observations = []
    for place, (case, reading, unit) in enumerate(
        zip(cases, readings, evidence_units(cases), strict=True)
    ):
        answers, reply = heads(reading.state), case.recorded
        assert reply
        ours = {**constants, **{name: picked(answer) for name, answer in answers.items()}}
        agrees = None if reply.error else ours.items() <= reply.options.items()
        number = units.setdefault(unit, len(units))
        observations.append(Observation(request_confidence(answers), agrees, number, place))
    return observations


def _constants(traffic: Traffic, questions: Sequence[str]) -> dict[str, str]:
    """Return the one answer of each question that has no head, since the router never varied it."""
    last = traffic.earlier[-1].recorded
    assert last
    return {
        name: last.options[name]
        for name, question in traffic.asked.questions.items()
        if name not in questions and question.type != "regex"
    }


def _learned_choices(traffic: Traffic) -> set[tuple[int, str]]:
    """Return the values of the prompt's slots that the heads saw often enough."""
    readings = (traffic.readings[case.id] for case in traffic.earlier)
    counts = Counter(choice for reading in readings for choice in reading.choices)
    return {choice for choice, count in counts.items() if count >= MIN_CALLS}


def _unsafe_choices(
    seen: Sequence[Observation], readings: Sequence[Reading], threshold: float, budget: float
) -> set[tuple[int, str]]:
    """Find the values of a slot, such as a rare plan, whose own calls are far over the budget."""
    changed = defaultdict(list)
    for observation, reading in zip(seen, readings, strict=True):
        for choice in reading.choices:
            changed[choice].append(observation.is_changed_at(threshold))
    return {choice for choice, some in changed.items() if is_over_budget(some, 2 * budget)}


def _with_choices(coverage: Coverage, choices: set[tuple[int, str]]) -> Coverage:
    coverage = coverage.model_copy(deep=True)
    for place, slot in enumerate(coverage.system.slots):
        slot.choices = sorted(value for own, value in choices if own == place)
    return coverage


def _share(
    seen: Sequence[Observation], readings: Sequence[Reading], coverage: Coverage, threshold: float
) -> float:
    return fmean(
        is_sure(observation.confidence, threshold) and coverage.knows(reading.choices)
        for observation, reading in zip(seen, readings, strict=True)
    )


def _mean(counts: Sequence[int | None]) -> float:
    return round(fmean([count for count in counts if count is not None] or [0]), 1)


@dataclass(kw_only=True)
class Certification:
    """What `bench fit --certify` found."""

    output: Path
    budget: float
    traffic: Traffic
    old: Recheck | None
    fit: FitMetrics | None = None
    trial: Trial | None = None
    """This and `fit` are None if there were too few calls to try."""

    @property
    def old_heads_hold(self) -> bool:
        """Whether the folder's heads are still certified for these calls, within this budget."""
        old = self.old
        return bool(
            old and old.budget <= self.budget and not (old.is_broken or self.traffic.had_alarm)
        )

    @property
    def old_heads_are_better(self) -> bool:
        new = self.trial and self.trial.certificate
        return bool(self.old and self.old_heads_hold and (not new or self.old.share > new.share))

    @property
    def is_saved(self) -> bool:
        return bool(self.trial and self.trial.certificate) and not self.old_heads_are_better

    @property
    def in_force(self) -> bool:
        return self.is_saved or self.old_heads_hold
