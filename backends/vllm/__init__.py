"""A vLLM server, through `/v1/completions`. Written from vLLM 0.35's source."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import VllmBackend, preview

PLUGIN = Plugin(
    summary="A vLLM server (not yet tried against a live one)",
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
