"""What may be generated, and what has been so far."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

from bench.errors import CaseError

from ..language import Language


@dataclass(frozen=True)
class Constraint:
    language: Language
    max_tokens: int
    options: tuple[str, ...] = ()
    """Every text of the language, if the question is closed."""
    is_record: bool = False

    def is_complete(self, text: bytes) -> bool:
        """Whether nothing can follow, which spares the forward pass for the end-of-turn token."""
        try:
            written = text.decode()
            if self.is_record:
                return written.endswith("}") and bool(json.loads(written))
        except ValueError:
            return False
        return [option for option in self.options if option.startswith(written)] == [written]


class Output:
    """What an engine has generated so far, without the end-of-turn token."""

    def __init__(self, constraint: Constraint, piece: Callable[[int], bytes]) -> None:
        self.ids: list[int] = []
        self.first_token_at: float | None = None
        self.constraint = constraint
        self._piece = piece
        self._text = b""

    @property
    def text(self) -> str:
        try:
            return self._text.decode()
        except UnicodeDecodeError:
            raise CaseError("invalid output: it was cut off inside a character") from None

    @property
    def finished(self) -> bool:
        limit = self.constraint.max_tokens
        return len(self.ids) >= limit or self.constraint.is_complete(self._text)

    def add(self, token: int) -> None:
        self.note_token()
        self.ids.append(token)
        self._text += self._piece(token)

    def note_token(self) -> None:
        self.first_token_at = self.first_token_at or perf_counter()
