"""One kind of features, cross-validated: its best variant, its heads' recipes and its answers."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bench.core.errors import BenchError, RequestRefusedError
from bench.core.progress import show_progress
from bench.core.questions import Choice, Content
from bench.fitting.calibration import DecisionRule, held_out_picks, log_losses
from bench.fitting.features import (
    Features,
    Floats,
    Ints,
    Linear,
    Matrix,
    SentenceEncoder,
    Variant,
    option_features,
    option_texts,
)
from bench.fitting.heads import POOLED, Dataset, Head, Mask, classifiers, held_out_scores
from bench.fitting.labels import TrainingSet
from bench.fitting.metrics import HeldOut, score
from bench.fitting.pool import Pool

_AS_GOOD_LOSS = 0.01
_TIMED_STATES = 15


@dataclass(eq=False)
class Candidate:
    """One kind of features in the race, with its cross-validated scores."""

    kind: str
    features: Features
    labels: TrainingSet
    data: Dataset
    scores: Mapping[Head, Floats]
    """The held-out scores of each question's chosen head."""
    maps: Mapping[str, DecisionRule] | None = None
    """From scores to logits, by question. By default they are fitted on `scores`."""
    latency_ms: float = math.nan
    """The time to encode one state. `time_in_turns` sets it."""

    @cached_property
    def picks(self) -> dict[str, Ints]:
        if maps := self.maps:
            return {
                name: maps[name].picking(found).argmax(1)
                for (name, _), found in self.scores.items()
            }
        return self.picks_from(self.scores)

    @property
    def held_out(self) -> dict[str, HeldOut]:
        return self.labels.held_out_answers(self.picks)

    @property
    def tested(self) -> dict[str, HeldOut]:
        """The part of `held_out` that may be reported: the labels of cases that nobody chose."""
        found = self.labels.fair.held_out_answers(self.picks)
        return {name: part for name, part in found.items() if len(part.labels)}

    @cached_property
    def score(self) -> float:
        """The held-out score on all labels, which decides a race."""
        return score(self.held_out.values())

    @cached_property
    def decisions(self) -> Mapping[str, DecisionRule]:
        data = self.data
        return self.maps or {
            name: DecisionRule.of(found, data.targets[name], has_text=name in data.options)
            for (name, _), found in self.scores.items()
        }

    @cached_property
    def losses(self) -> Floats:
        return _mean_losses(self.data, self.scores)

    def picks_from(self, scores: Mapping[Head, Floats]) -> dict[str, Ints]:
        data = self.data
        return {
            name: held_out_picks(
                found, data.targets[name], data.folds, has_text=name in data.options
            )
            for (name, _), found in scores.items()
        }

    def heads(self, data: Dataset, rows: Mask | None = None) -> list[Linear]:
        """Fit each question's map from features to logits on `data`, calibrated on `scores`."""
        rows = np.ones(len(data.folds), bool) if rows is None else rows
        fitted = classifiers(data, self.scores, rows)
        return [fitted[head].then(self.decisions[head[0]].picking) for head in self.scores]

    def with_pool(self, pool: Pool) -> "Candidate":
        """Let each choice learn from unlabelled states, if its held-out loss or score gains.

        On a hundred labels, either measure alone often misses a real gain of several points.
        """
        data = replace(self.data, pool=pool)
        pooled = held_out_scores(data, [(name, POOLED) for name in data.options])
        theirs = self.labels.held_out_answers(self.picks | self.picks_from(pooled))
        scores: dict[Head, Floats] = {}
        for (name, recipe), found in self.scores.items():
            other = pooled.get((name, POOLED), found)
            is_better = score([theirs[name]]) > score([self.held_out[name]])
            if is_better or _losses(data, name, other).sum() < _losses(data, name, found).sum():
                scores[name, POOLED] = other
            else:
                scores[name, recipe] = found
        return replace(self, data=data, scores=scores)

    @property
    def pooled(self) -> list[str]:
        """The questions whose heads learn from unlabelled states."""
        return [name for name, recipe in self.scores if recipe == POOLED]

    def on_all(self, labels: TrainingSet, sample: Ints) -> "Candidate":
        """Cross-validate its choices on all of `labels`, of which it has seen a `sample`."""
        rest = np.setdiff1d(range(len(labels.cases)), sample)
        if not len(rest):
            return self
        if isinstance(self.data.features, np.ndarray):
            features = np.empty((len(labels.cases), self.data.features.shape[1]), np.float32)
            features[sample] = self.data.features
            features[rest] = encode(self.features, labels.at(rest).states)
        else:
            features = encode(self.features, labels.states)
        data = replace(self.data, features=features, targets=labels.targets, folds=labels.folds)
        scores = held_out_scores(data, list(self.scores))
        return replace(self, labels=labels, data=data, scores=scores)


def time_in_turns(candidates: Sequence[Candidate]) -> None:
    """Time the candidates on the same states in turn, keeping the faster of two tries at each."""
    states = candidates[0].labels.states
    states = states[:: len(states) // _TIMED_STATES + 1]
    took_s = np.empty((2, len(states), len(candidates)))
    for attempt, row, place in np.ndindex(took_s.shape):
        started = time.perf_counter()
        candidates[place].features.encode([states[row]])
        took_s[attempt, row, place] = time.perf_counter() - started
    for candidate, seconds in zip(candidates, np.median(took_s.min(0), axis=0), strict=True):
        candidate.latency_ms = 1000 * float(seconds)


def check_lengths(features: Features, labels: TrainingSet) -> None:
    for case in labels.cases:
        try:
            features.check(case.request.state)
        except RequestRefusedError as error:
            raise BenchError(f"Case {case.id!r}: {error}. Shorten it, or leave it out.") from None


def encode(features: Features, states: Sequence[Content]) -> Matrix:
    with show_progress(0, len(states), bar=True) as tally:
        return features.encode(states, tally.advance)


def dataset(features: Features, labels: TrainingSet, encoded: Matrix | None = None) -> Dataset:
    options = {
        name: option_features(features.encode, question)
        if isinstance(features, SentenceEncoder)
        else features.encode(option_texts(question))
        for name, question in labels.questions.items()
        if isinstance(question, Choice)
    }
    encoded = encode(features, labels.states) if encoded is None else encoded
    return Dataset(encoded, labels.targets, labels.folds, options)


def cross_validate(kind: str, features: Features, labels: TrainingSet, whole: Dataset) -> Candidate:
    """Choose a variant, and then each question's recipe, by held-out log loss."""
    variant, data, scores = _best_variant(features.variants, whole)
    scores |= held_out_scores(
        data, [(name, recipe) for name in data.targets for recipe in data.recipes(name)[1:]]
    )
    chosen = []
    for name in data.targets:
        usual, *others = ((name, recipe) for recipe in data.recipes(name))
        # The usual recipe wins a close race.
        losses = {
            head: _losses(data, name, scores[head]).sum() - (head == usual) if others else 0
            for head in (usual, *others)
        }
        chosen.append(min(losses, key=losses.__getitem__))
    scores = {head: scores[head] for head in chosen}
    return Candidate(kind, features.narrowed(variant), labels, data, scores)


def _best_variant(
    variants: Sequence[Variant], whole: Dataset
) -> tuple[Variant, Dataset, dict[Head, Floats]]:
    """Choose the variant with the least loss, or the shallowest depth that is about as good."""

    def part(variant: Variant) -> Dataset:
        options = {name: found[:, variant.columns] for name, found in whole.options.items()}
        features = whole.features[:, variant.columns]
        return replace(whole, features=features, options=options, weights=variant.weights)

    usual = [(name, whole.recipes(name)[0]) for name in whole.targets]
    scores = [held_out_scores(part(variant), usual) for variant in variants]
    losses = [_mean_losses(whole, by_head) for by_head in scores]
    place = int(np.argmin(np.sum(losses, axis=1)))
    if variants[place].depth:
        extras = (loss - losses[place] for loss in losses)
        place = [is_within_noise(extra, _AS_GOOD_LOSS / len(usual)) for extra in extras].index(True)
    return variants[place], part(variants[place]), scores[place]


def _losses(data: Dataset, name: str, scores: Floats) -> Floats:
    return log_losses(scores, data.targets[name], has_text=name in data.options)


def _mean_losses(data: Dataset, scores: Mapping[Head, Floats]) -> Floats:
    by_question = [_losses(data, name, found) for (name, _), found in scores.items()]
    return np.asarray(np.mean(by_question, axis=0))


def is_within_noise(extra_losses: Floats, allowed: float = 0) -> bool:
    """Return whether the mean extra loss is within its standard error, or within `allowed`."""
    return bool(extra_losses.mean() <= max(extra_losses.std() / len(extra_losses) ** 0.5, allowed))
