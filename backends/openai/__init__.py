"""Any chat-completions API."""

from bench.backend import Plugin

from ..remote.endpoint import HTTP_KEYS
from .backend import ChatBackend, preview

PLUGIN = Plugin(
    summary="Any chat-completions API, with our prompt or your own",
    methods={"json": "generation", "readout": "readout"},
    open=ChatBackend,
    keys={
        **HTTP_KEYS,
        "system": "a file with your system prompt; json then sends the state alone",
        "schema": "a file with your JSON schema, whose properties are named as the questions",
        "body": "a JSON file of further request fields; null removes one of ours",
        "tokenizer": "the served model's id or folder, for a readout of over 26 options",
    },
    required_keys=("url",),
    path_keys=("system", "schema", "body"),
    writes_messages=True,
    preview=preview,
)
