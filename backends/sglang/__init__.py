"""An SGLang server, through its native `/generate`."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import SglangBackend, preview

PLUGIN = Plugin(
    summary="An SGLang server",
    methods={
        "regex": "generation",
        "json": "generation",
        "select": "readout",
        "readout": "readout",
    },
    open=SglangBackend,
    keys=HTTP_KEYS,
    required_keys=("url",),
    preview=preview,
    shared_prompt=True,
)
