"""95% confidence intervals whose sampling unit is the distinct state or the block.

Each rests on the jackknife: the figure is computed again with one unit left out at a time. `tests`
widens an interval, so that so many of them all hold at once (Bonferroni's correction).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

Floats = NDArray[np.float64]
Interval = tuple[float, float]

_TAIL = 0.025
_PSEUDO_COUNT = math.log(20) / (1 - float(ndtri(_TAIL)))
"""Just over 1, so that a clean record gives the rule of three: 300 cases rule out 1 in 100."""


def sum_by_unit(units: Sequence[int], hits: Sequence[bool]) -> tuple[Floats, Floats]:
    """Count the hits and the trials of each unit of evidence."""
    sizes = np.bincount(units).astype(float)
    return np.bincount(units, hits).astype(float)[sizes > 0], sizes[sizes > 0]


def ratio_interval(numerators: Floats, denominators: Floats) -> Interval:
    """Return the interval of a ratio of two sums over paired blocks."""
    ratio = float(numerators.sum() / denominators.sum())
    half_width = math.exp(
        _t_quantile(len(numerators))
        * math.sqrt(_jackknife_variance(np.log(_leave_one_out(numerators, denominators))))
    )
    return ratio / half_width, ratio * half_width


def share_interval(hits: Floats, sizes: Floats, tests: int = 1, copies: float = 1) -> Interval:
    """Return the interval of the share of hits, given the hits and the questions of each unit.

    This is Wilson's interval on the effective sample size. `copies` is how often a unit asks each
    question, and those askings never count as more than one.
    """
    total = float(sizes.sum())
    share = float(hits.sum()) / total
    if len(sizes) == 1:
        return wilson_interval(share, 1, tests)
    observed = _jackknife_variance(_leave_one_out(hits, sizes)) * total**2
    # Until the sample shows otherwise, all the questions of a unit are taken to move together.
    design_effect = (observed + float(sizes.mean())) / (total * share * (1 - share) + 1)
    most = float(np.square(sizes).sum()) / total
    return wilson_interval(share, total / min(most, max(copies, design_effect)), tests)


def wilson_interval(share: float, trials: float, tests: int = 1) -> Interval:
    z2_per_trial = float(ndtri(_TAIL / tests)) ** 2 / trials
    centre = (share + z2_per_trial / 2) / (1 + z2_per_trial)
    half_width = math.sqrt(z2_per_trial * share * (1 - share) + z2_per_trial**2 / 4) / (
        1 + z2_per_trial
    )
    return (0.0 if share == 0 else centre - half_width), (
        1.0 if share == 1 else centre + half_width
    )


def difference_interval(net: Floats, sizes: Floats, tests: int = 1, unseen: float = 0) -> Interval:
    """Return the interval of a paired difference of shares, given each unit's net wins.

    A pseudo-unit of all losses joins the sample for the lower end, and one of all wins for the
    upper, so that two arms that never differed are not declared equal. `unseen` enlarges that unit.
    """
    size = float(sizes.mean())
    padded_sizes, ends = np.append(sizes, size), []
    for sign in (-1, 1):
        padded = np.append(net, sign * _PSEUDO_COUNT * (size + unseen))
        error = math.sqrt(_jackknife_variance(_leave_one_out(padded, padded_sizes)))
        ends.append(
            float(padded.sum() / padded_sizes.sum())
            + sign * _t_quantile(len(padded), tests) * error
        )
    return max(-1.0, ends[0]), min(1.0, ends[1])


def _leave_one_out(numerators: Floats, denominators: Floats) -> Floats:
    ratios: Floats = (numerators.sum() - numerators) / (denominators.sum() - denominators)
    return ratios


def _jackknife_variance(left_out: Floats) -> float:
    return float((len(left_out) - 1) * left_out.var())


def _t_quantile(units: int, tests: int = 1) -> float:
    return float(stdtrit(units - 1, 1 - _TAIL / tests))
