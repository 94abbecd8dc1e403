"""The language of an answer or a record, and its form as a regular expression or as GBNF."""

from collections.abc import Callable
from functools import lru_cache

from bench.core.answers import Answer, from_option
from bench.core.errors import InvalidOutputError
from bench.core.questions import Question, Regex
from bench.prompt.record import Record, to_json

from .language import (
    LAST_CHAR,
    Chars,
    Concatenation,
    Either,
    Language,
    Repeat,
    inside_json_string,
    one_of,
    parse_pattern,
)

_REGEX_SYNTAX = frozenset("\\.^$|?*+()[]{}")
_one_of = lru_cache(maxsize=1024)(one_of)


def answer_language(question: Question, spellings: tuple[str, ...]) -> Language:
    return parse_pattern(question.pattern) if isinstance(question, Regex) else _one_of(spellings)


def read_generated(question: Question, spellings: tuple[str, ...], text: str) -> Answer:
    """Return the answer that a generated text spells. No engine is trusted to keep to it."""
    if isinstance(question, Regex):
        return from_option(question, text)
    if text not in spellings:
        raise InvalidOutputError("invalid output: it is not one of the options")
    return from_option(question, question.options[spellings.index(text)])


def record_language(record: Record) -> Language:
    """Return the language of a one-line record, in which all but the values is forced."""
    parts: list[Language] = []
    for name, question in record.questions.items():
        parts.append(f"{', ' if parts else '{'}{to_json(name)}: ")
        if isinstance(question, Regex):
            parts += ['"', inside_json_string(parse_pattern(question.pattern)), '"']
        else:
            parts.append(_one_of(tuple(map(to_json, record.values(name)))))
    return Concatenation((*parts, "}"))


@lru_cache(maxsize=1024)
def to_regex(language: Language) -> str:
    """Write a language with no anchors, in the syntax that Python, Rust and XGrammar share."""
    return _write(language, lambda text: "".join(map(_regex_char, text)), "")


@lru_cache(maxsize=1024)
def to_gbnf(language: Language) -> str:
    body = _write(language, gbnf_literal, " ")
    return f"root ::= {body}\n"


def gbnf_literal(text: str) -> str:
    return f'"{"".join(map(_gbnf_char, text))}"'


def _write(language: Language, literal: Callable[[str], str], space: str) -> str:
    match language:
        case str():
            return literal(language)
        case Chars():
            return _char_class(language)
        case Concatenation():
            return space.join(_write(part, literal, space) for part in language.parts or ("",))
        case Either():
            parts = (_write(part, literal, space) for part in language.parts)
            return f"({f'{space}|{space}'.join(parts)})"
        case Repeat():
            part = _write(language.part, literal, space)
            grouped = isinstance(language.part, Chars | Either)
            return (part if grouped else f"({part})") + _quantifier(language.least, language.most)


def _quantifier(least: int, most: int | None) -> str:
    short = {(0, 1): "?", (0, None): "*", (1, None): "+", (least, least): f"{{{least}}}"}
    return short.get((least, most)) or f"{{{least},{most or ''}}}"


def _char_class(chars: Chars) -> str:
    others = chars.complement()
    negated = chars.ranges[-1][1] == LAST_CHAR and others.ranges
    ranges = (
        _class_char(first) if first == last else f"{_class_char(first)}-{_class_char(last)}"
        for first, last in (others if negated else chars).ranges
    )
    return f"[{'^' if negated else ''}{''.join(ranges)}]"


def _class_char(code: int) -> str:
    return _escape(chr(code)) if not chr(code).isalnum() else chr(code)


def _regex_char(char: str) -> str:
    if char in _REGEX_SYNTAX:
        return "\\" + char
    # llguidance's grammars hold a regular expression between slashes.
    return char if char.isprintable() and char != "/" else _escape(char)


def _gbnf_char(char: str) -> str:
    if char in '"\\':
        return "\\" + char
    return char if char.isprintable() else _escape(char)


def _escape(char: str) -> str:
    r"""Escape as `\u`, since XGrammar lets `\x` run on. Characters past U+FFFF need no escape."""
    code = ord(char)
    return f"\\u{code:04X}" if code <= 0xFFFF else char
