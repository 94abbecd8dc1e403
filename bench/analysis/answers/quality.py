"""Accuracy against gold, and agreement between arms."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from statistics import fmean

from bench.analysis.answers.confusion import Counts, confusion, margins
from bench.analysis.intervals import Interval, share_interval, sum_by_unit
from bench.analysis.matching import AnswerPair, Pick, answer_pairs, grouped, per_question
from bench.core.confidence import is_novel
from bench.core.questions import OPEN_TYPES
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
    yes_f1: float | None
    """The F1 of yes over all yes-or-no questions. Where yes is rare, accuracy says little."""


def share_of(
    answers: Sequence[Pick] | Sequence[AnswerPair], hits: Sequence[bool], tests: int = 1
) -> tuple[float, Interval]:
    """Return the share of `hits`, with a confidence interval in which copies count once."""
    distinct = set(map(attrgetter("unit", "question"), answers))
    by_unit = sum_by_unit([answer.unit for answer in answers], hits)
    return sum(hits) / len(hits), share_interval(*by_unit, tests, len(answers) / len(distinct))


def accuracy(picks: Sequence[Pick]) -> Accuracy | None:
    """Score the picks against gold. Return None if none of them has gold."""
    labelled = [pick for pick in picks if pick.gold is not None]
    if not labelled:
        return None
    share, interval = share_of(labelled, [pick.option == pick.gold for pick in labelled])
    nouls = [pick for pick in labelled if pick.type == "noul"]
    balanced, commonest = 0.0, 0
    for some in per_question(labelled).values():
        counts: Counts = Counter([(pick.gold, pick.option) for pick in some])
        golds, _ = margins(counts)
        balanced += len(some) * fmean(counts[gold, gold] / times for gold, times in golds.items())
        commonest += max(golds.values())
    return Accuracy(
        labelled=len(labelled),
        accuracy=share,
        accuracy_interval=interval,
        balanced_accuracy=balanced / len(labelled),
        floor=commonest / len(labelled),
        yes_f1=confusion(((pick.gold, pick.option) for pick in nouls), "noul").f1,
    )


def accuracy_by_question(picks: Sequence[Pick]) -> dict[str, Accuracy]:
    """Score each labelled question that was asked more than once."""
    groups = per_question(picks).items()
    return {name: found for name, some in groups if len(some) > 1 and (found := accuracy(some))}


MIN_SIGNIFICANT_PICKS = 5
"""The chance that one of two equal arms makes all of so many picks is 1 in 32."""


@dataclass(frozen=True)
class Agreement:
    questions: int
    agreement: float
    agreement_interval: Interval
    kappa: float | None
    """Cohen's kappa, with chance computed for each question. None if chance agreement is 100%."""
    weighted_kappa: float | None
    """Kappa with quadratic weights, over the scores that both arms answered."""
    mean_distance: float | None
    """How many levels apart those scores are, on average."""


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
    share, interval = share_of(pairs, [pair.agrees for pair in pairs])
    chance = sum(map(_agreed_by_chance, _counts_by_question(pairs).values())) / len(pairs)
    scores = [
        pair for pair in pairs if pair.type == "score" and pair.option and pair.against_option
    ]
    distances = [_distance(pair.option, pair.against_option) for pair in scores]
    expected = sum(map(_squares_by_chance, _counts_by_question(scores).values()))
    return Agreement(
        questions=len(pairs),
        agreement=share,
        agreement_interval=interval,
        kappa=(share - chance) / (1 - chance) if chance < 1 else None,
        weighted_kappa=1 - sum(steps**2 for steps in distances) / expected if expected else None,
        mean_distance=sum(distances) / len(distances) if distances else None,
    )


def record_agreement(pairs: Sequence[AnswerPair]) -> tuple[float, Interval]:
    """Return the share of cases on which every answer agrees, with its interval."""
    differing = {id(pair.case) for pair in pairs if not pair.agrees}
    units = {id(pair.case): pair.unit for pair in pairs}
    hits, sizes = sum_by_unit(list(units.values()), [case not in differing for case in units])
    return 1 - len(differing) / len(units), share_interval(hits, sizes, 1, float(sizes.mean()))


def breakdown(
    pairs: Sequence[AnswerPair],
) -> tuple[Agreement, dict[str, Agreement], dict[str, Agreement]]:
    """Return the agreement overall, by question type, and by each question that recurs."""
    overall = agreement(pairs)

    def of(some: Sequence[AnswerPair]) -> Agreement:
        return overall if len(some) == len(pairs) else agreement(some)

    types = grouped(pairs, lambda pair: pair.type).items()
    questions = per_question(pairs).items()
    by_question = {question: of(some) for question, some in questions if len(some) > 1}
    return overall, {kind: of(some) for kind, some in types}, by_question


def by_option(pairs: Sequence[AnswerPair]) -> list[OptionAgreement]:
    """Return the agreement on each option, lowest first. Ties go to the commonest option."""
    found = []
    closed = [pair for pair in pairs if pair.type not in OPEN_TYPES]
    for question, counts in _counts_by_question(closed).items():
        ours, theirs = margins(counts)
        for option in ours | theirs:
            if option is not None and counts.total() > 1:
                picks = ours[option], theirs[option], counts[option, option]
                share = 2 * counts[option, option] / (ours[option] + theirs[option])
                found.append(OptionAgreement(question, option, *picks, share))
    return sorted(found, key=lambda one: (one.agreement, -one.picked - one.against_picked))


def never_picked(pairs: Sequence[AnswerPair]) -> list[OptionAgreement]:
    """Find the options that one arm never picks, and the other picks significantly often."""
    answered = [
        pair for pair in pairs if pair.option is not None and pair.against_option is not None
    ]
    found = [one for one in by_option(answered) if not (one.picked and one.against_picked)]
    if not found:
        return []
    cases = Counter(  # the repeats of a case are no further evidence
        (question, option)
        for _, question, option in {
            (pair.unit, pair.question, option)
            for pair in answered
            for option in (pair.option, pair.against_option)
        }
    )
    return [one for one in found if cases[one.question, one.option] >= MIN_SIGNIFICANT_PICKS]


def self_agreement(cases: Sequence[CaseRow]) -> Agreement | None:
    """Compare each repeat of a case with its first answer. Return None without repeats."""
    repeats = grouped(sorted(cases, key=lambda case: case.repeat), lambda case: case.id).values()
    pairs = list(answer_pairs((first, later) for first, *rest in repeats for later in rest))
    return agreement(pairs) if pairs else None


def _counts_by_question(pairs: Sequence[AnswerPair]) -> dict[str, Counts]:
    found: defaultdict[str, Counts] = defaultdict(Counter)
    counted = Counter(map(attrgetter("question", "option", "against_option"), pairs))
    for (question, option, against_option), times in counted.items():
        found[question][option, against_option] = times
    return found


def _agreed_by_chance(counts: Counts) -> float:
    ours, theirs = margins(counts)
    products = (ours[option] * theirs[option] for option in ours if option is not None)
    return sum(products) / counts.total()


def _squares_by_chance(counts: Counts) -> float:
    ours, theirs = margins(counts)
    squares = (ours[a] * theirs[b] * _distance(a, b) ** 2 for a, b in product(ours, theirs))
    return sum(squares) / counts.total()


def _distance(level: str | None, other: str | None) -> int:
    return abs(int(level or 0) - int(other or 0))


def novel_share(cases: Sequence[CaseRow]) -> float | None:
    """Return the share of states that the arm called novel, or None if it called none so."""
    novel = sum(is_novel(case.first_answers or case.answers) for case in cases)
    return novel / len(cases) if novel else None
