"""Answers against gold and against each other, and whether a switch would cost too many."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import Literal

import numpy as np

from bench.analysis.intervals import (
    Floats,
    Interval,
    difference_interval,
    share_interval,
    sum_by_case,
)
from bench.analysis.matching import AnswerPair, Pick, answer_pairs, grouped
from bench.results.rows import CaseRow


@dataclass(frozen=True)
class Accuracy:
    labelled: int
    accuracy: float
    accuracy_interval: Interval
    balanced_accuracy: float
    """Each question's mean recall over its gold answers, weighted by its labelled count."""
    floor: float
    """The accuracy of always giving each question's commonest gold answer."""


@dataclass(frozen=True)
class Difference:
    """The first arm's accuracy less the other's, on the same questions."""

    labelled: int
    difference: float
    interval: Interval
    only_right: int
    against_only_right: int


def accuracy(picks: Sequence[Pick]) -> Accuracy | None:
    labelled = [pick for pick in picks if pick.gold is not None]
    if not labelled:
        return None
    hits, sizes = sum_by_case(
        (pick.case.id for pick in labelled), [pick.option == pick.gold for pick in labelled]
    )
    balanced, commonest = 0.0, 0
    for some in grouped(labelled, lambda pick: pick.question).values():
        golds = Counter(pick.gold for pick in some)
        right = Counter(pick.gold for pick in some if pick.option == pick.gold)
        balanced += len(some) * fmean(right[gold] / times for gold, times in golds.items())
        commonest += max(golds.values())
    return Accuracy(
        labelled=len(labelled),
        accuracy=float(hits.sum()) / len(labelled),
        accuracy_interval=share_interval(hits, sizes),
        balanced_accuracy=balanced / len(labelled),
        floor=commonest / len(labelled),
    )


def accuracy_by_question(picks: Sequence[Pick]) -> dict[str, Accuracy]:
    """For the labelled questions that were asked more than once."""
    groups = grouped(picks, lambda pick: pick.question).items()
    return {name: found for name, some in groups if len(some) > 1 and (found := accuracy(some))}


def difference(pairs: Sequence[AnswerPair]) -> Difference | None:
    wins, losses, sizes = wins_and_losses(pairs)
    if not len(sizes):
        return None
    return Difference(
        labelled=int(sizes.sum()),
        difference=float((wins.sum() - losses.sum()) / sizes.sum()),
        interval=difference_interval(wins, losses, sizes),
        only_right=int(wins.sum()),
        against_only_right=int(losses.sum()),
    )


def wins_and_losses(pairs: Sequence[AnswerPair]) -> list[Floats]:
    """By labelled case: where only the first arm is right, where only the other is, and size."""
    labelled = [pair for pair in pairs if pair.gold is not None]
    return sum_by_case(
        (pair.case.id for pair in labelled),
        [pair.option == pair.gold != pair.against_option for pair in labelled],
        [pair.against_option == pair.gold != pair.option for pair in labelled],
    )


_Confusion = Counter[tuple[str | None, str | None]]


@dataclass(frozen=True)
class Agreement:
    questions: int
    agreement: float
    agreement_interval: Interval
    kappa: float | None
    """Cohen's, with chance worked out within each question. None if chance is certain."""
    weighted_kappa: float | None
    """With quadratic weights, over the scores that both arms answered."""
    mean_distance: float | None
    """In levels, over the same scores."""


@dataclass(frozen=True)
class OptionAgreement:
    question: str
    option: str
    picked: int
    against_picked: int
    both: int
    agreement: float
    """The share of either arm's picks of this option that the other arm made too."""


def agreement(pairs: Sequence[AnswerPair]) -> Agreement:
    hits, sizes = sum_by_case((pair.case.id for pair in pairs), [pair.agrees for pair in pairs])
    share = float(hits.sum()) / len(pairs)
    chance = sum(map(_agreed_by_chance, _confusions(pairs).values())) / len(pairs)
    scores = [
        pair for pair in pairs if pair.type == "score" and pair.option and pair.against_option
    ]
    distances = [_distance(pair.option, pair.against_option) for pair in scores]
    expected = sum(map(_squares_by_chance, _confusions(scores).values()))
    return Agreement(
        questions=len(pairs),
        agreement=share,
        agreement_interval=share_interval(hits, sizes),
        kappa=(share - chance) / (1 - chance) if chance < 1 else None,
        weighted_kappa=1 - sum(steps**2 for steps in distances) / expected if expected else None,
        mean_distance=sum(distances) / len(distances) if distances else None,
    )


def breakdown(
    pairs: Sequence[AnswerPair],
) -> tuple[Agreement, dict[str, Agreement], dict[str, Agreement]]:
    """Overall, by type, and by each question that was asked more than once."""
    overall = agreement(pairs)

    def of(some: Sequence[AnswerPair]) -> Agreement:
        return overall if len(some) == len(pairs) else agreement(some)

    types = grouped(pairs, lambda pair: pair.type).items()
    questions = grouped(pairs, lambda pair: pair.question).items()
    by_question = {question: of(some) for question, some in questions if len(some) > 1}
    return overall, {kind: of(some) for kind, some in types}, by_question


def by_option(pairs: Sequence[AnswerPair]) -> list[OptionAgreement]:
    """The worst first, and of those the commonest."""
    found = []
    for question, confusion in _confusions([p for p in pairs if p.type != "regex"]).items():
        ours, theirs = _margins(confusion)
        for option in ours | theirs:
            if option is not None and confusion.total() > 1:
                counts = ours[option], theirs[option], confusion[option, option]
                share = 2 * confusion[option, option] / (ours[option] + theirs[option])
                found.append(OptionAgreement(question, option, *counts, share))
    return sorted(found, key=lambda one: (one.agreement, -one.picked - one.against_picked))


def self_agreement(cases: Sequence[CaseRow]) -> Agreement | None:
    """Each later repeat of a case against its first."""
    repeats = grouped(sorted(cases, key=lambda case: case.repeat), lambda case: case.id).values()
    pairs = list(answer_pairs((first, later) for first, *rest in repeats for later in rest))
    return agreement(pairs) if pairs else None


def _confusions(pairs: Sequence[AnswerPair]) -> dict[str, _Confusion]:
    return {
        question: Counter((pair.option, pair.against_option) for pair in some)
        for question, some in grouped(pairs, lambda pair: pair.question).items()
    }


def _margins(confusion: _Confusion) -> tuple[Counter[str | None], Counter[str | None]]:
    ours: Counter[str | None] = Counter()
    theirs: Counter[str | None] = Counter()
    for (option, against_option), times in confusion.items():
        ours[option] += times
        theirs[against_option] += times
    return ours, theirs


def _agreed_by_chance(confusion: _Confusion) -> float:
    ours, theirs = _margins(confusion)
    products = (ours[option] * theirs[option] for option in ours if option is not None)
    return sum(products) / confusion.total()


def _squares_by_chance(confusion: _Confusion) -> float:
    ours, theirs = _margins(confusion)
    squares = (ours[a] * theirs[b] * _distance(a, b) ** 2 for a, b in product(ours, theirs))
    return sum(squares) / confusion.total()


def _distance(level: str | None, other: str | None) -> int:
    return abs(int(level or 0) - int(other or 0))


MAX_CASES_TO_SUGGEST = 200_000

Outcome = Literal["yes", "no", "not enough data"]


@dataclass(frozen=True)
class Switch:
    answer: Outcome
    max_accuracy_drop: float
    """A share: 0.01 is one point."""
    basis: Literal["gold", "agreement"]
    cases_needed: int | None = None
    """How many labelled cases would settle it, if they went as these did."""


def may_switch(pairs: Sequence[AnswerPair], max_drop: float) -> Switch:
    """From the second arm of `pairs` to the first."""
    by_case = wins_and_losses(pairs)
    cases = len(by_case[0])
    if not cases:
        # Without gold, accuracy can fall by no more than the share of answers that change.
        changed = sum_by_case((pair.case.id for pair in pairs), [not p.agrees for p in pairs])
        safe = share_interval(*changed)[1] <= max_drop
        return Switch("yes" if safe else "not enough data", max_drop, "agreement")
    answer = _outcome(by_case, max_drop)
    if answer != "not enough data":
        return Switch(answer, max_drop, "gold")
    multiples = range(2, MAX_CASES_TO_SUGGEST // cases + 1)
    at = bisect_left(
        multiples,
        True,
        key=lambda times: _outcome([np.tile(c, times) for c in by_case], max_drop) != answer,
    )
    return Switch(answer, max_drop, "gold", multiples[at] * cases if at < len(multiples) else None)


def _outcome(by_case: Sequence[Floats], max_drop: float) -> Outcome:
    low, high = difference_interval(*by_case)
    if low >= -max_drop:
        return "yes"
    return "no" if high < -max_drop else "not enough data"
