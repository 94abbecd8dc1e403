"""Race kinds of features on the same folds, and keep the fastest that is about the best."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from bench.arms.contract import Arm
from bench.core.errors import BenchError
from bench.core.questions import Choice, Content, as_text
from bench.fitting.boilerplate import without_boilerplate
from bench.fitting.candidate import (
    Candidate,
    check_lengths,
    cross_validate,
    dataset,
    encode,
    is_within_noise,
    time_in_turns,
)
from bench.fitting.features import (
    LONG_CHARS,
    Corpus,
    Features,
    Ints,
    SentenceEncoder,
    open_features,
    option_texts,
    unit,
)
from bench.fitting.labels import MIN_POOL_STATES, TrainingSet
from bench.fitting.metrics import advantage
from bench.fitting.novelty import is_partly_unread
from bench.fitting.pool import Pool
from bench.settings.model import FitSettings

log = logging.getLogger(__name__)

ENCODERS = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_FOREIGN_SHARE = 0.05
_LONG_SHARE = 0.1
_LITTLE_TO_GAIN = 0.97
_SCREENED_CASES = 200
_FAR_BEHIND = 0.05
_AS_GOOD = 0.01
_AS_GOOD_OF_ERRORS = 0.1
_AS_FAST = 1.3


def fastest_of_the_best(candidates: Sequence[Candidate]) -> Candidate:
    best = _best(candidates)
    good = [candidate for candidate in candidates if _is_about_as_good(candidate, best)]
    # Times this close swap places from one fit to the next.
    slowest = _AS_FAST * min(candidate.latency_ms for candidate in good)
    return _best([candidate for candidate in good if candidate.latency_ms <= slowest])


def _is_about_as_good(candidate: Candidate, best: Candidate) -> bool:
    """Return whether a candidate is close to the best, or not significantly behind it.

    Close is at most 1 point less accurate, and with at most 10% more errors.
    """
    if best.score - candidate.score <= min(_AS_GOOD, _AS_GOOD_OF_ERRORS * (1 - best.score)):
        return True
    is_behind = advantage(best.held_out.values(), candidate.held_out.values()).is_clear
    return not is_behind and is_within_noise(candidate.losses - best.losses)


def _best(candidates: Sequence[Candidate]) -> Candidate:
    return max(candidates, key=lambda candidate: candidate.score)


@dataclass
class Race:
    settings: FitSettings
    arm: Arm
    """It gives the language model, and how to run any model."""
    labels: TrainingSet
    sample: Ints
    """The cases that are raced on."""
    candidates: list[Candidate] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(self) -> Candidate:
        """Try each kind of features, and return the winner. TF-IDF always runs, as a control."""
        kind = self.settings.kind
        self._enter("tfidf", self._open("tfidf", self.arm))
        if kind in ("auto", "embed"):
            self._attempt("Sentence encoders", self._encoders)
        if len(self.labels.pool) >= MIN_POOL_STATES:
            self._pool()
        if kind in ("auto", "layers"):
            self._attempt("A language model's layers", self._layers)
        time_in_turns(self.candidates)
        allowed = [found for found in self.candidates if kind in ("auto", found.kind)]
        # Accuracy does not show that a candidate would call many states novel.
        states = self.labels.at(self.sample).states
        readers = [one for one in allowed if unread_share(one.features, states) <= _FOREIGN_SHARE]
        return (_best if self.settings.finetune else fastest_of_the_best)(readers or allowed)

    def symbols_matter(self, winner: Candidate) -> bool:
        """Return whether TF-IDF clearly wins on cases with symbols that `winner` can't read."""
        unread = map(winner.features.unread, winner.labels.states)
        rows = np.flatnonzero([not all(map(str.isalpha, text)) for text in unread])
        control, ours = (
            found.labels.at(rows).held_out_answers({q: p[rows] for q, p in found.picks.items()})
            for found in (self.candidates[0], winner)
        )
        return any(
            len(ours[name].labels) > 1 and advantage([control[name]], [ours[name]]).is_clear
            for name in ours
        )

    def _attempt(self, what: str, enter: Callable[[], None]) -> None:
        """Enter candidates. One that nobody asked for may drop out, as when its download fails."""
        try:
            enter()
        except BenchError as error:
            if self.settings.kind != "auto" or self.settings.encoder or self.settings.model:
                raise
            self.notes.append(f"{what} could not be tried. {error}")

    def _encoders(self) -> None:
        names = [self.settings.encoder] if self.settings.encoder else list(ENCODERS)
        questions, states = self.labels.questions, self.labels.at(self.sample).states
        for name in names:
            encoder = self._open("embed", replace(self.arm, model=name, revision=None))
            assert isinstance(encoder, SentenceEncoder)
            self._enter("embed", encoder if self.settings.finetune else encoder.focused(questions))
            if name == ENCODERS[0] and not self.settings.encoder:
                foreign = encoder.unreadable(states)
                names += [MULTILINGUAL] if foreign > _FOREIGN_SHARE else []
        best = _best([found for found in self.candidates if found.kind == "embed"])
        if best.score < 1 and not self.settings.finetune:
            assert isinstance(best.features, SentenceEncoder)
            self._enter("embed", best.features.in_dtype("float32").focused(questions))
            # Where a question is about the whole text, no sentence should count more than another.
            if fmean(len(as_text(state)) > LONG_CHARS for state in states) > _LONG_SHARE:
                self._enter("embed", best.features.in_dtype("int8"))

    def _pool(self) -> None:
        """Let the leading encoder learn from the unlabelled cases. Reading them takes most time."""
        encoders = [found for found in self.candidates if found.kind == "embed"]
        if not encoders or self.settings.finetune or not encoders[0].data.options:
            why = "they help only choice questions, on a sentence encoder that is not fine-tuned"
        elif len(self.sample) < len(self.labels.cases):
            why = "there are so many labels that they would add nothing"
        else:
            time_in_turns(encoders)
            leader = fastest_of_the_best(encoders)
            pooled = leader.with_pool(
                read_pool(leader.features, self.labels.pool, self.labels.boilerplate)
            )
            if pooled.pooled:
                self.candidates[self.candidates.index(leader)] = pooled
                return
            why = "cross-validation showed no gain"
        self.notes.append(f"The unlabelled cases were not used: {why}.")

    def _layers(self) -> None:
        is_optional = self.settings.kind == "auto" and not self.settings.model
        leader = _best(self.candidates)
        if is_optional and leader.score >= _LITTLE_TO_GAIN:
            self.notes.append("A language model's layers were not tried, as the score is so high.")
            return
        layers, labels = self._open("layers", self.arm), leader.labels
        if not is_optional or len(labels.cases) < 2 * _SCREENED_CASES:
            self._enter("layers", layers)
            return
        log.info("Trying a language model's layers on %d cases", _SCREENED_CASES)
        order = np.random.default_rng(0).permutation(len(labels.cases))
        few, rest = order[:_SCREENED_CASES], order[_SCREENED_CASES:]
        encoded = encode(layers, labels.at(few).states)
        if (behind := _screened_gap(leader, layers, encoded, few)) > _FAR_BEHIND:
            self.notes.append(
                f"A language model's layers were dropped: on {len(few)} cases they were "
                f"{100 * behind:.0f} points behind."
            )
            return
        encoded = np.vstack([encoded, encode(layers, labels.at(rest).states)])[np.argsort(order)]
        self._enter("layers", layers, encoded)

    def _open(self, kind: str, arm: Arm) -> Features:
        choices = [asked for asked in self.labels.questions.values() if isinstance(asked, Choice)]
        texts = [text for choice in choices for text in option_texts(choice)]
        corpus = Corpus(self.labels.states, self.labels.messages.tolist(), texts)
        features = open_features(kind, arm, corpus)
        check_lengths(features, self.labels)
        return features

    def _enter(self, kind: str, features: Features, encoded: object = None) -> None:
        labels, engine = self.labels.at(self.sample), features.describe()
        name = f"{engine.model} in {engine.dtype}" if engine.dtype else "TF-IDF"
        is_whole = isinstance(features, SentenceEncoder) and not features.by_sentence
        log.info("Trying %s%s", name, ", read whole" * (is_whole and not self.settings.finetune))
        found = cross_validate(kind, features, labels, dataset(features, labels, encoded))
        self.candidates.append(found)


def unchecked_encoder(
    settings: FitSettings, arm: Arm, states: Sequence[Content]
) -> SentenceEncoder:
    """Open an encoder where no labels can decide a race. Only our default is trusted in int8."""
    name = settings.encoder or ENCODERS[0]
    encoder = open_features("embed", replace(arm, model=name, revision=None), Corpus())
    assert isinstance(encoder, SentenceEncoder)
    if not settings.encoder and encoder.unreadable(states) > _FOREIGN_SHARE:
        return unchecked_encoder(settings.changed(encoder=MULTILINGUAL), arm, states)
    return encoder if name == ENCODERS[0] else encoder.in_dtype("float32")


def read_pool(features: Features, states: Sequence[Content], boilerplate: list[str]) -> Pool:
    log.info("Reading %s unlabelled cases", f"{len(states):,}")
    encoded = encode(features, [without_boilerplate(state, boilerplate) for state in states])
    return Pool(unit(encoded[:, features.topic]))


def unread_share(features: Features, states: Sequence[Content]) -> float:
    """Return the share of states that are novel because a part of them can't be read."""
    unread = ((as_text(state), features.unread(state)) for state in states)
    return fmean(bool(part) and is_partly_unread(text, part) for text, part in unread)


def _screened_gap(leader: Candidate, layers: Features, encoded: object, few: Ints) -> float:
    """Return how far the layers are behind the leader on a `few` cases.

    The options' text is left out, since with so few labels it would decide the race.
    """
    labels = leader.labels.at(few)
    ours = replace(leader.data.at(few), options={})
    theirs = replace(ours, features=encoded, weights=None)
    return (
        cross_validate(leader.kind, leader.features, labels, ours).score
        - cross_validate("layers", layers, labels, theirs).score
    )
