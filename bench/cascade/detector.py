"""A test that a rate has risen above its budget, which stays valid however often one looks.

The evidence is a likelihood ratio against the budget, averaged over the moment at which the rate
rose and over how far: a Shiryaev–Roberts statistic whose weights sum to 1. While the rate is within
the budget it is a non-negative supermartingale, so by Ville's inequality the chance that it *ever*
reaches 1/a is at most a, the rate of false alarms.
"""

from dataclasses import dataclass, field

FALSE_ALARM_RATE = 0.01

_RISES = (1.2, 2, 4, 10)
"""The alternatives: how many times the odds of a change exceed those at the budget."""
_HORIZON = 10_000
"""Half of the weight is on a rise within this many samples, and the rest on all later ones."""
_SUSPICIOUS_FACTOR = 13
"""One change lifts the steepest ratio tenfold at most, so this takes two that are close."""


@dataclass
class Detector:
    budget: float
    sampled: int = 0
    changed: int = 0
    ratios: list[float] = field(default_factory=lambda: [0.0] * len(_RISES))
    """For each rise: the weighted likelihood ratios of its having begun at any sample so far."""
    is_broken: bool = False
    is_blind: bool = False
    """Whether the alarm is because audits got no reply, and not because of a proven rise."""

    def observe(self, changed: bool) -> None:
        if self.is_broken:
            return
        weight = self._next_weight
        self.sampled += 1
        self.changed += changed
        self.ratios = [
            (ratio + weight) * (rise if changed else 1) / (1 + self.budget * (rise - 1))
            for ratio, rise in zip(self.ratios, _RISES, strict=True)
        ]
        evidence = sum(self.ratios) / len(_RISES) + _HORIZON / (_HORIZON + self.sampled)
        self.is_broken = evidence >= 1 / FALSE_ALARM_RATE

    @property
    def is_suspicious(self) -> bool:
        """Whether the latest samples look like a steep rise, which more of them would settle."""
        usual = 1 + 1 / (self.budget * (_RISES[-1] - 1))  # where a clean record settles
        return self.ratios[-1] > _SUSPICIOUS_FACTOR * usual * self._next_weight

    @property
    def _next_weight(self) -> float:
        return _HORIZON / ((_HORIZON + self.sampled) * (_HORIZON + self.sampled + 1))
