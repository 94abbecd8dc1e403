"""Turn a classifier's scores into logits, by a small linear map fitted on held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logit, softmax

from bench.fitting.features import Floats, Ints, Linear
from bench.fitting.heads import Target

_BIAS_PENALTY = 2.0
_NEVER = -30.0
_ENOUGH_LABELS = 10
_MAX_CASES = 5_000
"""More cases would hardly change so few parameters."""
_F1_STEPS = 5


def calibration(scores: Floats, target: Target, *, has_text: bool) -> Linear:
    """Fit the map from a classifier's scores to calibrated logits.

    It learns how far to trust the scores, and how much each option's rarity should count. For a
    score, it also learns to favour the levels near the predicted mean. An option with no labels is
    never picked, unless the classifier `has_text` for it.
    """
    step = 1 if target.commonest is not None else len(target.rows) // _MAX_CASES + 1
    rows, options, counts = target.rows[::step], target.options, target.counts
    scores, labels = scores[rows].astype(float), target.labels[rows]
    is_possible = (counts > 0) | has_text | (len(labels) == 0)
    never = np.where(is_possible, 0, _NEVER)
    # A handful of labels says little of how common an option is, and includes the case's own.
    least = _ENOUGH_LABELS if has_text else 1
    guessed = np.where(counts > 0, counts, np.median(counts)).clip(least)
    levels = np.linspace(-1, 1, options) * target.is_ordered
    mixes = np.stack([np.eye(options), np.outer(levels, levels)])
    biases = np.eye(options)[counts >= least]
    offsets = np.vstack([np.log(guessed / guessed.sum()), levels**2, biases])
    mixed = np.stack([scores, np.outer(scores @ levels, levels)])
    # Platt's smoothing: a few cases that are all right must not give certainty.
    spread = is_possible / is_possible.sum()
    wanted = (len(labels) * np.eye(options)[labels] + 2 * spread) / (len(labels) + 2)
    strength = np.r_[0.001, 0.01, 0.01, 0.01, np.full(len(biases), _BIAS_PENALTY)]

    def loss(values: Floats) -> tuple[float, Floats]:
        logits = np.tensordot(values[:2], mixed, 1) + values[2:] @ offsets + never
        logs = log_softmax(logits, axis=1)
        excess = np.exp(logs) - wanted
        slopes = np.r_[np.tensordot(mixed, excess), offsets @ excess.sum(0)] + strength * values
        return float(strength @ values**2 / 2 - (wanted * logs).sum()), slopes

    start = np.r_[1.0, np.zeros(len(strength) - 1)]
    bounds = [(1e-3, None), (0, None)] + [(None, None)] * (len(start) - 2)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    return Linear(np.tensordot(best[:2], mixes, 1), best[2:] @ offsets + never)


@dataclass(frozen=True)
class DecisionRule:
    """Turns a classifier's scores into probabilities and a pick."""

    calibrated: Linear
    """From scores to logits."""
    shift: Floats
    """By option. It is added to the logits to pick, and favours rare answers for their F1."""

    @classmethod
    def of(cls, scores: Floats, target: Target, *, has_text: bool) -> "DecisionRule":
        calibrated, shift = calibration(scores, target, has_text=has_text), np.zeros(target.options)
        if target.commonest is not None and len(target.rows):
            shares = softmax(calibrated(scores[target.rows]), axis=1)
            for option in set(np.flatnonzero(target.counts)) - {target.commonest}:
                is_true = target.labels[target.rows] == option
                shift[option] = -logit(_f1_threshold(shares[:, option], is_true))
        return cls(calibrated, shift)

    @property
    def picking(self) -> Linear:
        """From scores to logits, of which the highest is the pick."""
        return Linear(self.calibrated.weight, self.calibrated.bias + self.shift)


def _f1_threshold(probabilities: Floats, is_true: Ints) -> float:
    """Find the threshold that maximises F1, which is half of that F1 (Lipton et al. 2014).

    A search over thresholds would overfit.
    """
    threshold = base_rate = min(float(is_true.mean()), 0.5)
    for _ in range(_F1_STEPS):
        is_picked = probabilities > threshold
        threshold = max(base_rate, (is_picked & is_true).sum() / (is_picked.sum() + is_true.sum()))
    return threshold


def shared_correction(
    logits: Mapping[str, Floats], targets: Mapping[str, Target]
) -> dict[str, Linear]:
    """Fit one scale for all questions' logits, and one shift for all rare answers."""
    is_rare = {
        name: (np.arange(target.options) != target.commonest) * (target.commonest is not None)
        for name, target in targets.items()
    }

    def loss(values: Floats) -> float:
        total = float((values[0] - 1) ** 2 + values[1] ** 2)
        for name, target in targets.items():
            logs = log_softmax(values[0] * logits[name] + values[1] * is_rare[name], axis=1)
            total -= logs[target.rows, target.labels[target.rows]].clip(_NEVER / 2).sum()
        return total

    scale, shift = minimize(loss, np.array([1.0, 0]), bounds=[(0.05, 5), (-5, 5)]).x
    return {name: Linear(scale * np.eye(len(rare)), shift * rare) for name, rare in is_rare.items()}


def held_out_picks(scores: Floats, target: Target, folds: Ints, *, has_text: bool) -> Ints:
    """Pick each case's option, by a rule that was fitted only on the other folds."""
    picks = np.zeros(len(folds), np.int64)
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)
        to_logits = DecisionRule.of(scores[others], target.at(others), has_text=has_text).picking
        picks[folds == fold] = to_logits(scores[folds == fold]).argmax(1)
    return picks


def log_losses(scores: Floats, target: Target, *, has_text: bool) -> Floats:
    """Return each case's log loss after calibration. An unlabelled case has 0."""
    logs = log_softmax(calibration(scores, target, has_text=has_text)(scores), axis=1)
    losses = np.zeros(len(scores))
    losses[target.rows] = -logs[target.rows, target.labels[target.rows]]
    return losses
