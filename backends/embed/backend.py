"""Answer a choice by the cosine between the state and each option's text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from bench.arms.contract import Arm, Description, Exchange, Reply
from bench.core.answers import from_logits
from bench.core.errors import BenchError, RequestRefusedError
from bench.core.hashing import hash_token_ids
from bench.core.questions import Choice, Request, as_text
from bench.core.reminders import Reminders
from bench.fitting.features import Floats, option_features, unit
from bench.fitting.novelty import is_partly_unread

from ..encoders import DEFAULT_ENCODER, warn_of_device
from ..encoders.cache import cached_export
from ..encoders.encoder import DTYPES, Vector
from ..encoders.focus import Focus, unrelated_distance
from .scope import declined

_TEMPERATURE = 0.048
"""As a share of how far apart the encoder puts unrelated texts. The best on five training sets
and two encoders lay between 0.036 and 0.061."""
_KNOWN_CHOICES = 64
_UNREADABLE_TOKENS_A_WORD = 2.5


class Embed:
    def __init__(self, arm: Arm) -> None:
        # With no labels, int8 can't be checked on another model.
        self._dtype = arm.common.dtype or ("int8" if arm.model == DEFAULT_ENCODER else "float32")
        if self._dtype not in DTYPES:
            raise BenchError(f"{arm.label}: dtype= must be {' or '.join(DTYPES)}.")
        self._arm, self._reminders = arm, Reminders()
        self._export = cached_export(arm.model, arm.revision, arm.trust_remote_code)
        self._encoder = self._export.open(self._dtype, arm.threads, arm.parallel)
        self._scale = unrelated_distance(self._embeddings)
        warn_of_device(arm)
        self._options = lru_cache(_KNOWN_CHOICES)(self._embed_options)

    def describe(self) -> Description:
        model, revision = self._export.model, self._export.revision
        engine = replace(self._encoder.describe(), has_prompt=False)
        return replace(engine, model=model, revision=revision, dtype=self._dtype)

    def answer(self, request: Request) -> Reply:
        options = {name: self._options(key) for name, key in _keys(request).items()}
        encoded, text = self._encoder.read(request.state, by_sentence=True), as_text(request.state)
        rows, is_novel = encoded.rows[:, : self._export.width], self._is_unreadable(text)
        answers = {
            name: from_logits(question, self._logits(options[name], rows), is_novel)
            for name, question in request.questions.items()
            if isinstance(question, Choice)
        }
        tokens = sum(map(len, encoded.pieces))
        return Reply(
            answers=answers,
            prompt_hash=hash_token_ids(encoded.pieces),
            prompt_tokens=tokens,
            cached_tokens=0,
            computed_tokens=tokens,
            generated_tokens=0,
            forward_passes=len(encoded.pieces),
            wait_ms=encoded.wait_ms,
            cold=True if self._arm.cache == "cold" else None,
            exchanges=[Exchange(text, str(answers))] if self._arm.transcript else [],
        )

    def forget(self) -> None:
        """Keep the options' embeddings, as a generator keeps its compiled grammar."""

    def close(self) -> None:
        pass

    def _logits(self, options: Floats, rows: Vector) -> list[float]:
        cosines = np.einsum("of,f->o", options, Focus([options], self._scale)(rows))
        return list(map(float, cosines / (_TEMPERATURE * self._scale)))

    def _is_unreadable(self, text: str) -> bool:
        """Return whether part of the text is unread, or is not English for the default model."""
        is_unread = is_partly_unread(text, self._encoder.unread(text))
        if text.isascii() or self._arm.model != DEFAULT_ENCODER:
            return is_unread
        if not is_unread and self._encoder.tokens_per_word(text) < _UNREADABLE_TOKENS_A_WORD:
            return False
        self._reminders.warn(
            "script",
            f"{self._arm.label} reads only English words. For other languages, give it "
            "model=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2.",
        )
        return True

    def _embed_options(self, choice_json: str) -> Floats:
        return unit(option_features(self._embeddings, Choice.model_validate_json(choice_json)))

    def _embeddings(self, texts: Sequence[str]) -> Floats:
        found = np.stack([self._encoder.read(text).features for text in texts])
        return np.ascontiguousarray(found[:, : self._export.width])


def _keys(request: Request) -> dict[str, str]:
    for name, reason in declined(request.questions).items():
        raise RequestRefusedError(f"embed can't answer {name!r}: {reason}")
    return {name: question.model_dump_json() for name, question in request.questions.items()}
