"""Constrained generation with guidance, on transformers or on llama.cpp."""

from importlib.metadata import version

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import Plugin
from bench.core.errors import BenchError

from ..local.lanes import open_lanes
from ..local.options import GenerationOptions
from ..shared.options import GENERATION_METHODS

_TESTED_VERSION = "0.3.1"
_INSTALL = f"pip install guidance=={_TESTED_VERSION} llguidance"


def _open(arm: Arm) -> Backend:
    if (installed := version("guidance")) != _TESTED_VERSION:
        raise BenchError(
            f"{arm.label}: this backend uses guidance's private parts, and works only with "
            f"{_TESTED_VERSION}, not {installed}. Run: {_INSTALL}. To measure another version, "
            "call it from a `python` arm."
        )
    from .backend import GuidanceBackend

    return open_lanes(arm, GuidanceBackend)


PLUGIN = Plugin(
    summary="guidance on transformers, or on llama.cpp with gguf=",
    methods=dict.fromkeys(GENERATION_METHODS, "generation"),
    open=_open,
    options=GenerationOptions,
    modules=("guidance", "llguidance"),
    install=_INSTALL,
    shared_prompt=True,
)
