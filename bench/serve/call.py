"""One request to the server, whichever wire format it came in."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from starlette.responses import Response

from bench.arms.contract import Reply
from bench.cascade.reasons import Reason
from bench.core.questions import Request
from bench.schema import Schema


@dataclass(frozen=True)
class Call:
    request: Request
    respond: Callable[[Reply], Response]
    """Writes an arm's reply in the wire format that the request came in."""
    veto: Reason | None = None
    """Why a cascade's first arm may not answer it, if it may not."""
    chat: dict[str, Any] | None = None
    """The client's own body, if it is a chat call."""
    schema: Schema | None = None
    path: str = ""
    secrets: Sequence[str] = field(default=(), repr=False)
    """The client's credentials, for the log to hide."""
    arrived_s: float = field(default_factory=time.time)

    @classmethod
    def forwarded(cls, body: dict[str, Any], **fields: Any) -> Self:
        """Return a chat call that no arm is asked, and so has no questions."""
        return cls(_NO_REQUEST, _cannot_respond, chat=body, **fields)


_NO_REQUEST = Request(state="", questions={}, json_schema={})


def _cannot_respond(reply: Reply) -> Response:
    raise NotImplementedError("only the upstream answers this call")
