"""A set of texts as a small tree, so that a user's pattern means the same to every engine.

Python's own parser reads a pattern, since Python's `re` judges the answer. llama.cpp's converter of
patterns knows no `\\d`, and engines differ on what `\\w` holds.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby
from os.path import commonprefix
from typing import Any

import numpy as np

from bench.core.errors import RequestRefusedError

LAST_CHAR = 0x10FFFF

_PLAIN_IN_JSON = ((0x20, 0x21), (0x23, 0x5B), (0x5D, LAST_CHAR))
_ESCAPED_IN_JSON = '"\\\n\r\t'


@dataclass(frozen=True)
class Chars:
    """One character from `ranges`: sorted pairs of code points, both ends included."""

    ranges: tuple[tuple[int, int], ...]

    def complement(self) -> "Chars":
        starts = (0, *(last + 1 for _, last in self.ranges))
        ends = (*(first - 1 for first, _ in self.ranges), LAST_CHAR)
        return Chars(tuple(pair for pair in zip(starts, ends, strict=True) if pair[0] <= pair[1]))


@dataclass(frozen=True)
class Concatenation:
    parts: tuple["Language", ...]


@dataclass(frozen=True)
class Either:
    parts: tuple["Language", ...]


@dataclass(frozen=True)
class Repeat:
    part: "Language"
    least: int
    most: int | None


Language = str | Chars | Concatenation | Either | Repeat


def one_of(texts: Iterable[str]) -> Language:
    """Return the language of these texts, as a trie. llama.cpp is slow on open alternatives."""
    unique = sorted(set(texts))
    if len(unique) == 1:
        return unique[0]
    if start := commonprefix(unique):  # noqa: RUF071 (these are no paths)
        return Concatenation((start, one_of(text.removeprefix(start) for text in unique)))
    if unique[0] == "":
        return Repeat(one_of(unique[1:]), 0, 1)
    return Either(tuple(one_of(group) for _, group in groupby(unique, lambda text: text[0])))


def inside_json_string(language: Language) -> Language:
    """Return the same texts as escaped in a JSON string, without rare control codes."""
    match language:
        case str():
            return json.dumps(language, ensure_ascii=False)[1:-1]
        case Chars():
            parts = tuple(_json_spellings(language))
            return parts[0] if len(parts) == 1 else Either(parts)
        case Repeat():
            return Repeat(inside_json_string(language.part), language.least, language.most)
        case Concatenation() | Either():
            return type(language)(tuple(map(inside_json_string, language.parts)))


def _json_spellings(chars: Chars) -> Iterator[Language]:
    plain = tuple(
        (max(first, low), min(last, high))
        for first, last in chars.ranges
        for low, high in _PLAIN_IN_JSON
        if max(first, low) <= min(last, high)
    )
    if plain:
        yield Chars(plain)
    # With no plain character left, every one is spelt out, and there are at most 34.
    for code in map(ord, _ESCAPED_IN_JSON) if plain else range(ord("\\") + 1):
        if any(first <= code <= last for first, last in chars.ranges):
            yield inside_json_string(chr(code))


_parser = import_module("re._parser")
_compiler = import_module("re._compiler")


@lru_cache(maxsize=1024)
def parse_pattern(pattern: str) -> Language:
    parsed = _parser.parse(pattern)
    return _series(parsed, parsed.state.flags)


def _series(items: Any, flags: int) -> Language:
    parts = tuple(_item(code, value, flags) for code, value in items)
    return parts[0] if len(parts) == 1 else Concatenation(parts)


def _item(code: Any, value: Any, flags: int) -> Language:
    match code.name:
        case "LITERAL" if not flags & re.IGNORECASE:
            return chr(value)
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            return _chars(code, tuple(value) if isinstance(value, list) else value, flags)
        case "BRANCH":
            return Either(tuple(_series(branch, flags) for branch in value[1]))
        case "SUBPATTERN":
            _, added, removed, items = value
            return _series(items, (flags | added) & ~removed)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, items = value
            return Repeat(_series(items, flags), least, None if most == _parser.MAXREPEAT else most)
        case "AT" if "BOUNDARY" not in value.name:  # ^ and $: a pattern always matches in full
            return ""
    raise RequestRefusedError(
        "a pattern with look-around, a back-reference, \\b or a possessive repeat can't be "
        "generated; rewrite it without those"
    )


@lru_cache(maxsize=1024)
def _chars(code: Any, value: Any, flags: int) -> Chars:
    """Return the characters that match both as ASCII and as Unicode, so `\\w` stays small."""
    state = _parser.State()
    one = _parser.SubPattern(state, [(code, value)])
    run = _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))])
    flags &= re.IGNORECASE | re.DOTALL
    narrow, wide = (_compiler.compile(run, flags | mode) for mode in (re.ASCII, re.UNICODE))
    ranges = tuple(
        (match.start(), match.end() - 1)
        for outer in narrow.finditer(_every_char())
        for match in wide.finditer(_every_char(), *outer.span())
    )
    if not ranges:
        raise RequestRefusedError("a pattern has a character class that matches nothing")
    return Chars(ranges)


@cache
def _every_char() -> str:
    return np.arange(LAST_CHAR + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
