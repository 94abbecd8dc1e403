"""Choose the cases to label next: varied ones that fitted heads are unsure of."""

import warnings
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.cluster import KMeans

from bench.core.questions import Content
from bench.fitting.features import Floats, Matrix

View = tuple[list[Floats], Matrix, bool]
"""A state's logits by question, its [1, feature], and whether it is novel."""


@runtime_checkable
class Viewing(Protocol):
    def view(self, state: Content) -> View: ...


def choose(views: Sequence[View], count: int, seed: int) -> list[int]:
    """Cluster the states, weighted by uncertainty, and return the index of one at each centre."""
    logits, rows, is_novel = zip(*views, strict=True)
    doubts = np.array([np.mean(list(map(_doubt, by_question))) for by_question in logits]) + 1e-9
    # Heads are unsure of all that fits no option, which would fill the sheet.
    doubts = np.where(is_novel, doubts.clip(max=doubts.mean()), doubts)
    points = (sparse.vstack if sparse.issparse(rows[0]) else np.vstack)(rows)
    with warnings.catch_warnings(action="ignore"):  # of states that have the same features
        clusters = KMeans(min(count, len(views)), random_state=seed)
        distances = clusters.fit_transform(points, sample_weight=doubts)
    places = dict.fromkeys([*distances.argmin(0).tolist(), *np.argsort(-doubts).tolist()])
    return list(places)[:count]


def _doubt(logits: Floats) -> float:
    """Return the uncertainty of one answer, from the margin between its two likeliest options."""
    second, first = np.sort(np.r_[0, softmax(logits)])[-2:]
    return float(1 - first + second) ** 2
