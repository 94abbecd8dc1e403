"""`--finetune`: train the encoder too, and measure that on cases which it did not train on.

A twin is trained without one fold, and gives the figures, the calibration and the novelty
threshold. The encoder that is kept is then trained in the same way on all cases.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np

from bench.fitting.calibration import DecisionRule, shared_correction
from bench.fitting.candidate import Candidate, dataset, time_in_turns
from bench.fitting.features import Features, SentenceEncoder
from bench.fitting.heads import Dataset, Mask, classifiers
from bench.fitting.metrics import advantage
from bench.fitting.race import fastest_of_the_best

log = logging.getLogger(__name__)

HELD_FOLD = 0


@dataclass(frozen=True)
class Finetuning:
    frozen: Candidate
    twins: list[Candidate]
    """The twin in each precision. Like `frozen`, they are judged on the held-out fold alone."""
    twin: Candidate
    twin_data: Dataset
    """The chosen twin's features of all cases."""
    tuned: tuple[SentenceEncoder, Dataset] | None
    """None if the training did harm."""


def finetune(start: Candidate) -> Finetuning:
    is_held = start.data.folds == HELD_FOLD
    log.info("Fine-tuning without a fifth of the cases, to test on those")
    encoder = _trained(start, ~is_held)
    datasets, twins = [], []
    for features in map(encoder.in_dtype, ("int8", "float32")):
        datasets.append(replace(dataset(features, start.labels), weights=start.data.weights))
        twins.append(_on_held_fold(start, features, datasets[-1], is_held))
    frozen = _on_held_fold(start, start.features, start.data, is_held)
    time_in_turns([frozen, *twins])
    twin = fastest_of_the_best(twins)
    twin_data = datasets[twins.index(twin)]
    if advantage(frozen.held_out.values(), twin.held_out.values()).is_clear:
        return Finetuning(frozen, twins, twin, twin_data, None)
    log.info("Fine-tuning on all cases")
    encoder = _trained(start, np.ones_like(is_held)).in_dtype(str(twin.features.describe().dtype))
    data = replace(dataset(encoder, start.labels), weights=start.data.weights)
    return Finetuning(frozen, twins, twin, twin_data, (encoder, data))


def _trained(start: Candidate, rows: Mask) -> SentenceEncoder:
    assert isinstance(start.features, SentenceEncoder)
    labels = start.labels.at(np.flatnonzero(rows))
    targets = [target.labels for target in labels.targets.values()]
    return start.features.finetuned(labels.states, targets, start.heads(start.data, rows))


def _on_held_fold(start: Candidate, features: Features, data: Dataset, is_held: Mask) -> Candidate:
    """Fit on the other folds, and score on the held one.

    One fold is too little to calibrate each question, so it only corrects `start`'s calibration.
    """
    rows, others = np.flatnonzero(is_held), np.flatnonzero(~is_held)
    held, fitted = data.at(rows), classifiers(data, start.scores, ~is_held)
    scores = {head: fitted[head](held.features) for head in start.scores}
    first = {
        name: DecisionRule.of(
            found[others], data.targets[name].at(others), has_text=name in data.options
        )
        for (name, _), found in start.scores.items()
    }
    logits = {name: first[name].calibrated(found) for (name, _), found in scores.items()}
    maps = {
        name: DecisionRule(first[name].calibrated.then(correction), first[name].shift)
        for name, correction in shared_correction(logits, held.targets).items()
    }
    labels = start.labels.at(rows)
    return replace(start, features=features, labels=labels, data=held, scores=scores, maps=maps)
