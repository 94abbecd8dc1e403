"""A router's preamble: the system prompt and the examples that open each of its calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.chat.messages import Turn
from bench.core.hashing import hash_json


def preamble_hash(system: str, examples: Sequence[Turn]) -> str:
    return list(_running_hashes(system, examples))[-1]


def _running_hashes(system: str, turns: Sequence[Turn]) -> Iterator[str]:
    """Yield the hash of the system prompt with the first 0, 1, 2, ... exchanges."""
    yield (digest := hash_json(system))
    for user, assistant in zip(turns[::2], turns[1::2], strict=False):
        yield (digest := hash_json([digest, user.text, assistant.text]))


@dataclass(frozen=True)
class Preamble:
    """The preamble that was measured, known by its hash (from a log) or by its text."""

    hash: str | None = None
    system: str | None = None
    example_states: frozenset[str] = frozenset()

    @property
    def is_known(self) -> bool:
        return self.hash is not None or self.system is not None

    def examples_in(self, system: str, spoken: Sequence[Turn]) -> Sequence[Turn] | None:
        """Return the examples that a call opens with, or None if its preamble differs."""
        earlier = spoken[:-1]
        if self.hash is not None:
            hashes = list(_running_hashes(system, earlier))
            return earlier[: 2 * hashes.index(self.hash)] if self.hash in hashes else None
        if self.system not in (None, system):
            return None
        end = 0
        while end + 1 < len(earlier) and earlier[end].text in self.example_states:
            end += 2
        return earlier[:end]
