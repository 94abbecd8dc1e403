"""Keeping arms, repeats and cold cases apart in a cache that a server keys by salt."""

import secrets
from abc import abstractmethod
from collections.abc import Sequence

from bench.backend import Arm
from bench.errors import BenchError
from bench.prompt import Message

from .backend import TokenServerBackend, Work
from .jobs import Prefill
from .plans import Part

_PROBE_TOKENS = 65
"""Past a whole block, for servers that cache nothing smaller."""


def new_salt() -> str:
    return secrets.token_hex(16)


class SaltedBackend(TokenServerBackend):
    """The server's cache is never flushed, as it may be serving others."""

    def __init__(self, arm: Arm) -> None:
        self._salt = new_salt()
        super().__init__(arm)
        with self._client.starting():
            self._check_salts()

    @abstractmethod
    def _run_salted(self, parts: Sequence[Part], salt: str, work: Work) -> None: ...

    def forget(self) -> None:
        self._salt = new_salt()

    def _run(self, parts: Sequence[Part], work: Work) -> None:
        self._run_salted(parts, new_salt() if self._arm.cache == "cold" else self._salt, work)

    def _check_salts(self) -> None:
        prompt = self._renderer.chat(Message(user="salt " * _PROBE_TOKENS))
        work = Work()
        for _ in range(2):
            self._run_salted([Part(prompt, [Prefill(prompt.ids)], lambda _: {})], new_salt(), work)
        if not any(outcome.cached_tokens for _, outcome in work.done):
            return
        fix = "Upgrade it, or start it with its prefix cache off."
        if self._arm.cache == "cold":
            raise BenchError(
                f"{self._arm.label}: the server ignores cache_salt, so it cannot be cold. {fix}"
            )
        self._warnings.append(f"the server ignores cache_salt, so states may be replayed. {fix}")
