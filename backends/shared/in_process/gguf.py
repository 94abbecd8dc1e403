"""A GGUF file: found, loaded once for all the arms that name it, and checked against `--model`."""

import logging
import weakref
from ctypes import create_string_buffer
from functools import cached_property
from pathlib import Path

import llama_cpp

from bench.backend import Arm
from bench.errors import BenchError
from bench.prompt import Tokenizer, load_tokenizer
from bench.prompt.hub import fetch_model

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
        """Whether it could hold that model's weights: a family's sizes share one vocabulary."""
        shape = {
            "hidden_size": llama_cpp.llama_model_n_embd(self.model),
            "num_hidden_layers": llama_cpp.llama_model_n_layer(self.model),
        }
        return all(tokenizer.config.get(name, size) == size for name, size in shape.items())


def load_gguf(arm: Arm) -> Gguf:
    key = (_find(arm.keys["gguf"]), _on_gpu(arm.device))
    gguf = _loaded.get(key) or _loaded.setdefault(key, Gguf(*key))
    if not gguf.shares_vocabulary(load_tokenizer(arm.model, arm.revision)):
        raise BenchError(
            f"{arm.label}: {gguf.path.name} has another vocabulary than {arm.model}. "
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
