"""Text that stays text in a terminal or in Markdown, and the formats of numbers."""

import math
import re
import unicodedata

UNKNOWN = "–"
FAILED = "(failed)"

_BIDI_CONTROLS = set("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def printable(text: str) -> str:
    """Escape control characters, so that no text can move a cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def markdown(text: str) -> str:
    """Escape text for a Markdown paragraph or cell, so that it holds no markup, HTML or link."""
    plain = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", plain)


def number(value: float | None, digits: int = 3) -> str:
    """Format a number with at least `digits` significant digits, and never an exponent."""
    if value is None:
        return UNKNOWN
    if value == 0 or not math.isfinite(value):
        return f"{value:.0f}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{('s' if amount != 1 else '')}"


def percent(share: float | None, decimals: int = 0) -> str:
    """Format a share, with enough decimals that only all is 100% and only none is 0%."""
    if share is None:
        return UNKNOWN
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100) and decimals < 4:
        decimals += 1
    return f"{100 * share:.{decimals}f}%"


def percent_range(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return UNKNOWN
    decimals = 1 if interval[1] - interval[0] < 0.02 else 0
    return "–".join(percent(end, decimals)[:-1] for end in interval)


def times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:,.{_ratio_decimals(ratio)}f}×"


def ratio_range(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return UNKNOWN
    return "–".join(f"{end:,.{_ratio_decimals(interval[0])}f}" for end in interval)


def _ratio_decimals(ratio: float) -> int:
    """Choose a ratio's decimals. Near 1 the second one matters."""
    if 0 < ratio < 0.1:
        return 1 - math.floor(math.log10(ratio))
    return 2 if ratio < 2 else 1 if ratio < 20 else 0


def _is_control(char: str) -> bool:
    return char in _BIDI_CONTROLS or unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
