"""What a server is set up with, and a request to it in any wire format."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from starlette.responses import Response

from bench.arms.contract import Reply
from bench.cascade.certificate import Certificate
from bench.cascade.reasons import Reason
from bench.chat.preamble import Preamble
from bench.core.questions import Question, Request
from bench.schema import Schema
from bench.serve.call_log import CallLog
from bench.serve.records import RecordWriter


@dataclass(frozen=True, kw_only=True)
class Service:
    model: str = ""
    """The name that an arm's replies give. A request may give any."""
    description: str = ""
    max_running: int
    max_waiting: int
    max_body_bytes: int
    max_long: int = 1
    max_fallbacks: int = 64
    allow_regex: bool = False
    usual_questions: Mapping[str, Question] | None = None
    records: RecordWriter | None = None
    """For the schema of `--questions`. Without one, a chat call's own must ask the usual ones."""
    fills: Mapping[str, str] = field(default_factory=dict)
    preamble: Preamble = field(default_factory=Preamble)
    certificate: Certificate | None = None
    """That of a cascade's first arm. It takes the place of `preamble`."""
    can_relay: bool = False
    """Whether a cascade's fallback is a chat API, which can take calls that no arm could."""
    log: CallLog | None = None
    key: bytes | None = field(default=None, repr=False)
    any_host: bool = False
    """Whether a request with no key may name another host than a loopback one."""

    def veto_on(self, request: Request) -> Reason | None:
        """A threshold is certified for the whole of the usual questions, and for no others."""
        usual = self.usual_questions
        needs_prompt = self.certificate and self.certificate.coverage.reads_the_prompt
        return "prompt" if needs_prompt or (usual and request.questions != usual) else None


@dataclass(frozen=True)
class Call:
    request: Request
    respond: Callable[[Reply], Response]
    """Writes an arm's reply in the wire format that the request came in."""
    veto: Reason | None = None
    """Why no certificate covers it, so that a cascade's first arm may not answer."""
    chat: dict[str, Any] | None = None
    """The client's own body, if it is a chat call."""
    schema: Schema | None = None
    """The one that a chat call asks for."""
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
