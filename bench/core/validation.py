"""What is wrong with some input, and where. A message never quotes a state."""

import difflib
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bench.core.errors import BenchError
from bench.core.limits import MAX_NESTING

Location = tuple[str | int, ...]

_ERRORS_IN_FULL = 20
_ERRORS_TO_GIVE_UP = 1_000
_QUOTED_CHARS = 60
_LISTED_NAMES = 12


class FatalMessage(str):
    """An error's message, where the file can't be used by skipping the line that has the error."""


TOO_DEEP = FatalMessage(f"nested deeper than the limit of {MAX_NESTING} levels")


@dataclass(frozen=True)
class FieldError:
    location: Location
    """The keys and indexes that lead to the field."""
    message: str

    def __str__(self) -> str:
        steps = [str(step) for step in self.location]
        field = ".".join(
            step if step.isidentifier() and len(step) < _QUOTED_CHARS else quoted(original)
            for step, original in zip(steps, self.location, strict=True)
        )
        return f"{field}: {self.message}" if field else self.message


class InvalidInputError(BenchError):
    """The errors of one request or row."""

    def __init__(self, *errors: FieldError) -> None:
        self.errors = errors
        super().__init__("; ".join(map(str, errors[:_ERRORS_IN_FULL])))


def invalid(location: Location, message: str) -> InvalidInputError:
    return InvalidInputError(FieldError(location, message))


class ErrorList:
    """Collects all the errors of one file, so that its author can mend them in one go."""

    def __init__(self, file_name: str) -> None:
        self.file_name = file_name
        self._found: list[tuple[str, FieldError]] = []

    def add(self, place: str, *errors: FieldError) -> None:
        self._found += [(place, problem) for problem in errors]
        if len(self._found) >= _ERRORS_TO_GIVE_UP:
            self.raise_any()

    def forgive_lines(self, most: int) -> list[str]:
        """Drop the errors and return them, unless one is fatal or over `most` lines have any."""
        by_place = {place: f"{place}: {problem}" for place, problem in reversed(self._found)}
        is_fatal = any(isinstance(problem.message, FatalMessage) for _, problem in self._found)
        if is_fatal or len(by_place) > most:
            return []
        self._found.clear()
        return [by_place[place] for place in sorted(by_place, key=_position)]

    def raise_any(self) -> None:
        if not self._found:
            return
        # Readers look ahead, so errors are not found in the file's order.
        self._found.sort(key=lambda found: _position(found[0]))
        lines = [
            f"{self.file_name}{', ' if place else ''}{place}: {problem}"
            for place, problem in self._found[:_ERRORS_IN_FULL]
        ]
        if rest := self._found[_ERRORS_IN_FULL:]:
            where = listed(dict.fromkeys(place for place, _ in rest if place), quote=False)
            lines.append(f"and {len(rest):,} more{': ' if where else ''}{where}")
        if len(self._found) > 1:
            at_least = "at least " if len(self._found) >= _ERRORS_TO_GIVE_UP else ""
            lines.insert(0, f"{self.file_name} has {at_least}{len(self._found):,} errors:")
        raise BenchError("\n  ".join(lines))


def _position(place: str) -> float:
    number = re.search(r"\d+", place)
    return int(number[0]) if number else math.inf


def quoted(value: object) -> str:
    """Quote a user's value, so that it is short and safe for a terminal."""
    text = repr(value)
    return text if len(text) <= _QUOTED_CHARS else f"{text[: _QUOTED_CHARS - 3]}..."


def listed(names: Iterable[object], limit: int = _LISTED_NAMES, *, quote: bool = True) -> str:
    """Join the first `limit` names with commas, and count the rest."""
    names = list(names)
    shown = ", ".join(map(quoted if quote else str, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def parse_share(text: str) -> float | None:
    """Read `5%` or `0.05` as a share. Return None for anything else, such as an ambiguous `5`."""
    written = re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*", text)
    if not written or (not written[2] and float(written[1]) >= 1):
        return None
    return float(written[1]) / (100 if written[2] else 1)


def suggestion(wrong: str, names: Collection[str], otherwise: str | None = None) -> str:
    """Return "Did you mean …?" for a near name, or else `otherwise`, or else a list of names."""
    by_normalized = {name[:_QUOTED_CHARS].casefold(): name for name in names}
    nearest = difflib.get_close_matches(wrong[:_QUOTED_CHARS].casefold(), by_normalized, n=1)
    if nearest:
        return f"Did you mean {quoted(by_normalized[nearest[0]])}?"
    return f"Choose from {listed(names)}." if otherwise is None else otherwise


def unknown_name(what: str, name: str, known: Collection[str]) -> str:
    fix = suggestion(name, known, f"Choose from: {', '.join(known)}.")
    return f"there is no {what} {name!r}. {fix}"
