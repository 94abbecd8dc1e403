"""How well fitted heads did on the cases that were held out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.analysis.intervals import Interval, difference_interval, share_interval
from bench.core.questions import Closed, QuestionType

MIN_LABELS_AN_OPTION = 10
_RESAMPLES = 400

_Ints = NDArray[np.integer[Any]]
_Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class HeldOut:
    """One question's labels and held-out picks, as indexes of its options."""

    question: Closed
    groups: _Ints
    labels: _Ints
    picked: _Ints
    commonest: int | None
    """The option that most cases have, if the others are so rare that F1 must judge."""


@dataclass(frozen=True)
class Advantage:
    """How far the heads are ahead of an alternative, on the same labels."""

    other_score: float
    interval: Interval
    """The confidence interval of the heads' `score` minus the other's."""

    @property
    def is_clear(self) -> bool:
        return self.interval[0] > 0


@dataclass(frozen=True)
class Metrics:
    """The held-out figures of some questions. With a teacher, accuracy is agreement with it."""

    labels: int
    accuracy: float
    accuracy_interval: Interval
    f1: float | None
    """The F1 of the rare answers if `by_f1`, or else of yes, or else one question's macro-F1."""
    f1_interval: Interval | None
    by_f1: bool
    """Whether one answer is so common that accuracy says little."""
    floor: float
    """The accuracy of always giving the commonest answer."""
    constant: Advantage
    """Against the best constant answer."""


@dataclass(frozen=True)
class QuestionFit:
    type: QuestionType
    recipe: float | str
    figures: Metrics
    rare_options: dict[str, int]
    """The number of labels of each option that has too few."""


@dataclass(frozen=True)
class RaceEntry:
    features: str
    model: str | None
    dtype: str | None
    depth: int | None
    finetuned: bool
    score: float | None
    """None if no label is of a case that was drawn at random."""
    latency_ms: float | None
    kept: bool
    by_sentence: bool = False
    """Whether an encoder reads long states by sentence, and not whole."""
    pooled: list[str] = field(default_factory=list)
    """The questions whose heads learned from unlabelled cases."""


@dataclass(frozen=True)
class TimeSplit:
    """Heads that were fitted on the older cases, and tested on the newest."""

    cases: int
    score: float
    is_worse: bool
    """Whether that is clearly under the cross-validated figure."""


@dataclass(frozen=True, kw_only=True)
class FitMetrics:
    """All that a fit reports. The defaults are those of a fit without labels."""

    heads: list[str]
    cases: int = 0
    """How many cases have labels."""
    unlabelled_cases: int = 0
    """How many unlabelled cases any head learned from."""
    tested_cases: int = 0
    """How many cases `overall` and `questions` are measured on. No chosen case is among them."""
    chosen_cases: int = 0
    """How many cases were labelled for being hard."""
    held_out: int = 0
    """Cases that were kept back for `bench run`."""
    near_copies: int = 0
    """Cases that repeat another, or share its group. They stay on one side of every split."""
    depth: int | None = None
    layers: int | None = None
    teacher: str | None = None
    raced_cases: int = 0
    race: list[RaceEntry]
    notes: list[str] = field(default_factory=list)
    needs_labels: list[str] = field(default_factory=list)
    """The questions that a fit without labels gives no head."""
    unread_share: float = 0
    """The share of states that are novel because the features can't read a part of them."""
    symbols_matter: bool = False
    """Whether the labels depend on symbols, such as emoji, that the features can't read."""
    score: float | None = None
    overall: Metrics | None = None
    questions: dict[str, QuestionFit] = field(default_factory=dict)
    with_half: Advantage | None = None
    """Against heads that were fitted on half of the labels."""
    newest: TimeSplit | None = None


def score(parts: Iterable[HeldOut]) -> float:
    """Return the accuracy, with F1 in its place for questions that have rare answers."""
    return float(_score(sum(_tallies(part).sum(0) for part in parts)))


def advantage(parts: Collection[HeldOut], others: Collection[HeldOut]) -> Advantage:
    """Compare two sets of picks. The interval's unit is the group, whose cases are correlated."""
    groups = _groups(parts)
    ours, theirs = (
        np.stack([np.bincount(groups, column) for column in np.vstack(list(map(_tallies, side))).T])
        for side in (parts, others)
    )
    if all(part.commonest is None for part in parts):
        return Advantage(score(others), difference_interval(ours[0] - theirs[0], ours[1]))
    draw = np.random.default_rng(0).exponential
    weights = (draw(size=ours.shape[1]) for _ in range(_RESAMPLES))
    low, high = np.quantile(
        [_score(ours @ row) - _score(theirs @ row) for row in weights], [0.025, 0.975]
    )
    return Advantage(score(others), (float(low), float(high)))


def _groups(parts: Iterable[HeldOut]) -> _Ints:
    return np.unique(np.concatenate([part.groups for part in parts]), return_inverse=True)[1]


def _tallies(part: HeldOut) -> _Floats:
    """Count, for each label, what `_score` needs: two columns for accuracy and three for F1."""
    tallies, right = np.zeros((len(part.labels), 5)), part.picked == part.labels
    if part.commonest is None:
        tallies[:, 0], tallies[:, 1] = right, 1
    else:
        is_rare, said_rare = part.labels != part.commonest, part.picked != part.commonest
        tallies[:, 2], tallies[:, 3], tallies[:, 4] = right & is_rare, 1.0 * is_rare + said_rare, 1
    return tallies


def _score(tallies: Any) -> Any:
    right, asked, hits, rare, asked_rare = tallies
    return (right + asked_rare * 2 * hits / (rare or 1)) / (asked + asked_rare or 1)


def question_fit(held_out: HeldOut, recipe: float | str, counts: _Ints) -> QuestionFit:
    question = held_out.question
    names = getattr(question, "level_names", None) or question.options
    by_name = zip(names, counts.tolist(), strict=True)
    rare = {name: count for name, count in by_name if count < MIN_LABELS_AN_OPTION}
    return QuestionFit(question.type, recipe, figures([held_out]), rare)


def figures(parts: Collection[HeldOut]) -> Metrics:
    groups = _groups(parts)
    right = np.concatenate([part.picked == part.labels for part in parts])
    distinct = sum(len(np.unique(part.groups)) for part in parts)
    hits, sizes = np.bincount(groups, right).astype(float), np.bincount(groups).astype(float)
    rare = [part for part in parts if part.commonest is not None]
    by_f1 = 2 * len(rare) > len(parts)
    return Metrics(
        len(right),
        float(right.mean()),
        share_interval(hits, sizes, 1, len(right) / distinct),
        *_f1_with_interval(rare if by_f1 else parts),
        by_f1=by_f1,
        floor=sum(int(np.bincount(part.labels).max()) for part in parts) / len(right),
        constant=advantage(parts, list(map(_best_constant, parts))),
    )


def _best_constant(part: HeldOut) -> HeldOut:
    counts = np.bincount(part.labels, minlength=len(part.question.options))
    if part.commonest is not None:
        counts[part.commonest] = -1
    picked = np.full_like(part.labels, counts.argmax())
    return HeldOut(part.question, part.groups, part.labels, picked, part.commonest)


def _f1_with_interval(parts: Collection[HeldOut]) -> tuple[float | None, Interval | None]:
    """Return F1 pooled over rare answers or yeses, or else one question's macro-F1."""
    labels = np.concatenate([part.labels for part in parts])
    picked = np.concatenate([part.picked for part in parts])
    if all(part.commonest is not None for part in parts):
        commonest = np.concatenate([np.full_like(part.labels, part.commonest) for part in parts])
        is_right, is_expected, is_given = picked == labels, labels != commonest, picked != commonest
        counted = [is_right & is_expected, is_expected, is_given]
        places, scored = [np.zeros_like(labels)] * 3, np.array([0])
    elif (all_nouls := all(part.question.type == "noul" for part in parts)) or len(parts) == 1:
        counted = [picked == labels, *np.ones((2, len(labels)), bool)]
        places, scored = [labels, labels, picked], np.array([0]) if all_nouls else np.unique(labels)
    else:
        return None, None

    def f1(weights: Any, hit: float = 0, miss: float = 0) -> float:
        hits, expected, given = (
            np.bincount(place, weights * counts, scored.max() + 1)[scored]
            for place, counts in zip(places, counted, strict=True)
        )
        return float(np.mean(2 * (hits + hit) / (expected + given + 2 * hit + miss).clip(1e-9)))

    # A Bayesian bootstrap keeps every option in every resample. A made-up hit and miss join in,
    # so that a clean record is not called certain.
    draw, groups, found = np.random.default_rng(0).exponential, _groups(parts), f1(1.0)
    again = [
        f1(draw(size=groups.max() + 1)[groups], *draw(1 / len(scored), 2))
        for _ in range(_RESAMPLES)
    ]
    low, high = np.quantile(again, [0.025, 0.975])
    return found, (min(float(low), found), max(float(high), found))
