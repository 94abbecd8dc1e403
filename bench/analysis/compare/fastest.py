"""Which of several arms is the fastest, among those that are not shown to be less accurate."""

import math
from typing import NamedTuple

from bench.analysis.answers.switch import sign_test
from bench.analysis.compare.verdict import ArmMetrics, PairMetrics, Verdict


class Fastest(NamedTuple):
    arm: ArmMetrics
    against_next: PairMetrics | None
    faster: list[str]
    """The arms that are faster still, but less accurate."""
    has_gold: bool


def fastest(verdict: Verdict) -> Fastest | None:
    """Pick that arm, judging each ratio by the worse of first askings and all askings.

    Arms that were asked fewer questions are left out.
    """
    whole = {arm.label: arm for arm in verdict.arms if not arm.declined}
    ratios: dict[str, dict[str, float]] = {}
    pairs = {}
    for pair in verdict.pairs:
        one, other = pair.label, pair.against_label
        found = [reading.ratio for reading in pair.speed.readings if reading.ratio]
        if found and one in whole and other in whole:
            ratios.setdefault(one, {})[other] = min(found)
            ratios.setdefault(other, {})[one] = 1 / max(found)
            pairs[one, other] = pairs[other, one] = pair
    if not (sound := [label for label in ratios if not _is_less_accurate(verdict, whole[label])]):
        return None
    best = max(sound, key=lambda one: min(ratios[one].get(other, math.inf) for other in sound))
    nearest = min(sound, key=lambda other: ratios[best].get(other, math.inf))
    faster = [label for label in ratios if label not in sound and ratios[label].get(best, 0) > 1]
    has_gold = any(pair.accuracy_difference for pair in verdict.pairs)
    return Fastest(whole[best], pairs.get((best, nearest)), faster, has_gold)


def _is_less_accurate(verdict: Verdict, arm: ArmMetrics) -> bool:
    for pair in verdict.pairs:
        low, high = pair.accuracy_difference.interval if pair.accuracy_difference else (0, 0)
        if (arm.label == pair.label and high < 0) or (arm.label == pair.against_label and low > 0):
            return True
    # A paired difference never counts a baseline's failures against it.
    others = [other for other in verdict.arms if arm.gold and other.gold]
    return any(sign_test(other.failed, arm.failed) <= 0.025 for other in others)
