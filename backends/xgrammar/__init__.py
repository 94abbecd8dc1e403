"""Constrained generation with XGrammar, the default grammar engine of SGLang and vLLM."""

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import Plugin

from ..local.lanes import open_lanes
from ..local.options import GenerationOptions
from ..shared.options import GENERATION_METHODS


def _open(arm: Arm) -> Backend:
    from .backend import XGrammarBackend

    return open_lanes(arm, XGrammarBackend)


PLUGIN = Plugin(
    summary="XGrammar on transformers, or on llama.cpp with gguf=",
    methods=dict.fromkeys(GENERATION_METHODS, "generation"),
    open=_open,
    options=GenerationOptions,
    modules=("xgrammar", "torch"),
    install="pip install 'xgrammar>=0.2.9,<0.3'",
    shared_prompt=True,
)
