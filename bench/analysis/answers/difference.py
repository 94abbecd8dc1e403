"""The change in accuracy from a baseline to a candidate, where some outcomes were not observed.

Only a disputed answer can change it. The lower end of its interval counts every unobserved outcome
against the candidate, unless the labels are a random sample of the disputes.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bench.analysis.intervals import Floats, Interval, difference_interval
from bench.analysis.matching import AnswerPair, grouped


@dataclass(frozen=True)
class Difference:
    """The candidate's accuracy minus the baseline's, on the same questions."""

    labelled: int
    difference: float
    """Where the baseline failed, the candidate is taken to gain nothing."""
    interval: Interval
    only_right: int
    against_only_right: int
    unlabelled_changes: int
    projected: bool
    """Whether a sheet's labels count as a random sample of the unlabelled changes."""
    baseline_failures: int
    """Answers that the baseline failed to give, unless gold shows that the candidate is right."""
    worst_case: float
    """The difference if all that was not observed went against the candidate."""
    units: int


class Gains(NamedTuple):
    """The candidate's net gain in right answers, and the number of answers, for each unit."""

    net: Floats
    sizes: Floats
    unseen: float = 0
    """How far one more label could move the total, where labels stand for unlabelled disputes."""

    @property
    def mean(self) -> float:
        return float(self.net.sum() / self.sizes.sum())

    def interval(self, tests: int = 1) -> Interval:
        return difference_interval(self.net, self.sizes, tests, self.unseen)

    def repeated(self, times: int) -> "Gains":
        return Gains(np.tile(self.net, times), np.tile(self.sizes, times), self.unseen)


def gain(pair: AnswerPair) -> int | None:
    """Return 1 if only the candidate is right, -1 if only the baseline is, or None if unknown.

    A baseline that failed may only have been down, so it is assumed to have been right.
    """
    if pair.gold is None:
        return 0 if pair.agrees else -1 if pair.option is None else None
    return (pair.option == pair.gold) - (pair.against_option in (pair.gold, None))


def labelled_questions(pairs: Sequence[AnswerPair]) -> set[str]:
    """Return the questions that accuracy is measured on. With a label sheet, that is all."""
    found = {(pair.question, pair.source) for pair in pairs if pair.gold is not None}
    if any(source != "task" for _, source in found):
        return {pair.question for pair in pairs}
    return {question for question, _ in found}


def with_failures_as_wrong(pairs: Sequence[AnswerPair]) -> list[AnswerPair]:
    """Turn the second arm's failures into wrong answers, for a pair that has no baseline."""
    return [pair._replace(against_option="") if pair.against_case.error else pair for pair in pairs]


def accuracy_difference(pairs: Sequence[AnswerPair]) -> Difference | None:
    """Return the difference on the labelled questions, or None if there are none."""
    labelled = labelled_questions(pairs)
    return difference([pair for pair in pairs if pair.question in labelled])


def difference(pairs: Sequence[AnswerPair], tests: int = 1) -> Difference | None:
    """Estimate the difference, or return None if the baseline answered none of `pairs`.

    Without gold, the interval bounds what could have been lost.
    """
    answered = [pair for pair in pairs if pair.against_option is not None]
    if not answered:
        return None
    disputes = _Disputes(pairs)
    worst, best = pessimistic_gains(pairs, tests), [disputes.gains(1), disputes.projected(1)]
    gains = Counter(gain(pair) for pair in disputes.pairs if pair.against_option is not None)
    estimate = disputes.projected(0).mean
    return Difference(
        labelled=sum(pair.gold is not None for pair in answered),
        difference=estimate,
        interval=(
            min(estimate, worst.interval(tests)[0]),
            max(estimate, min(bound.interval(tests)[1] for bound in best)),
        ),
        only_right=gains[1],
        against_only_right=gains[-1],
        unlabelled_changes=gains[None],
        projected=bool(worst.unseen),
        baseline_failures=sum(gain(pair) != 0 for pair in pairs if pair.against_option is None),
        worst_case=worst.mean,
        units=len(worst.sizes),
    )


def pessimistic_gains(pairs: Sequence[AnswerPair], tests: int = 1) -> Gains:
    """Count each unobserved outcome as a loss, or project a random sample if that proves more."""
    disputes = _Disputes(pairs)
    if not disputes.sampled:
        return disputes.gains(-1)
    bounds = disputes.gains(-1), disputes.projected(-1)
    return max(bounds, key=lambda bound: bound.interval(tests)[0])


class _Disputes:
    """The answers on which two arms differ."""

    def __init__(self, pairs: Sequence[AnswerPair]) -> None:
        self.pairs = [pair for pair in pairs if not pair.agrees]
        self.sampled = any(pair.source == "sample" for pair in self.pairs)
        self._sizes = np.bincount([pair.unit for pair in pairs]).astype(float)

    def projected(self, unknown: int) -> Gains:
        """Sum the gains, with each question's labelled disputes standing for its others."""
        source = "sample" if self.sampled else None
        return self.gains(unknown, lambda pair: source in (pair.source, None))

    def gains(
        self, unknown: int, in_sample: Callable[[AnswerPair], bool] = lambda _: False
    ) -> Gains:
        """Sum the gains. An unlabelled dispute gains its sample's mean, or else `unknown`.

        The baseline's failures are losses only for the lower bound, where `unknown` is -1.
        """
        net, unseen = np.zeros(len(self._sizes)), []
        strata = grouped(self.pairs, lambda pair: (pair.question, pair.against_option is None))
        for (_, baseline_failed), stratum in strata.items():
            if baseline_failed and unknown >= 0:
                continue
            gains = [(pair, gain(pair)) for pair in stratum]
            for pair, known in gains:
                net[pair.unit] += known or 0
            unlabelled = Counter(pair.unit for pair, known in gains if known is None)
            sample = [
                (pair.unit, known)
                for pair, known in gains
                if known is not None and None not in (pair.gold, pair.option) and in_sample(pair)
            ]
            mean = fmean(known for _, known in sample) if sample else unknown
            for unit, count in unlabelled.items():
                net[unit] += mean * count
            if sample and unlabelled:
                # These sum to nothing, and give the jackknife the variance of the sample's mean.
                for unit, known in sample:
                    net[unit] += (known - mean) * unlabelled.total() / len(sample)
                per_label = unlabelled.total() / len({unit for unit, _ in sample})
                unseen.append(max(2 * per_label, *unlabelled.values()))
        present = self._sizes > 0
        return Gains(net[present], self._sizes[present], math.hypot(*unseen))
