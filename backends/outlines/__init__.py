"""Constrained generation with outlines, on transformers or on llama.cpp."""

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import Plugin

from ..local.lanes import open_lanes
from ..local.options import GenerationOptions
from ..shared.options import GENERATION_METHODS


def _open(arm: Arm) -> Backend:
    from .backend import OutlinesBackend

    return open_lanes(arm, OutlinesBackend)


PLUGIN = Plugin(
    summary="outlines on transformers, or on llama.cpp with gguf=",
    methods=dict.fromkeys(GENERATION_METHODS, "generation"),
    open=_open,
    options=GenerationOptions,
    modules=("outlines", "llguidance"),
    install="pip install outlines llguidance",
    shared_prompt=True,
)
