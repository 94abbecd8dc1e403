"""A vLLM server, through `/v1/completions`."""

from bench.arms.plugin import Plugin

from ..remote.token_server import TokenServerOptions
from ..shared.options import GENERATION_METHODS
from .backend import VllmBackend, preview

PLUGIN = Plugin(
    summary="A vLLM server",
    methods={**dict.fromkeys(GENERATION_METHODS, "generation"), "readout": "readout"},
    open=VllmBackend,
    options=TokenServerOptions,
    preview=preview,
    shared_prompt=True,
)
