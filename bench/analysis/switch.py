"""Whether one arm may replace another, at no more than an allowed cost in accuracy."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from bench.analysis.intervals import Floats, difference_interval, share_interval
from bench.analysis.matching import AnswerPair
from bench.analysis.quality import (
    changes_by_case,
    changes_by_question,
    difference_by_question,
    wins_and_losses,
)

MAX_CASES_TO_SUGGEST = 200_000

Outcome = Literal["yes", "no", "not enough data"]
Obstacle = Literal["failures", "incomplete", "baseline failures", "fall", "unlabelled changes"]


@dataclass(frozen=True)
class Switch:
    answer: Outcome
    max_accuracy_drop: float
    """A share: 0.01 is one point."""
    basis: Literal["gold", "agreement"]
    cases_needed: int | None = None
    """How many labelled cases would settle it, if they went as these did."""
    obstacle: Obstacle | None = None
    """What stands in the way of a yes, where that is not the overall accuracy."""
    questions: list[str] = field(default_factory=list)
    """Those that the obstacle is about."""


def may_switch(pairs: Sequence[AnswerPair], max_drop: float, *, complete: bool = True) -> Switch:
    """From the second arm of `pairs` to the first. `complete` is whether both runs are."""
    # The baseline's failures are no gain: it may only have been down.
    answered = [pair for pair in pairs if pair.against_option is not None]
    by_case = wins_and_losses(answered)
    has_gold = bool(len(by_case[0]))
    switch = partial(Switch, max_accuracy_drop=max_drop, basis="gold" if has_gold else "agreement")
    if _failed_share(pairs) > max_drop:
        return switch("no", obstacle="failures")
    if not complete:
        return switch("not enough data", obstacle="incomplete")
    if 2 * len(answered) < len(pairs):
        return switch("not enough data", obstacle="baseline failures")

    by_question = difference_by_question(answered)
    if fallen := [name for name, each in by_question.items() if each.interval[1] < -max_drop]:
        return switch("no", obstacle="fall", questions=fallen)
    if not has_gold:
        # Accuracy can fall by no more than the share of answers that change.
        changed, sizes = changes_by_case(answered)
        if share_interval(changed, sizes)[1] > max_drop:
            return switch("not enough data")
    elif (overall := _outcome(by_case, max_drop)) != "yes":
        needed = None if overall == "no" else _cases_to_settle(by_case, max_drop)
        return switch(overall, cases_needed=needed)

    if falling := [
        name
        for name, each in by_question.items()
        if each.interval[1] < 0 and each.difference < -max_drop
    ]:
        return switch("not enough data", obstacle="fall", questions=falling)
    if changing := _changing_without_gold(answered, max_drop):
        return switch("not enough data", obstacle="unlabelled changes", questions=changing)
    return switch("yes")


def _failed_share(pairs: Sequence[AnswerPair]) -> float:
    failed = {id(pair.case): pair.option is None for pair in pairs}
    return sum(failed.values()) / len(failed)


def _changing_without_gold(pairs: Sequence[AnswerPair], max_drop: float) -> list[str]:
    labelled = {pair.question for pair in pairs if pair.gold is not None}
    changes = changes_by_question(pairs).items()
    return [name for name, (_, (low, _)) in changes if name not in labelled and low > max_drop]


def _outcome(by_case: Sequence[Floats], max_drop: float) -> Outcome:
    wins, losses, sizes = by_case
    low, high = difference_interval(wins, losses, sizes)
    if low >= -max_drop:
        return "yes"
    return "no" if high < -max_drop else "not enough data"


def _cases_to_settle(by_case: Sequence[Floats], max_drop: float) -> int | None:
    def settles(times: int) -> bool:
        return _outcome([np.tile(each, times) for each in by_case], max_drop) != "not enough data"

    cases = len(by_case[0])
    multiples = range(2, MAX_CASES_TO_SUGGEST // cases + 1)
    at = bisect_left(multiples, True, key=settles)
    return multiples[at] * cases if at < len(multiples) else None
