"""95% intervals whose unit is the case or the block, never the single question or request.

Each rests on the jackknife: the figure is worked out again with one unit left out at a time.
`tests` widens an interval, so that so many of them all hold at once (Bonferroni's correction).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Floats = NDArray[np.float64]
Interval = tuple[float, float]

_TAIL = 0.025


def sum_by_case(case_numbers: Sequence[int], *columns: Sequence[bool]) -> list[Floats]:
    """Each column's sum by case, and then the cases' sizes. Repeats of a case share its number."""
    case = np.array(case_numbers, dtype=np.intp)
    sums = [np.bincount(case, weights).astype(float) for weights in (*columns, None)]
    return [each[sums[-1] > 0] for each in sums]


def ratio_interval(numerators: Floats, denominators: Floats) -> Interval:
    """For a ratio of two sums over paired blocks."""
    ratio = float(numerators.sum() / denominators.sum())
    reach = math.exp(
        _student(len(numerators))
        * math.sqrt(_jackknife_variance(np.log(_left_out(numerators, denominators))))
    )
    return ratio / reach, ratio * reach


def share_interval(hits: Floats, sizes: Floats, tests: int = 1) -> Interval:
    """For the share of hits among questions, given hits and questions by case.

    This is Wilson's interval on the number of independent questions that the sample is worth.
    """
    total = float(sizes.sum())
    share = float(hits.sum()) / total
    observed = _jackknife_variance(_left_out(hits, sizes)) * total**2 if len(sizes) > 1 else 0.0
    independent = total * share * (1 - share)
    clumping = _clumping(observed, independent, sizes) if len(sizes) > 1 else total
    return wilson_interval(share, total / clumping, tests)


def wilson_interval(share: float, trials: float, tests: int = 1) -> Interval:
    pull = float(ndtri(_TAIL / tests)) ** 2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return (0.0 if share == 0 else centre - reach), (1.0 if share == 1 else centre + reach)


def difference_interval(wins: Floats, losses: Floats, sizes: Floats, tests: int = 1) -> Interval:
    """For a paired difference of shares, given by case how often only one arm was right.

    As in Bonett and Price's interval, one made-up win and one made-up loss join the sample, so
    that two arms that never differed are not declared equal.
    """
    net = wins - losses
    made_up = _clumping(float(np.square(net).sum()), float(wins.sum() + losses.sum()), sizes)
    net, padded = np.append(net, [made_up, -made_up]), np.append(sizes, [made_up, made_up])
    centre = float(net.sum() / padded.sum())
    reach = _student(len(net), tests) * math.sqrt(_jackknife_variance(_left_out(net, padded)))
    return max(-1.0, centre - reach), min(1.0, centre + reach)


def _clumping(observed: float, independent: float, sizes: Floats) -> float:
    """The design effect: how many questions behave as one.

    Until the sample shows otherwise, all the questions of a case are taken to move together.
    """
    case_size = float(np.square(sizes).sum() / sizes.sum())
    return min(case_size, max(1.0, (observed + case_size) / (independent + 1)))


def _left_out(numerators: Floats, denominators: Floats) -> Floats:
    ratios: Floats = (numerators.sum() - numerators) / (denominators.sum() - denominators)
    return ratios


def _jackknife_variance(left_out: Floats) -> float:
    return float((len(left_out) - 1) * left_out.var())


def _student(units: int, tests: int = 1) -> float:
    return float(stdtrit(units - 1, 1 - _TAIL / tests))
