"""Detect a state that is unlike those learned, by its distance to the nearest option's centre.

Between dense vectors it is a Mahalanobis distance, which discounts the ways in which the learned
states vary. Between TF-IDF's it follows the cosine. No single case's vector is kept.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.fitting.features import LEAST_TERM_STATES, Floats, Ints, Matrix, unit

FALSE_ALARMS = 0.045
"""The share of held-out cases that is flagged."""

_AXES = 128
_NARROW = 0.7
_SHRINKAGE = 10
_MAX_CASES = 5_000
_UNREAD_BYTES = 6
"""A short word in any script: 3 Russian letters, or 2 Chinese characters."""
_STRAY_SYMBOLS = 2


@dataclass(frozen=True)
class Centres:
    origin: Floats
    centres: Floats
    """[feature, centre]"""
    axes: Floats
    """[feature, axis]: how much of a difference along each is forgiven."""

    @classmethod
    def of(cls, features: Matrix, labels: Ints) -> "Centres":
        """Compute a centre for each label, and the axes along which the cases vary."""
        step = len(labels) // _MAX_CASES + 1
        features, members = features[::step], np.unique(labels[::step], return_inverse=True)[1]
        picked = np.eye(members.max() + 1, dtype=np.float32)[members]
        if not isinstance(features, np.ndarray):
            centres = unit(picked.T @ features).T
            return cls(np.zeros(0), centres, np.zeros((0, 0)))
        mean = features.mean(0)
        # Some models put all texts in one narrow cone, whose axis says nothing.
        is_narrow = np.linalg.norm(unit(features).mean(0)) > _NARROW
        origin = 0.8 * mean if is_narrow else np.zeros_like(mean)
        points = unit(features - origin)
        centres = points.T @ picked / picked.sum(0)
        within = points - picked @ centres.T
        variances, axes = np.linalg.eigh(within.T @ within)
        largest = variances[-_AXES:].clip(0)
        forgiven = largest / (largest + _SHRINKAGE * variances.mean() + 1e-9)
        return cls(origin, centres, axes[:, -_AXES:] * np.sqrt(forgiven))

    def distances(self, features: Matrix) -> Floats:
        if not self.axes.size:
            return np.asarray(1 - (features @ self.centres).max(1))
        points = unit(features - self.origin)
        along, (centres_along, centres_size) = product(points, self.axes), self._projected
        near = product(points, self.centres) - product(along, centres_along)
        return np.asarray(1 - (along**2).sum(1) + (centres_size - 2 * near).min(1))

    @cached_property
    def _projected(self) -> tuple[Floats, Floats]:
        along = self.axes.T @ self.centres
        return along, (self.centres**2).sum(0) - (along**2).sum(0)


def product(rows: Matrix, weight: Floats) -> Floats:
    """Return `rows @ weight`. One row avoids BLAS, whose threads would go on spinning."""
    is_one = isinstance(rows, np.ndarray) and len(rows) == 1
    found: Floats = np.einsum("sf,fo->so", rows, weight) if is_one else rows @ weight
    return found


def held_out_distances(features: Matrix, labels: Ints, folds: Ints, held: Ints) -> Floats:
    """Return the distances of the cases in the `held` folds from the other folds' centres."""
    distances, unseen = [], features
    if not isinstance(features, np.ndarray):
        # These terms were kept only because the held-out case counted too.
        unseen = features.multiply((features != 0).sum(0) != LEAST_TERM_STATES).tocsr()
    for fold in held:
        inside, outside = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        distances.append(Centres.of(features[inside], labels[inside]).distances(unseen[outside]))
    return np.concatenate(distances)


def threshold(distances: Floats) -> float:
    return float(np.quantile(distances, 1 - FALSE_ALARMS, method="higher"))


def is_partly_unread(text: str, unread: str, *, symbols_matter: bool = False) -> bool:
    """Return whether the `unread` characters are a meaningful part of `text`, or it is empty."""
    letters = "".join(filter(str.isalpha, unread))
    symbols = len(set(unread) - set(letters))
    allowed_symbols = 0 if symbols_matter else _STRAY_SYMBOLS
    if len(letters.encode()) >= _UNREAD_BYTES or symbols > allowed_symbols:
        return True
    return 2 * len(unread) >= len("".join(text.split()))
