"""Constrained generation with outlines, on transformers or on llama.cpp."""

from bench.backend import Arm, Backend, Plugin

from ..local.lanes import open_lanes
from ..local.turn_taking import KEYS


def _open(arm: Arm) -> Backend:
    from .backend import OutlinesBackend

    return open_lanes(arm, OutlinesBackend)


PLUGIN = Plugin(
    summary="outlines on transformers, or on llama.cpp with gguf=",
    methods={"select": "generation", "regex": "generation", "json": "generation"},
    open=_open,
    keys=KEYS,
    path_keys=("gguf",),
    modules=("outlines", "llguidance"),
    install="pip install outlines llguidance",
    shared_prompt=True,
)
