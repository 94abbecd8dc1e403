"""What a server may ask of a backend beyond `answer`."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from bench.arms.contract import Arm, Backend
from bench.cascade.policy import Policy
from bench.core.questions import Request


@runtime_checkable
class Cascading(Protocol):
    """A cascade. A server calls its two arms itself, so a slow fallback delays no local answer."""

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
        """Send the request, and return the reply whatever its status, with the key hidden."""
        ...
