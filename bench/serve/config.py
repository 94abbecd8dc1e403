"""A server's configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.cascade.certificate import Certificate
from bench.cascade.reasons import Reason
from bench.chat.preamble import Preamble
from bench.core.questions import Question, Request
from bench.serve.call_log import CallLog
from bench.serve.records import RecordWriter


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    model: str = ""
    """The model name in an arm's replies. A request may name any model."""
    description: str = ""
    max_running: int
    max_waiting: int
    max_body_bytes: int
    max_long: int = 1
    max_fallbacks: int = 64
    allow_regex: bool = False
    usual_questions: Mapping[str, Question] | None = None
    """Those of `--questions`, or of the fitted heads."""
    records: RecordWriter | None = None
    """Writes replies in the schema of `--questions`, if there is one."""
    fills: Mapping[str, str] = field(default_factory=dict)
    preamble: Preamble = field(default_factory=Preamble)
    certificate: Certificate | None = None
    """The certificate of a cascade's first arm. If there is one, `preamble` is not used."""
    can_relay: bool = False
    """Whether a cascade's fallback is a chat API, which can take calls that no arm could."""
    log: CallLog | None = None
    key: bytes | None = field(default=None, repr=False)
    any_host: bool = False
    """Whether a request with no key may name another host than a loopback one."""

    def veto_on(self, request: Request) -> Reason | None:
        """Return why a cascade's threshold does not hold for these questions, if it doesn't."""
        usual = self.usual_questions
        needs_prompt = self.certificate and self.certificate.coverage.reads_the_prompt
        return "prompt" if needs_prompt or (usual and request.questions != usual) else None
