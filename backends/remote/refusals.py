"""Telling a server's refusal of a schema from its other errors, for the method `schema`."""

import re

from bench.arms.contract import Reply
from bench.core.errors import CaseError

from ..shared.whole_schema import invalid_reply, refused
from .client import BadRequestError, StatusError

# A server gives these the status of a refused schema, so only its own words tell them apart.
_ABOUT_OUTPUT = re.compile(r"generated|failed_generation|validate_failed|model.s output", re.I)
_ABOUT_LENGTH = re.compile(r"too long|context (size|length|window)|maximum (context|model)", re.I)


def refused_by_server(error: CaseError) -> Reply:
    """Return the reply for an error that rejects the schema or the output. Raise any other."""
    if not isinstance(error, StatusError) or _ABOUT_LENGTH.search(error.detail):
        raise error
    if not isinstance(error, BadRequestError):
        withheld = "with a message that is withheld as it may quote the output"
        raise CaseError(f"{error.status}, {withheld}") if error.detail else error
    if _ABOUT_OUTPUT.search(error.detail):
        return invalid_reply("the server rejected what its model wrote")
    return refused(error)
