"""Generation under llama.cpp's own GBNF sampler."""

import json
import weakref
from collections.abc import Iterator
from ctypes import byref
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp.llama_grammar import SchemaConverter
from numpy.typing import NDArray

from bench.core.errors import InvalidOutputError, SchemaRefusedError

from ..local.context import Logits
from ..local.generation import Constraint, GenerationBackend, Output, decode_greedily
from ..local.llama_context import LlamaContext
from ..shared.grammars import gbnf_literal, to_gbnf

_TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_SHORTLIST = 256


class LlamaCppGeneration(GenerationBackend):
    context: LlamaContext

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        grammar: _Grammar = self.grammar(constraint).copy()
        gguf = self.context.gguf

        def pick(logits: Logits) -> int | None:
            token = grammar.likeliest(logits)
            if llama_cpp.llama_vocab_is_eog(gguf.vocabulary, token):
                return None
            grammar.accept(token)
            return token

        return decode_greedily(self.context, prompt, Output(constraint, gguf.piece), pick)

    def compile(self, constraint: Constraint) -> "_Grammar":
        schema = constraint.json_schema
        text = (_schema_as_gbnf(schema) if schema else to_gbnf(constraint.language)).encode()
        sampler = llama_cpp.llama_sampler_init_grammar(self.context.gguf.vocabulary, text, b"root")
        if not sampler:
            raise SchemaRefusedError(
                "llama.cpp can't compile the grammar; it takes up to 2,000 repeats"
            )
        return _Grammar(sampler)


class _SchemaConverter(SchemaConverter):  # type: ignore[misc]
    """llama-cpp-python's converter, fixed for values with a quote, a backslash or an emoji."""

    def _format_literal(self, literal: str) -> str:
        return gbnf_literal(literal)

    def _generate_constant_rule(self, value: object) -> str:
        return gbnf_literal(json.dumps(value, ensure_ascii=False))


def _schema_as_gbnf(schema: str) -> str:
    converter = _SchemaConverter(prop_order={}, allow_fetch=False, dotall=False, raw_pattern=False)
    try:
        converter.visit(converter.resolve_refs(json.loads(schema), "stdin"), "")
        return str(converter.format_grammar())
    except Exception as error:  # the converter asserts, or trips over what it does not know
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise SchemaRefusedError(f"llama-cpp-python can't convert it: {cause}") from None


class _Grammar:
    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        weakref.finalize(self, llama_cpp.llama_sampler_free, sampler)

    def copy(self) -> "_Grammar":
        return _Grammar(llama_cpp.llama_sampler_clone(self._sampler))

    def accept(self, token: int) -> None:
        llama_cpp.llama_sampler_accept(self._sampler, token)

    def likeliest(self, logits: Logits) -> int:
        for tokens in _widening(logits):
            data = np.zeros(len(tokens), _TOKEN_DATA)
            data["id"], data["logit"] = tokens, logits[tokens]
            pointer = data.ctypes.data_as(llama_cpp.llama_token_data_p)
            candidates = llama_cpp.llama_token_data_array(pointer, len(data), -1, False)
            llama_cpp.llama_sampler_apply(self._sampler, byref(candidates))
            best = data[data["logit"].argmax()]
            if best["logit"] > -np.inf:
                return int(best["id"])
        raise InvalidOutputError("invalid output: no token of the model fits the grammar")


def _widening(logits: Logits) -> Iterator[NDArray[np.intp]]:
    """Yield ever larger sets of the likeliest tokens, since a grammar is slow on all of them."""
    yield np.array([logits.argmax()])
    if len(logits) > _SHORTLIST:
        yield logits.argpartition(-_SHORTLIST)[-_SHORTLIST:]
    yield np.arange(len(logits))
