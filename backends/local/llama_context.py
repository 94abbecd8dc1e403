"""A GGUF file, and a context on it, through llama.cpp's C interface as llama-cpp-python has it."""

import logging
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from ctypes import c_uint8, create_string_buffer
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import llama_cpp
import numpy as np

from bench.arms.contract import Arm, Description
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.prompt import Tokenizer, load_tokenizer
from bench.prompt.tokenizer import fetch_model

from ..shared.threads import default_threads
from .context import Context, Logits, Snapshot, common_length
from .options import LlamaCppOptions

_DTYPES = {"all_f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_MAKE_ONE = "In a checkout of bench, `make gguf MODEL=ID OUT=FILE` makes one."

_loaded: weakref.WeakValueDictionary[tuple[Path, bool], "Gguf"] = weakref.WeakValueDictionary()


class Gguf:
    def __init__(self, path: Path, on_gpu: bool) -> None:
        self.path = path
        self.on_gpu = on_gpu
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        settings = llama_cpp.llama_model_default_params()
        settings.n_gpu_layers = -1 if on_gpu else 0
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), settings)
        if not self.model:
            raise BenchError(f"llama.cpp can't load {path} as a GGUF file. {_MAKE_ONE}")
        weakref.finalize(self, llama_cpp.llama_model_free, self.model)
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.model)
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocabulary)

    @cached_property
    def dtype(self) -> str | None:
        value = create_string_buffer(16)
        llama_cpp.llama_model_meta_val_str(self.model, b"general.file_type", value, len(value))
        for constant, number in vars(llama_cpp).items():
            if constant.startswith("LLAMA_FTYPE_") and value.value == b"%d" % number:
                name = constant.lower().removeprefix("llama_ftype_").removeprefix("mostly_")
                return _DTYPES.get(name, name)
        return None

    def piece(self, token: int) -> bytes:
        buffer = create_string_buffer(1024)
        size = llama_cpp.llama_token_to_piece(self.vocabulary, token, buffer, len(buffer), 0, True)
        return buffer.raw[:size]

    def shares_vocabulary(self, tokenizer: Tokenizer) -> bool:
        # The converter may respell added tokens, and pad the vocabulary.
        tokens = tokenizer.raw.get_vocab(with_added_tokens=False)
        added = tokenizer.raw.get_added_tokens_decoder()
        return tokenizer.raw.get_vocab_size() <= self.vocabulary_size and all(
            llama_cpp.llama_vocab_get_text(self.vocabulary, token) == text.encode()
            for text, token in tokens.items()
            if token not in added
        )

    def shares_shape(self, tokenizer: Tokenizer) -> bool:
        """Return whether its width and depth are the model's. A family shares one vocabulary."""
        shape = {
            "hidden_size": llama_cpp.llama_model_n_embd(self.model),
            "num_hidden_layers": llama_cpp.llama_model_n_layer(self.model),
        }
        return all(tokenizer.config.get(name, size) == size for name, size in shape.items())


def load_gguf(arm: Arm) -> Gguf:
    key = (_find(arm.options_as(LlamaCppOptions).gguf), _on_gpu(arm.device))
    gguf = _loaded.get(key) or _loaded.setdefault(key, Gguf(*key))
    if not gguf.shares_vocabulary(load_tokenizer(arm.model, arm.revision)):
        raise BenchError(
            f"{arm.label}: {gguf.path.name} has a different vocabulary from {arm.model}. "
            "Give --model the model that it was made from."
        )
    return gguf


def _find(source: str) -> Path:
    path = Path(source).expanduser()
    repo, _, file = source.partition(":")
    if file and not path.exists():
        path = fetch_model(repo, None, [file]) / file
    if not path.is_file():
        raise BenchError(f"There is no GGUF file {source}. {_MAKE_ONE}")
    return path.absolute()


def _on_gpu(device: str | None) -> bool:
    possible = bool(llama_cpp.llama_supports_gpu_offload())
    if not possible and device not in (None, "auto", "cpu"):
        raise BenchError(f"This llama-cpp-python can't use {device!r}. Give the arm device=cpu.")
    return possible and device != "cpu"


_MAX_THREADS = 512  # ggml's own limit

Tokens = tuple[int, ...]


class LlamaContext(Context):
    def __init__(self, arm: Arm, thread: Executor, branches: int = 1) -> None:
        """Open a context in which one forward pass may hold `branches` sequences."""
        super().__init__(thread)
        self._arm = arm
        self.gguf = load_gguf(arm)
        self.has_lanes = not self.gguf.on_gpu
        model = self.gguf.model
        self.rewinds = not (
            llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        )
        self._branches = branches if self.rewinds else 1
        trained = llama_cpp.llama_model_n_ctx_train(model)
        self._capacity = min(arm.options_as(LlamaCppOptions).n_ctx, trained)
        self._threads = min(arm.threads or default_threads(), _MAX_THREADS)

        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = max(self._capacity, self._branches)
        settings.n_threads = settings.n_threads_batch = self._threads
        settings.n_seq_max = self._branches
        settings.kv_unified = settings.swa_full = True  # sequences share tokens, and can rewind
        self._context = llama_cpp.llama_init_from_model(model, settings)
        if not self._context:
            raise BenchError(f"{arm.label}: llama.cpp has too little memory. Lower n_ctx=.")
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._batch = llama_cpp.llama_batch_init(self._capacity, 0, self._branches)
        self._free = weakref.finalize(self, _free, self._context, self._batch, self.gguf)

    def logits_after(self, sequences: Sequence[Tokens]) -> Iterator[tuple[Tokens, Logits]]:
        """Yield the logits after each sequence. What the sequences share is computed once."""
        for group in self._groups(sorted(set(sequences))):
            start = min(self.rewind(group[0]), self.rewind(group[-1]))
            rows = self._decode_tree(start, group)
            self.ids = list(group[0])
            self.computed_tokens += rows[-1] + 1
            self.forward_passes += 1
            yield from zip(group, map(self._logits, rows), strict=True)

    def check_length(self, tokens: int) -> None:
        if tokens > self._capacity:
            raise RequestRefusedError(
                f"the prompt is too long: with its answer it needs {tokens:,} tokens or more, "
                f"and llama.cpp's context holds {self._capacity:,}; raise n_ctx="
            )

    def save(self) -> Snapshot:
        size = llama_cpp.llama_state_seq_get_size(self._context, 0)
        state = (c_uint8 * size)()
        llama_cpp.llama_state_seq_get_data(self._context, state, size, 0)
        return Snapshot(self.ids, state, size)

    def restore(self, snapshot: Snapshot) -> None:
        self.clear()
        if llama_cpp.llama_state_seq_set_data(
            self._context, snapshot.state, snapshot.size_bytes, 0
        ):
            self.ids = snapshot.ids

    def describe(self, *libraries: str) -> Description:
        name = self.gguf.path.name
        same = self.gguf.shares_shape(load_tokenizer(self._arm.model, self._arm.revision))
        return Description(
            model=self._arm.model if same else name,
            dtype=self.gguf.dtype,
            device="gpu" if self.gguf.on_gpu else "cpu",
            threads=self._threads,
            versions={library: version(library) for library in ("llama-cpp-python", *libraries)},
            warnings=[] if same else [f"{name} is not the model {self._arm.model}."],
        )

    def close(self) -> None:
        self._free()

    def _extend(self, new: list[int]) -> Logits:
        self.check_length(len(self.ids) + len(new))
        return self._logits(self._decode_tree(len(self.ids), [(*self.ids, *new)])[0])

    def _truncate(self, length: int) -> None:
        if length:
            llama_cpp.llama_memory_seq_rm(self._memory, 0, length, -1)
        else:
            llama_cpp.llama_memory_clear(self._memory, False)

    def _groups(self, sequences: list[Tokens]) -> Iterator[list[Tokens]]:
        group, cells = sequences[:1], len(sequences[0])
        for before, sequence in pairwise(sequences):
            cells += len(sequence) - common_length(before, sequence)
            if cells > self._capacity or len(group) == self._branches:
                yield group
                group, cells = [], len(sequence)
            group.append(sequence)
        yield group

    def _decode_tree(self, start: int, sequences: list[Tokens]) -> list[int]:
        """Run sorted sequences whose first `start` tokens are cached. Return each one's last row.

        Only the first stays in the cache.
        """
        batch = self._batch
        batch.n_tokens = 0
        path: list[int] = []  # the rows that hold a sequence's tokens from `start` on
        ends = []
        for number, sequence in enumerate(sequences):
            if number:
                del path[common_length(sequences[number - 1], sequence) - start :]
                llama_cpp.llama_memory_seq_cp(self._memory, 0, number, -1, -1)
            for position in range(start + len(path), len(sequence)):
                row = batch.n_tokens
                batch.token[row], batch.pos[row] = sequence[position], position
                batch.n_seq_id[row], batch.logits[row] = 0, False
                batch.n_tokens += 1
                path.append(row)
            for row in path:
                batch.seq_id[row][batch.n_seq_id[row]] = number
                batch.n_seq_id[row] += 1
            batch.logits[path[-1]] = True
            ends.append(path[-1])
        status = llama_cpp.llama_decode(self._context, batch)
        for number in range(1, len(sequences)):
            llama_cpp.llama_memory_seq_rm(self._memory, number, -1, -1)
        if status:
            raise CaseError(f"llama.cpp failed to run the model (status {status})")
        return ends

    def _logits(self, row: int) -> Logits:
        """Return a row's logits, which are valid until the next forward pass."""
        pointer = llama_cpp.llama_get_logits_ith(self._context, row)
        return np.ctypeslib.as_array(pointer, (self.gguf.vocabulary_size,))


def _free(context: object, batch: object, gguf: object) -> None:
    """Free a context. `gguf` is passed so that the weights outlive it."""
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)
