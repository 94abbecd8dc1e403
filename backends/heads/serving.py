"""What fitted heads need of their features while they answer."""

from dataclasses import dataclass
from typing import Protocol

from bench.arms.contract import Description
from bench.core.questions import Content
from bench.fitting.features import Matrix


@dataclass(frozen=True)
class StateFeatures:
    row: Matrix
    """[1, feature]"""
    passes: list[list[int]]
    """The token ids of each forward pass."""
    wait_ms: float | None = None


class ServedFeatures(Protocol):
    topic: slice

    def describe(self) -> Description: ...

    def unread(self, state: Content) -> str: ...

    def read(self, state: Content) -> StateFeatures:
        """Return a state's features. Many threads may call it at once."""
        ...
