"""A vLLM server, through `/v1/completions`."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import VllmBackend, preview

PLUGIN = Plugin(
    summary="A vLLM server",
    methods={
        "select": "generation",
        "regex": "generation",
        "json": "generation",
        "readout": "readout",
    },
    open=VllmBackend,
    keys=HTTP_KEYS,
    required_keys=("url",),
    preview=preview,
    shared_prompt=True,
)
