"""Why a call is not answered by the first arm."""

from typing import Literal

Reason = Literal[
    "unsure",  # its confidence is under the threshold
    "novel",  # the state is unlike any that it learned from
    "failed",
    "shadow",
    "budget",  # the audit has raised the alarm
    "uncertified",  # no certificate has the call's model, schema and other settings
    "prompt",  # the system prompt, examples or questions are not the certified ones
    "input",  # the call holds what the first arm can't see, such as an image
    "field",  # the call has a field that a local answer can't honour
    "fill",  # the schema requires a field that the first arm can't write
    "credentials",  # the upstream has not lately accepted the client's key
    "busy",
]
