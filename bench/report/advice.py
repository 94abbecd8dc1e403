"""Build the commands that messages suggest. Each works when pasted, on the user's own runs."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bench.arms.plugin import Plugin, backend_names, find_plugin
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench.core.redaction import HIDDEN
from bench.results.rows import RunRow
from bench.settings.model import DEFAULT_RESULTS, NOT_IN_A_PROMPT, Settings

if TYPE_CHECKING:
    from bench.results.store import Results

_A_DAY_S = 86_400


class Advice(str):
    """A message that ends in a command, which must not be wrapped or escaped as prose is."""

    text: str
    command: str

    def __new__(cls, text: str, command: str) -> Self:
        advice = super().__new__(cls, f"{text} {command}")
        advice.text, advice.command = text, command
        return advice

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.text, self.command


def advised(text: str, lead: str, command: str | None) -> str:
    """Append `lead` and a command to a message. With no command, return the message alone."""
    return Advice(f"{text} {lead}".strip(), command) if command else text


def prefixed(start: str, message: str) -> str:
    if isinstance(message, Advice):
        return Advice(start + message.text, message.command)
    return start + message


@dataclass(frozen=True)
class Commands:
    """Builds commands for stored runs. A method gives None if the rows don't hold enough."""

    results: Path = DEFAULT_RESULTS
    header_of: Callable[[str], RunRow | None] = lambda _: None
    """Loads a run's header by id, since only the header holds its flags."""

    @classmethod
    def of(cls, results: "Results") -> Self:
        return cls(results.path, results.header)

    def line(self, *words: str) -> str:
        where = [] if self.results == DEFAULT_RESULTS else ["--results", str(self.results)]
        return shlex.join(["bench", *words, *where])

    def resume(self, run_id: str) -> str | None:
        header = self.header_of(run_id)
        if not header or not header.flags or header.flags.get("task") == "-":
            return None
        if any(HIDDEN in spec for spec in header.flags.get("backend", ())):
            return None
        trust = ["--trust-remote-code"] if header.flags.get("trust_remote_code") else []
        # The run's own deadline would stop it again.
        longer = ["--deadline", str(_A_DAY_S)] if header.flags.get("deadline") else []
        return self.line("run", "--resume", header.group, *trust, *longer)

    def run_again(self, run_id: str, **changes: Any) -> str | None:
        header = self.header_of(run_id)
        flags = _flags(header.flags | changes) if header and header.flags else []
        return self.line("run", *flags) if flags else None

    def prompt(self, run_id: str) -> str | None:
        header = self.header_of(run_id)
        if not header or not header.flags or header.backend not in backend_names():
            return None
        kept = {name: header.flags[name] for name in header.flags.keys() - NOT_IN_A_PROMPT}
        flags = _flags(kept | {"backend": [spec_of(header)]})
        shows_ids = _plugin(header).shared_prompt
        return shlex.join(["bench", "prompt", *flags]) if flags and shows_ids else None


def spec_of(header: RunRow, **more_keys: str) -> str:
    """Return the `--backend` value of a stored arm."""
    keys, method = header.settings.keys | more_keys, None
    if header.backend not in backend_names() or header.method != _plugin(header).default_method:
        method = header.method
    return str(ArmSpec(header.backend, method, keys))


def _plugin(header: RunRow) -> Plugin:
    return find_plugin(header.backend).for_keys(header.settings.keys)


def _flags(stored: dict[str, Any]) -> list[str]:
    try:
        settings = Settings.of(**stored)
    except BenchError:  # a later release's, or damaged
        return []
    lost = settings.task == "-" or any(HIDDEN in str(spec) for spec in settings.backend)
    return [] if lost else settings.as_flags()
