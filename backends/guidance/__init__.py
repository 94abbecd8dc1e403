"""Constrained generation with guidance, on transformers or on llama.cpp."""

from bench.backend import Arm, Backend, Plugin

from ..local.lanes import open_lanes
from ..local.turn_taking import KEYS


def _open(arm: Arm) -> Backend:
    from .backend import GuidanceBackend

    return open_lanes(arm, GuidanceBackend)


PLUGIN = Plugin(
    summary="guidance on transformers, or on llama.cpp with gguf=",
    methods={"select": "generation", "regex": "generation", "json": "generation"},
    open=_open,
    keys=KEYS,
    path_keys=("gguf",),
    modules=("guidance", "llguidance"),
    install="pip install guidance llguidance",
    shared_prompt=True,
)
