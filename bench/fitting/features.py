"""The protocol by which states become vectors, and how a kind of features is opened."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from bench.arms.contract import Arm, Description
from bench.core.distribution import needs_full_install
from bench.core.questions import Choice, Closed, Content, as_text

ENTRY_POINT_GROUP = "bench.features"
UNLABELLED = -1
LEAST_TERM_STATES = 4
"""TF-IDF keeps only terms that so many states have. Rarer ones could give a text away."""
LONG_CHARS = 300
"""A sentence encoder may read a longer state by sentence."""

PROBES = (
    "The 3 parcels that I ordered on Monday have not come, and I would like a refund.",
    "Play something quiet",
    "Glaciers carved these valleys over thousands of years.",
    "The soup was cold, but our waiter could not have been kinder!",
    "how do i reset my password",
    "Parliament will vote on the budget next week.",
    "She scored twice in the second half.",
    "Is there a train to the airport after midnight?",
)
"""Unrelated states. Folders store their features, so they must never change."""

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Matrix = Any
"""[state, feature]: a numpy array, or a scipy sparse array."""
Advance = Callable[[int], None]
"""Is told how many more states are done."""


@dataclass(frozen=True)
class Linear:
    weight: Floats
    bias: Floats

    def __call__(self, inputs: Matrix) -> Floats:
        outputs: Floats = inputs @ self.weight + self.bias
        return outputs

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.weight @ other.weight, other(self.bias))


@dataclass(frozen=True)
class Variant:
    """A part of the features that heads could be fitted on, such as one depth of a model."""

    columns: Ints | slice = field(default_factory=lambda: slice(None))
    weights: Floats | None = None
    """How much each of those columns counts, once standardised. By default they count alike."""
    depth: int | None = None


@dataclass(frozen=True)
class Stored:
    """What a folder needs, to compute the features again."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    """By name, such as `encoder.onnx`."""
    layers: int | None = None
    depth: int | None = None


@dataclass(frozen=True)
class Corpus:
    """The text that heads will learn from."""

    states: Sequence[Content] = ()
    messages: Sequence[int] = ()
    """A number for each state, which near-copies share."""
    options: Sequence[str] = ()


class Features(Protocol):
    """A way to turn states into vectors."""

    variants: Sequence[Variant]
    """The variants to choose from, the shallowest first."""
    topic: slice
    """The columns that novelty is measured on."""

    def describe(self) -> Description: ...

    def check(self, state: Content) -> None:
        """Raise `RequestRefusedError` if the state is too long."""
        ...

    def unread(self, state: Content) -> str:
        """Return the letters and symbols of the state that its features say nothing of."""
        ...

    def encode(self, states: Sequence[Content], advance: Advance = ...) -> Matrix:
        """Return a row for each state. A state's row never depends on the other states."""
        ...

    def narrowed(self, variant: Variant) -> "Features":
        """Return features that compute only the variant's columns."""
        ...

    def stored(self, heads: Linear) -> Stored: ...


@runtime_checkable
class SentenceEncoder(Features, Protocol):
    @property
    def by_sentence(self) -> bool:
        """Whether it is `focused`."""
        ...

    def unreadable(self, states: Sequence[Content]) -> float:
        """Return the share of states in a language that its vocabulary is not made for."""
        ...

    def in_dtype(self, dtype: str) -> "SentenceEncoder": ...

    def focused(self, questions: Mapping[str, Closed]) -> "SentenceEncoder":
        """Return a copy that weighs a long state's sentences by their nearness to the questions."""
        ...

    def finetuned(
        self, states: Sequence[Content], labels: Sequence[Ints], heads: Sequence[Linear]
    ) -> "SentenceEncoder":
        """Return a copy that is trained further, through `heads`. Both lists go by question."""
        ...


def open_features(kind: str, arm: Arm, corpus: Corpus) -> Features:
    """Load a kind of features. `arm` gives the model and how to run it."""
    with needs_full_install(f"A fit on {kind!r} features", "--features tfidf works without it."):
        features: Features = entry_points(group=ENTRY_POINT_GROUP)[kind].load()(arm, corpus)
    return features


def unit(rows: Floats) -> Floats:
    units: Floats = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    return units


def option_texts(question: Choice) -> list[str]:
    """Return each option's name in plain words, with its description after a colon."""
    return [
        f"{plain_words(name)}: {as_text(description)}" if description else plain_words(name)
        for name, description in question.criteria.items()
    ]


def plain_words(name: str) -> str:
    return re.sub(r"[_\s]+|(?<=\w)[-.](?=\w)|(?<=[a-z])(?=[A-Z])", " ", name).strip()


def option_features(encode: Callable[[Sequence[str]], Floats], question: Choice) -> Floats:
    """Embed each option, alone and in a sentence, since bare names lie apart from states."""
    texts = option_texts(question)
    return (encode(texts) + encode([f"I have a question about {text}" for text in texts])) / 2
