"""What a server may ask of a backend beyond `answer`."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from bench.arms.contract import Arm, Backend
from bench.cascade.policy import Policy
from bench.core.questions import Request


@runtime_checkable
class Cascading(Protocol):
    """A server calls a cascade's two arms itself, so that its fallback holds up no sure answer."""

    policy: Policy
    first: Backend
    fallback: Backend
    fallback_arm: Arm
    preamble: str | None
    """The hash of the system prompt and examples that its threshold was measured under."""


@dataclass(frozen=True)
class RawReply:
    status: int
    headers: list[tuple[str, str]]
    content: bytes


@runtime_checkable
class Relaying(Protocol):
    """A backend on a chat API, which can send it a client's own request with its own key."""

    def relay(self, route: str, body: dict[str, Any], request: Request) -> RawReply:
        """Return the reply, error or not, with the key hidden."""
        ...
