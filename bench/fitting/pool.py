"""Learn the options' centres from unlabelled states, by self-training."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.neighbors import kneighbors_graph

from bench.fitting.features import Floats, Linear, Matrix, unit

_ROUNDS = 3
_NEIGHBOURS = 10
_TEMPERATURE = 0.045
_GUESS_WEIGHT = 0.3
"""Of a sure guess, where a label weighs 1."""
_SHRINKAGE = 3
_LOPSIDED = 10
_LENGTH = 20
"""Turns a centre's score into about a logit."""


@dataclass(frozen=True)
class Pool:
    embeddings: Floats
    """[state, feature], of length 1. They are the first columns of the labelled cases' features."""

    def scorer(self, features: Floats, picked: Floats) -> Linear:
        """Return logits from centres, which move towards the states that are guessed for them.

        `picked` is [case, option], and has a case for each option.
        """
        pool, width = self.embeddings, self.embeddings.shape[1]
        known = unit(features[:, :width])
        cosines = pool @ unit(picked.T @ known).T
        scale = max(1 - float(cosines.mean()), 1e-6)
        # A state that fits no option is far less near to its guess than that option's best state.
        above = (cosines - cosines.mean()).clip(0)
        fit = (2 * above / above.max(0).clip(1e-6)).clip(max=1) ** 2
        points = np.vstack([known, pool])
        scores: Floats = cosines / scale
        for _ in range(_ROUNDS):
            guesses = self._guesses(scores / _TEMPERATURE + np.log(picked.sum(0)) / 2)
            centres = _centres(points, np.vstack([picked, _GUESS_WEIGHT * fit * guesses]), scale)
            scores = centres(pool)
        weight = np.pad(centres.weight, [(0, features.shape[1] - width), (0, 0)])
        return Linear(_LENGTH * weight, _LENGTH * centres.bias)

    def head(self, options: Floats) -> Linear:
        """Make a head without labels. It is as sure, on average, as the options' text alone."""
        width = self.embeddings.shape[1]
        if self.is_lopsided(options):
            plain = self.text_head(options)
            return Linear(np.pad(plain.weight, [(0, options.shape[1] - width), (0, 0)]), plain.bias)
        scorer = self.scorer(options, np.eye(len(options), dtype=np.float32))
        wanted = softmax(self.text_head(options)(self.embeddings), axis=1).max(1).mean()
        logits = self.embeddings @ scorer.weight[:width] + scorer.bias
        factor = minimize_scalar(
            lambda factor: abs(softmax(factor * logits, axis=1).max(1).mean() - wanted),
            bounds=(0, 2),
        ).x
        return Linear(factor * scorer.weight, factor * scorer.bias)

    def is_lopsided(self, options: Floats) -> bool:
        """Return whether one option's text draws far more states than the median option's does.

        The rare options then take over clusters of the common one, and no label would show it.
        """
        guesses = self.text_head(options)(self.embeddings).argmax(1)
        counts = np.sort(np.bincount(guesses, minlength=len(options)))
        return bool(counts[-1] > max(_LOPSIDED * counts[(len(counts) - 1) // 2], len(guesses) / 5))

    def text_head(self, options: Floats) -> Linear:
        """Return logits from the options' text alone, as `embed` does."""
        directions = unit(options[:, : self.embeddings.shape[1]]).T
        scale = max(1 - float((self.embeddings @ directions).mean()), 1e-6)
        return Linear(directions / scale / _TEMPERATURE, np.zeros(len(options), np.float32))

    def _guesses(self, logits: Floats) -> Floats:
        """Return pseudo-labels: the squared probability of each state's likeliest option."""
        shares = softmax(logits, axis=1)
        # A root, so that no option swallows the others, and yet options may be unequal in number.
        shares /= shares.mean(0).clip(1e-6) ** 0.25
        shares /= shares.sum(1, keepdims=True)
        shares = (shares + self._neighbours @ shares) / 2
        return np.where(shares == shares.max(1, keepdims=True), shares**2, 0).astype(np.float32)

    @cached_property
    def _neighbours(self) -> Matrix:
        """[state, state]: it takes the mean over each state's nearest others."""
        centred = unit(self.embeddings - self.embeddings.mean(0))
        return kneighbors_graph(centred, _NEIGHBOURS) / _NEIGHBOURS


def _centres(points: Floats, weights: Floats, scale: float) -> Linear:
    """Score by the cosine to each option's mean, where noise within options counts less."""
    mass = weights.sum(0)[:, None]
    means = weights.T @ points / mass
    # The pool's own mean would lie on its commonest option.
    origin = means.mean(0)
    within = (points.T * weights.sum(1)) @ points - means.T @ (means * mass)
    penalty = _SHRINKAGE * np.trace(within) / len(within) + 0.1 * scale
    apart = (means - origin).T
    directions = np.linalg.solve(within + penalty * np.eye(len(within), dtype=np.float32), apart)
    directions /= np.sqrt((apart * directions).sum(0).clip(1e-12))
    directions /= (np.linalg.norm(directions, axis=0).mean() or 1) * scale**0.5
    return Linear(directions, -origin @ directions)
