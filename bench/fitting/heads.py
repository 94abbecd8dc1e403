"""Linear classifiers on features, and their scores on the cases that each fold holds out."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.svm import LinearSVC

from bench.fitting.features import UNLABELLED, Floats, Ints, Linear, Matrix
from bench.fitting.pool import Pool

FOLDS = 5

Recipe = float | str
"""A ridge regression's penalty, a key of `_LOGISTIC`, `SVM` or `POOLED`."""
SVM = "svm"
POOLED = "logistic with unlabelled cases"
_PENALTIES = (0.3, 0.1, 1.0, 3.0)
_LOGISTIC = {"logistic": (20, 30), "cautious logistic": (8, 3)}
"""The length of the prototypes that it starts from, and the inverse of its penalty."""

_MAX_RIDGE_OPTIONS = 10
"""Up to so many options, ridge is as accurate as logistic regression, and many times quicker."""
_MIN_RIDGE_LABELS = 3
_MIN_SPREAD = 0.1
"""The least standard deviation that a feature is scaled by, as a share of the median one.

Otherwise a feature that differs only by rounding would be scaled up until it swamped the heads.
"""
_SHRINKAGE = 6

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Target:
    """One question's labels."""

    labels: Ints
    """For each case, the place of its option, or `UNLABELLED`."""
    options: int
    is_ordered: bool = False
    commonest: int | None = None
    """The option that most cases have, if the others are so rare that F1 must judge."""
    is_chosen: Mask | None = None
    """For each case: whether it was labelled for being hard, and so is no fair sample."""

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.labels != UNLABELLED)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.labels[self.rows], minlength=self.options)

    def at(self, rows: Ints) -> "Target":
        is_chosen = None if self.is_chosen is None else self.is_chosen[rows]
        return replace(self, labels=self.labels[rows], is_chosen=is_chosen)

    @property
    def fair(self) -> "Target":
        """A copy without the labels of chosen cases."""
        if self.is_chosen is None:
            return self
        return replace(self, labels=np.where(self.is_chosen, UNLABELLED, self.labels))


@dataclass(frozen=True)
class Dataset:
    features: Matrix
    targets: Mapping[str, Target]
    folds: Ints
    options: Mapping[str, Matrix] = field(default_factory=dict)
    """By choice: the features of its options' own text, which count as one label each."""
    weights: Floats | None = None
    """How much each feature counts."""
    pool: Pool | None = None

    def at(self, rows: Ints) -> "Dataset":
        targets = {name: target.at(rows) for name, target in self.targets.items()}
        return replace(self, features=self.features[rows], targets=targets, folds=self.folds[rows])

    def recipes(self, name: str) -> list[Recipe]:
        """List the recipes that are worth trying for a question, with the usual one first."""
        target = self.targets[name]
        if sparse.issparse(self.features):
            return [SVM]
        is_choice = name in self.options
        if target.options > _MAX_RIDGE_OPTIONS or (
            is_choice and target.counts.min() < _MIN_RIDGE_LABELS
        ):
            return list(_LOGISTIC)
        return [*_PENALTIES, "logistic"] if is_choice else list(_PENALTIES)


Head = tuple[str, Recipe]
"""A question's id, and how its classifier is learned."""


def classifiers(data: Dataset, heads: Iterable[Head], rows: Mask) -> dict[Head, Linear]:
    """Fit each head on `rows`. Questions with the same cases share the work."""
    alike = defaultdict(list)
    for name, recipe in heads:
        mask = rows & (data.targets[name].labels != UNLABELLED)
        alike[mask.tobytes(), name if name in data.options else None].append((name, recipe))
    found: dict[Head, Linear] = {}
    for (mask_bytes, choice), members in alike.items():
        training = np.flatnonzero(np.frombuffer(mask_bytes, bool))
        features = data.features[training]
        targets = {name: data.targets[name].at(training) for name, _ in members}
        if choice is not None:
            stack = sparse.vstack if sparse.issparse(features) else np.vstack
            features, target = stack([features, data.options[choice]]), targets[choice]
            labels = np.r_[target.labels, np.arange(target.options)]
            targets[choice] = replace(target, labels=labels, is_chosen=None)
        if sparse.issparse(features) or not features.shape[0]:
            found |= {head: _svm(features, targets[head[0]]) for head in members}
        else:
            found |= _dense(features, data, targets, members)
    return found


def held_out_scores(
    data: Dataset, heads: Sequence[Head], usable: Mask | bool = True
) -> dict[Head, Floats]:
    """Return [case, option] scores from classifiers fitted on the other folds' `usable` cases."""
    scores: dict[Head, Floats] = {
        head: np.zeros((len(data.folds), data.targets[head[0]].options), np.float32)
        for head in heads
    }
    for fold in np.unique(data.folds):
        is_held = data.folds == fold
        held = data.features[np.flatnonzero(is_held)]
        for head, classifier in classifiers(data, heads, ~is_held & usable).items():
            scores[head][is_held] = classifier(held)
    return scores


def _dense(
    features: Floats, data: Dataset, targets: Mapping[str, Target], heads: Sequence[Head]
) -> Iterator[tuple[Head, Linear]]:
    """Learn on standardised features, whose rows have a length of about 1."""
    mean, spread = features.mean(0), features.std(0)
    weights = np.ones_like(mean) if data.weights is None else data.weights
    least = _MIN_SPREAD * np.median(spread) or 1
    scale = (weights / np.linalg.norm(weights) / np.maximum(spread, least)).astype(np.float32)
    used = np.flatnonzero(scale)
    standard = ((features - mean) * scale).take(used, axis=1)

    def unscaled(weight: Floats, bias: Floats) -> Linear:
        whole = np.zeros((len(scale), weight.shape[1]), np.float32)
        whole[used] = weight * scale[used, None]
        return Linear(whole, bias - mean @ whole)

    solver = _Solver(standard)
    for name, recipe in sorted(heads, key=lambda head: str(head[1])):
        picked = np.eye(targets[name].options, dtype=np.float32)[targets[name].labels]
        if isinstance(recipe, float):
            share = picked.mean(0)
            yield (name, recipe), unscaled(solver.ridge(picked - share, recipe), share)
        elif recipe == POOLED and data.pool:
            start = data.pool.scorer(features, picked)
            change = _logistic(standard, picked, start(features), _LOGISTIC["logistic"][1])
            found = unscaled(change, start.bias)
            yield (name, recipe), Linear(start.weight + found.weight, found.bias)
        else:
            length, inverse_penalty = _LOGISTIC[recipe]
            weight = length * _prototypes(standard, picked)
            weight = weight + _logistic(standard, picked, standard @ weight, inverse_penalty)
            yield (name, recipe), unscaled(weight, np.zeros(picked.shape[1]))


class _Solver:
    """Solves with (X'X + penalty), through whichever of X'X and XX' is the smaller."""

    def __init__(self, rows: Floats) -> None:
        self._rows, self._is_wide = rows, len(rows) < rows.shape[1]
        self._factor: tuple[float, tuple[Floats, bool]] | None = None

    def ridge(self, wanted: Floats, penalty: float) -> Floats:
        if self._is_wide:
            return self._rows.T @ self._solve(wanted, penalty)
        return self._solve(self._rows.T @ wanted, penalty)

    def whiten(self, columns: Floats, penalty: float) -> Floats:
        if self._is_wide:
            return (columns - self.ridge(self._rows @ columns, penalty)) / penalty
        return self._solve(columns, penalty)

    @cached_property
    def _gram(self) -> Floats:
        return self._rows @ self._rows.T if self._is_wide else self._rows.T @ self._rows

    def _solve(self, right: Floats, penalty: float) -> Floats:
        if not self._factor or self._factor[0] != penalty:
            penalised = self._gram + np.diag(np.full(len(self._gram), penalty, np.float32))
            self._factor = penalty, linalg.cho_factor(penalised, overwrite_a=True)
        return linalg.cho_solve(self._factor[1], right, check_finite=False)


def _prototypes(features: Floats, picked: Floats) -> Floats:
    """Return [feature, option] weights for the cosine to each option's whitened mean.

    Unlike a regression, it gives an option with one label as fair a chance as one with many.
    """
    means = picked.T @ features / np.maximum(picked.sum(0), 1)[:, None]
    within = features - picked @ means
    penalty = max(_SHRINKAGE * float(np.vdot(within, within)) / features.shape[1], 1e-3)
    directions = _Solver(within).whiten(means.T, penalty)
    directions /= np.sqrt((means.T * directions).sum(0).clip(1e-12))
    length = np.linalg.norm(directions, axis=0).mean() or 1
    return (directions / length).astype(np.float32)


def _logistic(
    features: Floats, picked: Floats, first_logits: Floats, inverse_penalty: float
) -> Floats:
    """Fit a balanced logistic regression, whose logits are added to `first_logits`."""
    balance = (picked @ (picked.sum(0).mean() / np.maximum(picked.sum(0), 1)))[:, None]
    shape = features.shape[1], picked.shape[1]

    def loss(flat: Floats) -> tuple[float, Floats]:
        change = flat.reshape(shape).astype(np.float32)
        logs = log_softmax(first_logits + features @ change, axis=1)
        slopes = features.T @ (balance * (np.exp(logs) - picked)) + change / inverse_penalty
        value = np.vdot(change, change) / 2 / inverse_penalty - np.vdot(balance * picked, logs)
        return float(value), slopes.ravel().astype(float)

    best = minimize(
        loss,
        np.zeros(shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 40, "maxcor": 5, "ftol": 1e-3},
    )
    return np.reshape(best.x, shape)


def _svm(terms: Matrix, target: Target) -> Linear:
    found = Linear(np.zeros((terms.shape[1], target.options), np.float32), -np.ones(target.options))
    if len(seen := np.unique(target.labels)) > 1:
        # It warns of early stops and of few labels, whose effect cross-validation shows.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = LinearSVC(tol=0.1, class_weight="balanced", random_state=0)
            model.fit(terms, target.labels)
        # Of two options, scikit-learn scores only the second.
        signs = np.array([[-1.0, 1.0]]) if len(seen) == 2 else np.eye(len(seen))
        found.weight[:, seen], found.bias[seen] = model.coef_.T @ signs, model.intercept_ @ signs
    return found
