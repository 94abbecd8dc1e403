"""How well an arm's probabilities are calibrated, and the temperature that would mend them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.optimize import minimize_scalar

from bench.analysis.intervals import Floats
from bench.analysis.matching import Pick, first_half, unit_of
from bench.core.answers import probabilities_of

BINS = 10
MIN_QUESTIONS_TO_FIT = 10
TEMPERATURE_RANGE = (0.05, 100.0)

_TINY = float(np.finfo(float).eps)  # keeps the log loss finite, as scikit-learn does


@dataclass(frozen=True)
class Bin:
    questions: int
    probability: float
    """The mean probability of the option that was picked."""
    accuracy: float


@dataclass(frozen=True)
class Temperature:
    """A temperature fitted on half of the cases, with the log losses of the other half."""

    value: float
    """The value for the arm key `temperature`. It includes any that the run already had."""
    log_loss_before: float
    log_loss_after: float


@dataclass(frozen=True)
class Calibration:
    questions: int
    brier: float
    """Squared error summed over a question's options, from 0 to 2."""
    log_loss: float
    calibration_error: float
    bins: list[Bin]
    temperature: Temperature | None


class _Forecasts:
    """The probabilities of many questions' options, concatenated."""

    def __init__(self, rows: Sequence[tuple[Pick, dict[str, float]]]) -> None:
        self.widths = np.array([len(shares) for _, shares in rows])
        self.starts = np.cumsum(self.widths) - self.widths
        self.shares = np.fromiter(chain.from_iterable(s.values() for _, s in rows), float)
        self.gold = np.array([shares.get(pick.gold or "", 0.0) for pick, shares in rows])
        self.top = np.maximum.reduceat(self.shares, self.starts)
        with np.errstate(divide="ignore"):
            self._logs = np.log(self.shares / np.repeat(self.top, self.widths))
            self._gold_logs: Floats = np.log(self.gold / self.top)

    def gold_at(self, temperature: float) -> Floats:
        """Return gold's log-probability for each question, after temperature scaling."""
        totals: Floats = np.add.reduceat(np.exp(self._logs / temperature), self.starts)
        return self._gold_logs / temperature - np.log(totals)

    def log_loss(self, temperature: float = 1) -> float:
        return float(-np.maximum(self.gold_at(temperature), math.log(_TINY)).mean())


def calibration(picks: Sequence[Pick], temperature: float = 1) -> Calibration | None:
    """Measure an arm's calibration. Return None without gold, or without probabilities.

    `temperature` is the one that the run already used.
    """
    rows = [
        (pick, shares)
        for pick in picks
        if pick.gold is not None and pick.option is not None
        if (shares := probabilities_of(pick.case.answers[pick.question]))
    ]
    if not rows:
        return None
    forecasts = _Forecasts(rows)
    if np.isin(forecasts.shares, (0, 1)).all():
        return None
    claimed = np.array([shares[pick.option or ""] for pick, shares in rows])
    bins = _bins(claimed, np.array([pick.option == pick.gold for pick, _ in rows], float))
    gaps = (one.questions * abs(one.probability - one.accuracy) for one in bins)
    return Calibration(
        questions=len(rows),
        brier=float(np.square(forecasts.shares).sum() - 2 * forecasts.gold.sum()) / len(rows) + 1,
        log_loss=forecasts.log_loss(),
        calibration_error=sum(gaps) / len(rows),
        bins=bins,
        temperature=_fit_temperature(rows, temperature),
    )


def _bins(top: Floats, right: Floats) -> list[Bin]:
    index = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], top)
    members = (index == number for number in np.unique(index))
    return [Bin(int(m.sum()), float(top[m].mean()), float(right[m].mean())) for m in members]


def _fit_temperature(
    rows: Sequence[tuple[Pick, dict[str, float]]], already: float
) -> Temperature | None:
    chosen = first_half(pick.case for pick, _ in rows)
    # No temperature can lift a probability of zero, so such questions have no say in the fit.
    fitting = [(p, s) for p, s in rows if unit_of(p.case) in chosen and s.get(p.gold or "")]
    held_out = [row for row in rows if unit_of(row[0].case) not in chosen]
    if min(len(fitting), len(held_out)) < MIN_QUESTIONS_TO_FIT:
        return None
    fit, check = _Forecasts(fitting), _Forecasts(held_out)
    best = minimize_scalar(
        lambda log_value: -fit.gold_at(math.exp(log_value)).mean(),
        bounds=(math.log(TEMPERATURE_RANGE[0]), math.log(TEMPERATURE_RANGE[1])),
        method="bounded",
        options={"xatol": 1e-3},
    )
    value = math.exp(best.x)
    return Temperature(already * value, check.log_loss(), check.log_loss(value))
