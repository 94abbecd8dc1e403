"""A sentence encoder's embedding, with its first layer's words, as features."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from bench.arms.contract import Arm, Description
from bench.core.questions import Closed, Content, as_text
from bench.fitting.features import PROBES, Advance, Corpus, Floats, Ints, Linear, Stored, Variant
from bench.fitting.folder import Heads, Manifest, checked_file
from bench.fitting.novelty import is_partly_unread

from ..encoders.encoder import Encoder, Export
from ..encoders.focus import Focus
from .serving import StateFeatures

log = logging.getLogger(__name__)

_WORDS_WEIGHT = 0.6
_FOREIGN_TOKENS_A_WORD = 1.7
_ROUNDING = {"float32": 0.002, "int8": 0.05}
"""How far the same graph's features may lie apart, as a share of the distance between states."""


class SentenceFeatures:
    """An exported encoder, while heads are fitted on it."""

    def __init__(self, arm: Arm, export: Export, dtype: str) -> None:
        self._arm, self._export, self._dtype = arm, export, dtype
        self._encoder = export.open(dtype, arm.threads)
        self._scratch: TemporaryDirectory[str] | None = None
        self._focus: Focus | None = None
        self.topic = slice(export.width)
        is_word = np.arange(self.encode([""]).shape[1]) >= export.width
        self.variants: Sequence[Variant] = [
            Variant(weights=np.where(is_word, weight, 1.0)) for weight in (_WORDS_WEIGHT, 0)
        ]

    @property
    def by_sentence(self) -> bool:
        return bool(self._focus)

    def describe(self) -> Description:
        model, revision = self._export.model, self._export.revision
        return replace(self._encoder.describe(), model=model, revision=revision, dtype=self._dtype)

    def check(self, state: Content) -> None:
        self._encoder.check(state)

    def encode(self, states: Sequence[Content], advance: Advance = lambda count: None) -> Floats:
        return self._encoder.encode(states, advance, self._focus)

    def unread(self, state: Content) -> str:
        return self._encoder.unread(state)

    def focused(self, questions: Mapping[str, Closed]) -> "SentenceFeatures":
        focused = copy(self)
        focused._focus = _focus(self._encoder, questions, self.topic)
        return focused

    def narrowed(self, variant: Variant) -> "SentenceFeatures":
        narrowed = copy(self)
        narrowed.variants = [variant]
        return narrowed

    def stored(self, heads: Linear) -> Stored:
        from ..encoders.graphs import with_heads

        graph, tokenizer = self._encoder.graph, self._encoder.tokenizer_file
        return Stored(
            {"encoder.onnx": with_heads(graph, heads), "tokenizer.json": tokenizer.read_bytes()}
        )

    def unreadable(self, states: Sequence[Content]) -> float:
        return fmean(
            self._encoder.tokens_per_word(state) > _FOREIGN_TOKENS_A_WORD
            or is_partly_unread(as_text(state), self.unread(state))
            for state in states
        )

    def in_dtype(self, dtype: str) -> "SentenceFeatures":
        other = SentenceFeatures(self._arm, self._export, dtype)
        other._scratch = self._scratch
        return other

    def finetuned(
        self, states: Sequence[Content], labels: Sequence[Ints], heads: Sequence[Linear]
    ) -> "SentenceFeatures":
        from ..encoders.export import export
        from ..encoders.network import Network
        from ..encoders.training import train

        name, arm = self._export.model, self._arm
        network = Network(name, self._export.revision, arm.trust_remote_code)
        train(network, list(map(self._encoder.pieces, states)), labels, heads, arm)
        scratch = TemporaryDirectory(prefix="bench-")
        tuned = SentenceFeatures(arm, export(network, name, Path(scratch.name)), self._dtype)
        tuned._scratch = scratch  # removed with the last object that reads it
        return tuned


def _focus(encoder: Encoder, questions: Mapping[str, Closed], embedding: slice) -> Focus:
    return Focus.on(questions.items(), lambda texts: encoder.encode(texts)[:, embedding])


def open_to_fit(arm: Arm, corpus: Corpus) -> SentenceFeatures:
    """Open an encoder to fit on. Fail now if onnx is missing, since storing the heads needs it."""
    import onnx  # noqa: F401 (an encoder that is already in the cache would open without it)

    from ..encoders.cache import cached_export

    return SentenceFeatures(arm, cached_export(arm.model, None, arm.trust_remote_code), "int8")


class StoredEncoder:
    """The encoder in a folder of heads."""

    def __init__(self, arm: Arm, folder: Path, manifest: Manifest, heads: Heads) -> None:
        graph, tokenizer = (
            checked_file(folder, manifest.files.get(name)) for name in ("encoder", "tokenizer")
        )
        self._encoder = Encoder(graph, tokenizer, arm.threads, arm.parallel)
        self._manifest, self._warnings = manifest, []
        self.topic = slice(heads.centres and len(heads.centres.centres))
        self.unread, self._focus = self._encoder.unread, None
        if manifest.by_sentence:
            self._focus = _focus(self._encoder, manifest.questions, self.topic)
        moved = np.linalg.norm(self._encoder.encode(PROBES) - heads.probe)
        share = moved / np.linalg.norm(heads.probe - heads.probe.mean(0))
        if not share <= _ROUNDING.get(str(manifest.dtype), 0):
            self._warnings.append(
                f"This machine computes the encoder in {folder} differently from the one that "
                f"fitted it, by {share:.0%}, so answers may differ. Fit again here."
            )
            log.warning("%s", self._warnings[0])

    def describe(self) -> Description:
        facts = self._manifest.model_dump(include={"model", "revision", "dtype"})
        return replace(self._encoder.describe(), **facts, warnings=self._warnings)

    def read(self, state: Content) -> StateFeatures:
        encoded = self._encoder.read(state, by_sentence=bool(self._focus))
        features = self._focus(encoded.rows) if self._focus else encoded.features
        return StateFeatures(features[None], encoded.pieces, encoded.wait_ms)


open_to_answer = StoredEncoder
