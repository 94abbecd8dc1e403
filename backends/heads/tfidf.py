"""TF-IDF of a state's words and characters. Terms are kept only as hashes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import numpy as np
import regex
import safetensors.numpy
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bench.arms.contract import Arm, Description
from bench.core.errors import RequestRefusedError
from bench.core.limits import MAX_ENCODED_CHARS
from bench.core.questions import Content, as_text
from bench.fitting.features import (
    LEAST_TERM_STATES,
    Advance,
    Corpus,
    Floats,
    Ints,
    Linear,
    Stored,
    Variant,
)
from bench.fitting.folder import Heads, Manifest, checked_file

from .serving import StateFeatures

# Stored heads were fitted to exactly these terms.
_WORD = regex.compile(r"\w+|\S")
_CHARACTERS = (2, 3, 4, 5)

_MAY_BE_SECRET = regex.compile(
    r"\d(?:[\s\p{P}]{0,3}\d){5,}"  # a long number
    r"|(?<![\w.+-])[\w.+-]++@[\w.-]+"  # an address
    r"|(?<![a-z\d_+/=-])(?=[a-z_+/=-]*+\d)[a-z\d_+/=-]{10,}|[a-z]{24,}"  # a key
)
"""Text that gives no terms, since a quoted thread can repeat a secret in many messages."""
_MOST_TERMS = 50_000
_MOST_COUNTED_STATES = 20_000

_Hashes = NDArray[np.uint32]


class Tfidf:
    """TF-IDF features. `terms` are sorted hashes, and `idf` has one more entry for the unknown."""

    variants: Sequence[Variant] = (Variant(),)
    topic = slice(None)

    def __init__(self, terms: _Hashes, idf: Floats, scripts: _Hashes | None = None) -> None:
        self._terms, self._idf = terms, idf
        self._scripts = set() if scripts is None else set(scripts.tolist())

    def describe(self) -> Description:
        return Description(device="cpu")

    def check(self, state: Content) -> None:
        if len(as_text(state)) > MAX_ENCODED_CHARS:
            raise RequestRefusedError(f"the state is longer than {MAX_ENCODED_CHARS:,} characters")

    def unread(self, state: Content) -> str:
        """Return the letters of scripts that the learned states did not use."""
        text = _folded(state)
        letters = [] if text.isascii() else filter(str.isalpha, text)
        return "".join(letter for letter in letters if _script(letter) not in self._scripts)

    def read(self, state: Content) -> StateFeatures:
        self.check(state)
        return StateFeatures(self.encode([state]), [])

    def encode(self, states: Sequence[Content], advance: Advance = lambda count: None) -> csr_array:
        columns, values, ends = [], [], [0]
        for state in states:
            ends.append(ends[-1])
            for hashes in _hashed_terms(state):
                found, counts = np.unique(hashes, return_counts=True)
                places = self._terms.searchsorted(found)
                is_known = self._terms.take(places, mode="clip") == found
                weights = (1 + np.log(counts)) * self._idf[np.where(is_known, places, -1)]
                # Unknown terms keep their share of the length, which is how novelty shows.
                values.append(weights[is_known] / (2 * weights @ weights) ** 0.5)
                columns.append(places[is_known])
                ends[-1] += len(columns[-1])
            advance(1)
        parts = (
            np.concatenate(values, dtype=np.float32),
            np.concatenate(columns, dtype=np.int32),
            np.array(ends, np.int32),
        )
        return csr_array(parts, shape=(len(states), len(self._terms)))

    def narrowed(self, variant: Variant) -> "Tfidf":
        return self

    def stored(self, heads: Linear) -> Stored:
        scripts = np.array(sorted(self._scripts), np.uint32)
        content = safetensors.numpy.save(
            {"terms": self._terms, "idf": self._idf, "scripts": scripts}
        )
        return Stored({"terms.safetensors": content})


def _folded(state: Content) -> str:
    return unicodedata.normalize("NFKC", as_text(state)).casefold()


def _script(letter: str) -> int:
    """Hash the first word of its Unicode name, such as LATIN or THAI."""
    return crc32(unicodedata.name(letter, "").partition(" ")[0].encode())


def _hashed_terms(state: Content) -> tuple[_Hashes, _Hashes]:
    """Return the hashes of words and word pairs, and those of character n-grams in words."""
    text = _folded(state)
    words = _WORD.findall(text)
    pairs = map(" ".join, pairwise(words))
    runs = [
        padded[start : start + size]
        for padded in map(" {} ".format, text.split())
        for size in _CHARACTERS
        for start in range(len(padded) - size + 1)
    ]
    return (
        np.array([crc32(term.encode(), 1) for term in (*words, *pairs)], np.uint32),
        np.array([crc32(term.encode()) for term in runs], np.uint32),
    )


def open_to_fit(arm: Arm, corpus: Corpus) -> Tfidf:
    """Keep the commonest terms that enough distinct states have, and those of the options' text."""
    texts = (as_text(state)[:MAX_ENCODED_CHARS] for state in corpus.states[-_MOST_COUNTED_STATES:])
    states = [_MAY_BE_SECRET.sub(" ", _folded(text)) for text in texts]
    counted = [*states, *corpus.options]
    by_text = [np.unique(np.concatenate(_hashed_terms(text))) for text in counted]
    by_message = defaultdict(list)
    for message, hashes in zip(corpus.messages[-_MOST_COUNTED_STATES:], by_text, strict=False):
        by_message[message].append(hashes)
    distinct = [np.unique(np.concatenate(parts)) for parts in by_message.values()]
    # The options' text is in the folder anyway.
    terms, spread = _counts([*distinct, *by_text[len(states) :] * LEAST_TERM_STATES])
    counts = _counts(by_text)[1]
    common = np.flatnonzero(spread >= LEAST_TERM_STATES)
    kept = np.sort(common[np.argsort(-counts[common], kind="stable")[:_MOST_TERMS]])
    # An unknown term weighs as one seen once, so held-out cases fare as new ones will.
    idf = 1 + np.log((1 + len(counted)) / (1 + np.r_[counts[kept], 1]))
    used = Counter(one for text in states for one in {*map(_script, filter(str.isalpha, {*text}))})
    scripts = [script for script, count in used.items() if count >= LEAST_TERM_STATES]
    return Tfidf(terms[kept], idf.astype(np.float32), np.array(scripts, np.uint32))


def _counts(hashes: Sequence[_Hashes]) -> tuple[_Hashes, Ints]:
    # A term of no state keeps the features from being empty.
    return np.unique(
        np.concatenate([*hashes, np.zeros(LEAST_TERM_STATES, np.uint32)]), return_counts=True
    )


def open_to_answer(arm: Arm, folder: Path, manifest: Manifest, heads: Heads) -> Tfidf:
    return Tfidf(**safetensors.numpy.load_file(checked_file(folder, manifest.files.get("terms"))))
