"""A slowdown with its interval, and the three things that it can say."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "regressed", "inconclusive"]


@dataclass(frozen=True)
class Slowdown:
    """The candidate's cost over the baseline's. Above 1 is slower, for throughput too."""

    ratio: float
    interval: tuple[float, float] | None
    confidence: float

    def verdict(self, tolerance: float) -> Verdict:
        if self.interval and self.interval[1] < 1 + tolerance:
            return "pass"
        if self.interval and self.interval[0] > 1 + tolerance:
            return "regressed"
        return "inconclusive"
