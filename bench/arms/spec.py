"""An arm as the user names it, `name[:method][,key=value...]`, before any plugin has read it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from bench.core.errors import BenchError

_FIELD = re.compile(r'\s*([\w-]+)\s*=\s*(?:"((?:[^"]|"")*)"\s*|([^",][^,]*|))(?:,|\Z)')


@dataclass(frozen=True)
class ArmSpec:
    backend: str
    method: str | None = None
    keys: Mapping[str, "str | ArmSpec | Callable[..., Any]"] = field(default_factory=dict)
    """Each value is text, a child arm from `bench.toml`, or a function from a program."""

    @classmethod
    def parse(cls, text: "str | Self") -> Self:
        """Parse the text of `--backend`. No error quotes a value, since it might be a secret."""
        if not isinstance(text, str):
            return text
        head, _, rest = text.partition(",")
        head = head.strip()
        if not re.fullmatch(r"[\w.-]+(:[\w.-]+)?", head):
            raise BenchError(
                "An arm is name[:method][,key=value...], such as guidance:regex,label=a."
            )
        backend, _, method = head.partition(":")
        return cls(backend, method or None, _parse_keys(rest, head))

    @property
    def head(self) -> str:
        return f"{self.backend}:{self.method}" if self.method else self.backend

    @property
    def text_keys(self) -> dict[str, str]:
        return {key: _as_text(value) for key, value in self.keys.items()}

    def with_keys(self, keys: Mapping[str, "str | ArmSpec"]) -> Self:
        return replace(self, keys={**self.keys, **keys})

    def __str__(self) -> str:
        fields = (f"{key}={_quoted(value)}" for key, value in self.text_keys.items())
        return ",".join([self.head, *fields])


def _parse_keys(text: str, head: str) -> dict[str, str]:
    keys: dict[str, str] = {}
    position = 0
    while text[position:].strip():
        match = _FIELD.match(text, position)
        if not match:
            place = f"key {next(reversed(keys))!r}" if keys else "name"
            raise BenchError(
                f"Arm {head}: expected key=value after its {place}. "
                'A value with a comma goes in double quotes: key="a,b".'
            )
        key, quoted, plain = match.groups()
        if key in keys:
            raise BenchError(f"Arm {head}: the key {key!r} is given twice.")
        keys[key] = plain.strip() if quoted is None else quoted.replace('""', '"')
        position = match.end()
    return keys


def _as_text(value: object) -> str:
    if isinstance(value, str | ArmSpec):
        return str(value)
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


def _quoted(value: str) -> str:
    plain = value == value.strip() and "," not in value and '"' not in value
    return value if plain else '"' + value.replace('"', '""') + '"'
