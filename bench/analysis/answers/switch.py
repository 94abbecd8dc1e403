"""The one judgement of quality: may a candidate replace a baseline, at an allowed loss?

`compare`, `check`, `report` and the Python API all take their answer from `may_switch`.
docs/method.md says what a yes claims.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from scipy.special import bdtr

from bench.analysis.answers.difference import (
    Difference,
    difference,
    gain,
    labelled_questions,
    pessimistic_gains,
)
from bench.analysis.intervals import wilson_interval
from bench.analysis.matching import AnswerPair, is_equal_work, per_question
from bench.core.questions import OPEN_TYPES
from bench.results.rows import Run

MAX_CASES_TO_SUGGEST = 200_000
MAX_OPTION_LOSS = 0.25
"""The share of an option's right answers that may be lost, however small the overall change."""
_ROUNDING = 1e-9

SwitchAnswer = Literal["yes", "no", "not enough data"]
Obstacle = Literal[
    "failures",
    "incomplete",
    "disputes only",
    "unequal work",
    "baseline failures",
    "unlabelled changes",
    "fall",
    "lost options",
]


@dataclass(frozen=True)
class Switch:
    """The answer to "may I switch?", with its reason."""

    answer: SwitchAnswer
    max_accuracy_drop: float
    """A share: 0.01 is one point."""
    basis: Literal["gold", "agreement"]
    cases_needed: int | None = None
    """How many distinct cases would settle it, if they went as these did."""
    obstacle: Obstacle | None = None
    """What prevents a yes, if that is something other than the overall accuracy."""
    questions: list[str] = field(default_factory=list)
    """Those that the obstacle is about."""
    options: list[tuple[str, str]] = field(default_factory=list)
    """The question and option of each lost option. With a yes, those that may have fallen."""
    promising: bool = False
    """Whether the estimate is within the allowed drop, and only the sample is too small."""


def sampling_obstacle(run: Run, against: Run) -> Obstacle | None:
    """Return why these runs are no fair sample of their task, or None if they are one."""
    if run.header.disputes_only or against.header.disputes_only:
        return "disputes only"
    if not is_equal_work(run, against):
        return "unequal work"
    return None if run.complete and against.complete else "incomplete"


def may_switch(
    pairs: Sequence[AnswerPair],
    max_drop: float,
    unfit: Obstacle | None = None,
    *,
    suggest_size: bool = True,
) -> Switch:
    """Judge a switch from the second arm of `pairs` to the first. See `sampling_obstacle`."""
    labelled = labelled_questions(pairs)
    switch = partial(Switch, max_accuracy_drop=max_drop, basis="gold" if labelled else "agreement")
    undecided = partial(switch, "not enough data")
    floor = -max_drop - _ROUNDING
    if unfit == "disputes only":
        return undecided(obstacle=unfit)

    # Gold for one question can't vouch for another, so each kind must hold by itself.
    kinds = [
        some
        for has_gold in (True, False)
        if (some := [pair for pair in pairs if (pair.question in labelled) == has_gold])
    ]
    overall = [(some, found) for some in kinds if (found := difference(some))]
    by_question = difference_by_question(pairs)
    options = _option_losses(pairs, labelled, max(MAX_OPTION_LOSS, max_drop))

    if labelled:
        if fallen := [name for name, found in by_question.items() if found.interval[1] < floor]:
            return switch("no", obstacle="fall", questions=fallen)
        if any(found.interval[1] < floor for _, found in overall):
            return switch("no")
    if _newly_failed_share(pairs) > -floor:
        return switch("no", obstacle="failures")
    if options.proven:
        return switch("no", obstacle="lost options", options=options.proven)

    if unfit:
        return undecided(obstacle=unfit)
    if len(overall) < len(kinds) or not kinds:
        return undecided(obstacle="baseline failures")
    for some, found in overall:
        if found.worst_case < floor and (obstacle := _unobserved(found, floor)):
            changed = dict.fromkeys(pair.question for pair in some if gain(pair) is None)
            return undecided(obstacle=obstacle, questions=list(changed))
    for name, found in by_question.items():
        if obstacle := _doubt_about(found, floor, len(by_question), len(pairs) // len(by_question)):
            return undecided(obstacle=obstacle, questions=[name])
    if options.likely:
        return undecided(obstacle="lost options", options=options.likely)
    for some, found in overall:
        if found.interval[0] < floor:
            promising = all(other.worst_case >= floor for _, other in overall)
            if _is_sample_too_small(some, found):
                return undecided(obstacle="unlabelled changes", promising=promising)
            needed = _cases_to_settle(some, floor) if suggest_size else None
            return undecided(cases_needed=needed, promising=promising)
    return switch("yes", options=options.possible)


def difference_by_question(pairs: Sequence[AnswerPair]) -> dict[str, Difference]:
    """Return each question's difference, if there are several, with simultaneous intervals."""
    questions = per_question(pairs)
    recurring = {name: some for name, some in questions.items() if len(some) > 1 < len(questions)}
    return {
        name: found
        for name, some in recurring.items()
        if (found := difference(some, len(recurring)))
    }


def _newly_failed_share(pairs: Sequence[AnswerPair]) -> float:
    """Return the share of the baseline's answered cases that the candidate failed."""
    failed = {
        id(pair.case): pair.option is None for pair in pairs if pair.against_option is not None
    }
    return sum(failed.values()) / max(1, len(failed))


def _unobserved(found: Difference, floor: float) -> Obstacle | None:
    """Return which missing outcomes break the allowed drop, if the labelled answers don't."""
    if found.difference < floor and not found.unlabelled_changes:
        return None
    if found.baseline_failures > found.unlabelled_changes:
        return "baseline failures"
    return "unlabelled changes" if found.unlabelled_changes else None


def _doubt_about(found: Difference, floor: float, tests: int, asked: int) -> Obstacle | None:
    """Return why one question prevents a yes that the questions together would get."""
    if found.worst_case >= floor:
        return None
    if found.interval[1] < 0:
        return "fall"
    unobserved = min(1, found.unlabelled_changes / asked, -found.worst_case)
    return (
        "unlabelled changes"
        if wilson_interval(unobserved, found.units, tests)[0] > -floor
        else None
    )


def _is_sample_too_small(pairs: Sequence[AnswerPair], found: Difference) -> bool:
    return bool(found.unlabelled_changes) and any(pair.source == "sample" for pair in pairs)


class _OptionLosses(NamedTuple):
    proven: list[tuple[str, str]]
    likely: list[tuple[str, str]]
    possible: list[tuple[str, str]]


def _option_losses(
    pairs: Sequence[AnswerPair], labelled: set[str], allowed: float
) -> _OptionLosses:
    """Find the options that the candidate loses, grouped by the strength of the evidence.

    A rare option hardly moves the overall accuracy, and is often the one that matters. Without a
    label, the baseline's answer is taken for the truth, which proves nothing against the candidate.
    """
    kept, lost, won, unlabelled = (defaultdict[tuple[str, str], set[int]](set) for _ in range(4))
    sampled = {pair.question for pair in pairs if pair.source == "sample"}
    for pair in pairs:
        if pair.type in OPEN_TYPES or pair.against_option is None:
            continue
        truth = pair.question, pair.against_option if pair.gold is None else pair.gold
        if pair.agrees:
            if pair.option == truth[1]:
                kept[truth].add(pair.unit)
        elif (outcome := gain(pair)) != 0:
            {1: won, -1: lost, None: unlabelled}[outcome][truth].add(pair.unit)
    options, found = dict.fromkeys([*kept, *lost, *unlabelled]), _OptionLosses([], [], [])
    for option in options:
        question, wins, losses = option[0], len(won[option]), len(lost[option])
        right = len(kept[option] | lost[option] | unlabelled[option])
        net = losses - wins
        is_proven = (
            question in labelled
            and sign_test(wins, losses) * len(options) <= 0.025
            and wilson_interval(net / right, right, len(options))[0] > allowed
        )
        if question in sampled and wins + losses:
            net += round(len(unlabelled[option]) * net / (wins + losses))
        elif question not in sampled:
            losses, net = losses + len(unlabelled[option]), net + len(unlabelled[option])
        never = right > 1 and not (kept[option] or wins)  # any arm may miss a single case
        shrinks = net > allowed * right and sign_test(wins, losses) <= 0.025
        if is_proven:
            found.proven.append(option)
        elif allowed < 1 and (never or shrinks):
            found.likely.append(option)
        elif net > max(1, allowed * right):
            found.possible.append(option)
    return found


def sign_test(wins: int, losses: int) -> float:
    """Return the one-sided p-value that losses are likelier than wins."""
    return float(bdtr(wins, wins + losses, 0.5)) if losses > wins else 1.0


def _cases_to_settle(pairs: Sequence[AnswerPair], floor: float) -> int | None:
    """Estimate how many cases like these would put the interval on one side of `floor`."""
    gains = pessimistic_gains(pairs)

    def settles(times: int) -> bool:
        low, high = gains.repeated(times).interval()
        return low >= floor or high < floor

    multiples = range(2, MAX_CASES_TO_SUGGEST // len(gains.sizes) + 1)
    index = bisect_left(multiples, True, key=settles)
    return multiples[index] * len(gains.sizes) if index < len(multiples) else None
