"""Answers against gold and against each other."""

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
    """Over all nouls. Where yes is rare, accuracy can't tell an arm from one that says only no."""


def share_of(
    answers: Sequence[Pick] | Sequence[AnswerPair], hits: Sequence[bool], tests: int = 1
) -> tuple[float, Interval]:
    """The share of `hits` among `answers`, with an interval in which copies count as one."""
    distinct = set(map(attrgetter("unit", "question"), answers))
    by_unit = sum_by_unit([answer.unit for answer in answers], hits)
    return sum(hits) / len(hits), share_interval(*by_unit, tests, len(answers) / len(distinct))


def accuracy(picks: Sequence[Pick]) -> Accuracy | None:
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
    """For the labelled questions that were asked more than once."""
    groups = per_question(picks).items()
    return {name: found for name, some in groups if len(some) > 1 and (found := accuracy(some))}


MIN_PICKS_TO_TELL = 5
"""If either arm were as likely to make a pick, one would make all of these 1 time in 32."""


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
    """The share of cases on which every answer agrees."""
    differing = {id(pair.case) for pair in pairs if not pair.agrees}
    units = {id(pair.case): pair.unit for pair in pairs}
    hits, sizes = sum_by_unit(list(units.values()), [case not in differing for case in units])
    return 1 - len(differing) / len(units), share_interval(hits, sizes, 1, float(sizes.mean()))


def breakdown(
    pairs: Sequence[AnswerPair],
) -> tuple[Agreement, dict[str, Agreement], dict[str, Agreement]]:
    """Overall, by type, and by each question that was asked more than once."""
    overall = agreement(pairs)

    def of(some: Sequence[AnswerPair]) -> Agreement:
        return overall if len(some) == len(pairs) else agreement(some)

    types = grouped(pairs, lambda pair: pair.type).items()
    questions = per_question(pairs).items()
    by_question = {question: of(some) for question, some in questions if len(some) > 1}
    return overall, {kind: of(some) for kind, some in types}, by_question


def by_option(pairs: Sequence[AnswerPair]) -> list[OptionAgreement]:
    """The worst first, and of those the commonest."""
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
    """Options that one arm never picks, though the other does too often for that to be chance."""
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
    return [one for one in found if cases[one.question, one.option] >= MIN_PICKS_TO_TELL]


def self_agreement(cases: Sequence[CaseRow]) -> Agreement | None:
    """Each later repeat of a case against its first."""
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
    """None if the arm called no state novel."""
    novel = sum(is_novel(case.first_answers or case.answers) for case in cases)
    return novel / len(cases) if novel else None
