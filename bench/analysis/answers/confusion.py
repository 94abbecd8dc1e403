"""One question's confusion table, with its precision, recall and F1."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from bench.core.questions import FieldType

Counts = Counter[tuple[str | None, str | None]]
"""How often each pair of options occurred together. None stands for a failed case."""


@dataclass(frozen=True)
class Cell:
    expected: str | None
    picked: str | None
    times: int


@dataclass(frozen=True)
class OptionScore:
    option: str
    expected: int
    picked: int
    precision: float | None
    recall: float | None
    f1: float


@dataclass(frozen=True)
class Confusion:
    """One arm's answers against the expected ones, which are gold or another arm's answers."""

    type: FieldType
    cells: list[Cell]
    """The commonest first."""
    options: list[OptionScore]
    """Those that were expected or picked."""
    macro_f1: float | None
    f1: float | None
    """The F1 of yes for a yes-or-no question, and otherwise the macro-F1."""


def confusion(answers: Iterable[tuple[str | None, str | None]], kind: FieldType) -> Confusion:
    """Build the table from pairs of an expected option and the option that was picked."""
    counts = Counter(answers)
    expected, picked = margins(counts)
    scores = {
        option: _score(option, counts[option, option], expected[option], picked[option])
        for option in sorted(option for option in expected | picked if option is not None)
    }
    macro_f1 = fmean(score.f1 for score in scores.values()) if scores else None
    yes_f1 = scores["true"].f1 if "true" in scores else None
    cells = [Cell(*options, times) for options, times in counts.most_common()]
    return Confusion(
        kind, cells, [*scores.values()], macro_f1, yes_f1 if kind == "noul" else macro_f1
    )


def margins(counts: Counts) -> tuple[Counter[str | None], Counter[str | None]]:
    """Return the row totals and the column totals."""
    firsts: Counter[str | None] = Counter()
    seconds: Counter[str | None] = Counter()
    for (first, second), times in counts.items():
        firsts[first] += times
        seconds[second] += times
    return firsts, seconds


def _score(option: str, hits: int, expected: int, picked: int) -> OptionScore:
    precision = hits / picked if picked else None
    recall = hits / expected if expected else None
    return OptionScore(option, expected, picked, precision, recall, 2 * hits / (expected + picked))
