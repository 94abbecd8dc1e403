"""Run an exported sentence encoder."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Semaphore
from typing import Self

import numpy as np
import onnxruntime
import regex
import tokenizers
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from bench.arms.contract import Description, abandoned
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.limits import MAX_ENCODED_CHARS
from bench.core.questions import Content, as_text

from ..shared.threads import default_threads
from .focus import Focus, sentences

TOKENIZER = "tokenizer.json"
DTYPES = ("int8", "float32")
PROMPT = "prompt"
"""The key in a graph's metadata. In folders of format 2 the tokenizer adds the prompt."""

_FACTS = "export.json"
_MANY_STATES = 100
_SAMPLED_CHARS = 300
_WORD_OR_SYMBOL = regex.compile(r"[\p{L}\p{M}]+|[^\s\p{M}\p{C}]")
_NOT_LATIN = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_TOKEN_SHARE_TO_READ = 0.1

Vector = NDArray[np.float32]


def graph_file(dtype: str) -> str:
    return f"{dtype}.onnx"


@dataclass(frozen=True)
class Encoded:
    rows: Vector
    """[piece, feature]"""
    pieces: list[list[int]]
    """The token ids of each forward pass."""
    wait_ms: float

    @property
    def features(self) -> Vector:
        """The mean of the pieces' features, weighted by their lengths."""
        lengths = list(map(len, self.pieces))
        mean = np.average(self.rows, 0, lengths) if len(lengths) > 1 else self.rows[0]
        return np.asarray(mean, np.float32)


class Encoder:
    """An exported encoder. It never batches, since int8's shared scale would couple states."""

    def __init__(
        self, graph: Path, tokenizer: Path, threads: int | None = None, parallel: int = 1
    ) -> None:
        self.graph, self.tokenizer_file = graph, tokenizer
        self.threads = threads or default_threads()
        # A pass this small scales poorly, so concurrent callers get a share of the cores each.
        self._lanes = min(parallel, self.threads)
        self._free_lanes = Semaphore(self._lanes)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads // self._lanes
        options.log_severity_level = 3
        # Or its threads spin through another arm's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer))
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # neither library raises anything narrower
            raise BenchError(f"Can't load the encoder in {graph.parent}: {error}") from None
        self.tokenizer.encode_special_tokens = True
        self._prompt = self._session.get_modelmeta().custom_metadata_map.get(PROMPT, "")
        self._unknown = set(map(self.tokenizer.token_to_id, ("[UNK]", "<unk>")))

    def describe(self) -> Description:
        versions = {"onnxruntime": onnxruntime.__version__, "tokenizers": tokenizers.__version__}
        return Description(device="cpu", threads=self.threads, versions=versions)

    def check(self, state: Content) -> None:
        if len(as_text(state)) > MAX_ENCODED_CHARS:
            raise RequestRefusedError(f"the state is longer than {MAX_ENCODED_CHARS:,} characters")

    def pieces(self, state: Content) -> list[list[int]]:
        """Return the state's token ids, in as many windows as it takes."""
        first = self.tokenizer.encode(self._prompt + as_text(state))
        if not (later := first.overflowing):
            return [first.ids]
        # Windows overlap by the prompt's length, and the prompt takes the overlap's place.
        start = first.sequence_ids.index(0) + (self.tokenizer.truncation or {})["stride"]
        return [first.ids[:start] + piece.ids[start:] for piece in (first, *later)]

    def unread(self, state: Content) -> str:
        """Return the words and symbols that the vocabulary lacks."""
        text = as_text(state)
        parts = [] if text.isascii() else _WORD_OR_SYMBOL.findall(text)
        unread = {part for part in set(parts) if not part.isascii() and self._lacks(part)}
        return "".join(part for part in parts if part in unread)

    def _lacks(self, part: str) -> bool:
        if _NOT_LATIN.search(part) and self._knows_only_latin:
            return True
        ids = self.tokenizer.encode(part, add_special_tokens=False).ids
        return sum(token in self._unknown for token in ids) > len(ids) // 4

    @cached_property
    def _knows_only_latin(self) -> bool:
        """Whether the vocabulary can only spell other scripts letter by letter, without meaning."""
        if not isinstance(self.tokenizer.model, tokenizers.models.WordPiece):
            return False
        tokens = self.tokenizer.get_vocab()
        return sum(map(bool, map(_NOT_LATIN.search, tokens))) < _TOKEN_SHARE_TO_READ * len(tokens)

    def tokens_per_word(self, state: Content) -> float:
        """Return the state's tokens per word, which is about 1.1 in the vocabulary's language."""
        words = regex.findall(r"[\p{L}\p{M}]+", as_text(state)[:_SAMPLED_CHARS])
        tokens = self.tokenizer.encode(" ".join(words), add_special_tokens=False).ids
        # A script without spaces has words of any length.
        count = sum(1 + len(word) // 16 for word in words)
        return len(tokens) / count if words else 1

    def read(self, state: Content, *, by_sentence: bool = False) -> Encoded:
        """Encode each window of the state, or each sentence of a long one."""
        self.check(state)
        parts = sentences(as_text(state)) if by_sentence else [state]
        pieces, vectors, wait_s = [ids for part in parts for ids in self.pieces(part)], [], 0.0
        for ids in pieces:
            queued = time.perf_counter()
            with self._free_lanes:  # for one piece, so that a long state holds up no short one
                wait_s += time.perf_counter() - queued
                if (given_up := abandoned.get()) and given_up.is_set():
                    raise CaseError("the caller gave up")
                inputs = {"input_ids": np.array([ids], np.int64)}
                vectors.append(self._session.run(["features"], inputs)[0][0])
        return Encoded(np.stack(vectors), pieces, wait_s * 1000)

    def encode(
        self,
        states: Sequence[Content],
        advance: Callable[[int], None] = lambda count: None,
        focus: Focus | None = None,
    ) -> Vector:
        """Return [state, feature], with each core working on a different state."""
        encoder = self._for_throughput if len(states) > _MANY_STATES else self

        def read(state: Content) -> Vector:
            encoded = encoder.read(state, by_sentence=bool(focus))
            advance(1)
            return focus(encoded.rows) if focus else encoded.features

        if len(states) == 1:
            return read(states[0])[None]
        pool = ThreadPoolExecutor(encoder._lanes)
        try:
            return np.stack(list(pool.map(read, states)))
        finally:
            pool.shutdown(cancel_futures=True)

    @cached_property
    def _for_throughput(self) -> "Encoder":
        return Encoder(self.graph, self.tokenizer_file, self.threads, parallel=self.threads)


class Export(BaseModel):
    """A folder that holds an encoder's graphs and its tokenizer."""

    folder: Path = Field(exclude=True)
    model: str
    revision: str | None
    width: int
    """How many of the first features are the model's own embedding."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate({"folder": folder, **json.loads((folder / _FACTS).read_bytes())})

    def save(self) -> None:
        (self.folder / _FACTS).write_text(self.model_dump_json(), "utf-8")

    def open(self, dtype: str, threads: int | None = None, parallel: int = 1) -> Encoder:
        return Encoder(self.folder / graph_file(dtype), self.folder / TOKENIZER, threads, parallel)
