"""llama.cpp's own server, through its native `/completion`."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import LlamaServerBackend, preview

PLUGIN = Plugin(
    summary="llama.cpp's llama-server",
    methods={"select": "generation", "json": "generation", "readout": "readout"},
    open=LlamaServerBackend,
    keys=HTTP_KEYS,
    required_keys=("url",),
    preview=preview,
    shared_prompt=True,
)
