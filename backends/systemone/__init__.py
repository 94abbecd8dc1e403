"""Any server that answers System One requests."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import SystemOneBackend, preview

PLUGIN = Plugin(
    summary="Any /v1/systemone server, with its own model and wording",
    methods={"call": "unknown"},
    open=SystemOneBackend,
    keys=HTTP_KEYS,
    required_keys=("url",),
    preview=preview,
)
