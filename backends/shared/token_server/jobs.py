"""What a server that takes token ids can be asked to do, whatever its API."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os.path import commonprefix

from bench.answers import finite
from bench.errors import CaseError

from ..language import Language


@dataclass(frozen=True)
class Prefill:
    """Only put `ids` in the cache."""

    ids: list[int]


@dataclass(frozen=True)
class Read:
    """The log-probability of each of `tokens` as the next after `ids`."""

    ids: list[int]
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class ReadTail:
    """The log-probability of each of the last `length` of `ids`."""

    ids: list[int]
    length: int


@dataclass(frozen=True)
class Generate:
    """Greedy text in `language`."""

    ids: list[int]
    language: Language
    max_tokens: int
    choices: tuple[str, ...] = ()
    """The language as a plain list, where the engine's own select should be used."""


Job = Prefill | Read | ReadTail | Generate


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A server's reply to one job. Unknown is None."""

    prompt_tokens: int | None
    cached_tokens: int | None
    generated_tokens: int | None
    text: str = ""
    cut_off: bool = False
    generated_ids: list[int] | None = None
    logprobs: list[float] = field(default_factory=list)


def shared_start(*sequences: Sequence[int]) -> list[int]:
    return list(commonprefix([list(ids) for ids in sequences]))  # noqa: RUF071


def generated_text(text: object) -> str:
    if not isinstance(text, str):
        raise CaseError("invalid reply: it holds no text")
    return text


def token_ids(value: object) -> list[int] | None:
    return value if isinstance(value, list) and all(type(item) is int for item in value) else None


def numbers_for(tokens: tuple[int, ...], reported: Iterable[tuple[object, object]]) -> list[float]:
    """Each token's number among `reported` pairs. A missing one is never made up."""
    by_token = {token: finite(number) for token, number in reported if type(token) is int}
    numbers = [number for token in tokens if (number := by_token.get(token)) is not None]
    if len(numbers) < len(tokens):
        raise CaseError(
            f"invalid reply: it has probabilities for {len(numbers)} of the {len(tokens)} "
            "tokens that were asked for"
        )
    return numbers
