"""Read a long state by sentence, so that the one which answers a question is not averaged away."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.core.questions import Choice, Closed, Noul, as_text
from bench.fitting.features import LONG_CHARS, PROBES, Floats, option_features, plain_words, unit

# Stored heads were fitted to exactly these sentences and weights.
_SENTENCE = re.compile(r".{20,}?(?:[.!?]\s+|[。！？\n]\s*)|.+", re.DOTALL)  # noqa: RUF001
_TEMPERATURE = 0.06

Embedder = Callable[[Sequence[str]], Floats]


def sentences(text: str) -> list[str]:
    """Split a long text. A very short sentence joins the next."""
    return _SENTENCE.findall(text) if len(text) > LONG_CHARS else [text]


def unrelated_distance(embed: Embedder) -> float:
    """Return the mean cosine distance between unrelated texts, which is the encoder's scale."""
    unrelated = embed(PROBES)
    cosines = (unrelated @ unrelated.T)[np.triu_indices(len(PROBES), 1)]
    return max(1 - float(cosines.mean()), 1e-6)


@dataclass(frozen=True)
class Focus:
    """Weighs sentences by how near they lie to a question. Each question has an equal say."""

    anchors: Sequence[Floats]
    """For each question, [text, embedding]."""
    scale: float
    """The encoder's `unrelated_distance`."""

    @classmethod
    def on(cls, questions: Iterable[tuple[str, Closed]], embed: Embedder) -> "Focus":
        anchors = [unit(_anchors(name, question, embed)) for name, question in questions]
        return cls(anchors, unrelated_distance(embed))

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Pool [sentence, feature], where the embedding comes first, into one state's features."""
        if len(rows) == 1:
            return np.asarray(rows[0])
        width = self.anchors[0].shape[1]
        # einsum, since the threads of BLAS would go on spinning.
        near = np.array([np.einsum("sf,af->sa", rows[:, :width], a).max(1) for a in self.anchors])
        weights = np.exp((near - near.max(1, keepdims=True)) / (_TEMPERATURE * self.scale))
        pooled = np.einsum("s,sf->f", (weights / weights.sum(1, keepdims=True)).mean(0), rows)
        pooled[:width] /= np.linalg.norm(pooled[:width])
        return np.asarray(pooled, np.float32)


def _anchors(name: str, question: Closed, embed: Embedder) -> Floats:
    """Embed what a question is about: its own words, and its options'."""
    asked = as_text(question.instructions) or plain_words(name)
    if isinstance(question, Choice):
        return np.vstack([embed([asked]), option_features(embed, question)])
    criteria = (
        (question.criteria or {}).values() if isinstance(question, Noul) else question.criteria
    )
    return embed([asked, *(as_text(text) for text in criteria if text)])
