"""What a model has computed of a prompt's start, from which a later pass can go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Span:
    """The keys and values of some consecutive tokens."""

    layers: Sequence[tuple[Tensor, Tensor]]
    """Each is [1, head, token, channel], and may hold other tokens too."""
    start: int
    length: int

    def keys_and_values(self, layer: int) -> tuple[Tensor, Tensor]:
        keys, values = self.layers[layer]
        if self.length == keys.shape[2]:
            return keys, values
        return keys.narrow(2, self.start, self.length), values.narrow(2, self.start, self.length)


@dataclass(frozen=True)
class Past:
    length: int = 0
    spans: tuple[Span, ...] = ()
    states: Mapping[int, Any] | None = None
    """Recurrent states, by the number of tokens behind them. A pass can go on only from these.

    None for a model with attention alone, which can go on from any token.
    """

    def cut(self, length: int) -> "Past":
        """Return the most that can be used of the first `length` tokens. Nothing is copied."""
        length = min(length, self.length)
        if self.states is None:
            return Past(length, self.between(0, length))
        length = max((stop for stop in self.states if stop <= length), default=0)
        states = {length: self.states[length]} if length else {}
        return Past(length, self.between(0, length), states)

    def between(self, start: int, end: int) -> tuple[Span, ...]:
        spans = []
        for span in self.spans:
            first, last = max(0, start), min(span.length, end)
            if first < last:
                spans.append(replace(span, start=span.start + first, length=last - first))
            start, end = start - span.length, end - span.length
        return tuple(spans)

    @property
    def state(self) -> Any:
        """The recurrent state after its last token."""
        return (self.states or {}).get(self.length)
