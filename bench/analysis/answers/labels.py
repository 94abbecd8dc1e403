"""Apply a person's labels for disputed cases to stored answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

from scipy.special import chdtrc

from bench.analysis.matching import AnswerPair, per_question
from bench.results.rows import Run

_IMPLAUSIBLE = 0.001
_ONE_SIDED = 0.95


@dataclass(frozen=True)
class SheetLabels:
    options: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By case hash and question."""
    drawn_from: frozenset[str] = frozenset()
    """The runs whose disputes the sheet listed in full. It is a random sample only of those."""


NO_LABELS = SheetLabels()


def with_labels(
    pairs: Sequence[AnswerPair], labels: SheetLabels, *runs: Run
) -> Sequence[AnswerPair]:
    """Overrule gold with the labels, and mark those that may stand for the unlabelled disputes."""
    if not labels.options:
        return pairs
    is_their_sheet = all(run.header.run in labels.drawn_from for run in runs)
    random = {
        question: is_their_sheet and _look_random(disputes, labels)
        for question, disputes in per_question(pair for pair in pairs if not pair.agrees).items()
    }

    def labelled(pair: AnswerPair) -> AnswerPair:
        option = labels.options.get((pair.case.case_hash, pair.question))
        if option is None:
            return pair
        is_sample = random.get(pair.question) and pair.gold is None and not pair.agrees
        return pair._replace(gold=option, source="sample" if is_sample else "sheet")

    return list(map(labelled, pairs))


def _look_random(disputes: Sequence[AnswerPair], labels: SheetLabels) -> bool:
    """Return whether the labelled rows are the sheet's first, or show no selection bias."""
    by_hash = {pair.case.case_hash: pair for pair in disputes if pair.gold is None}
    distinct = [by_hash[digest] for digest in sorted(by_hash)]
    given = [labels.options.get((pair.case.case_hash, pair.question)) for pair in distinct]
    chosen = list(compress(distinct, given))
    if all(given[: len(chosen)]):
        return True
    wins = sum(pair.option == label for pair, label in zip(distinct, given, strict=True) if label)
    if wins > _ONE_SIDED * len(chosen):
        return False
    # A chi-squared test of whether being labelled depends on either arm's answer.
    share = len(chosen) / len(distinct)
    for side in ("option", "against_option"):
        totals = Counter(getattr(pair, side) for pair in distinct)
        seen = Counter(getattr(pair, side) for pair in chosen)
        statistic = sum(
            (seen[option] - share * total) ** 2 / (share * (1 - share) * total)
            for option, total in totals.items()
        )
        if len(totals) > 1 and chdtrc(len(totals) - 1, statistic) < _IMPLAUSIBLE:
            return False
    return True
