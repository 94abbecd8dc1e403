"""Words and numbers as people type them."""

import re
import unicodedata
from functools import lru_cache

_GAPS = re.compile(r"[\s_\u200b\ufeff]+|(?<=\w)-(?=[^\W\d])")
_NUMBER = re.compile(r"[+-]?\d{1,15}(?:[.,]\d{1,20})?(?:e[+-]?\d{1,2})?")

_MISSING = ("na", "n/a", "<na>", "nan")
TRUTHS = {
    **dict.fromkeys(["true", "yes", "y", "t"], True),
    **dict.fromkeys(["false", "no", "n", "f"], False),
}


@lru_cache(maxsize=4096)
def normalize(text: str) -> str:
    """Return a name without its differences in letter case, spacing and Unicode form."""
    return _GAPS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()


@lru_cache(maxsize=4096)
def words_of(key: str) -> str:
    """Return a key's words in lower case: `durationMs` and `DURATION_MS` give "duration ms"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key))).lower()


def is_missing(value: object) -> bool:
    """Return whether it is what R, pandas or a person writes in an empty cell."""
    return isinstance(value, str | float) and str(value).lower() in _MISSING


def number_in(text: str) -> float | None:
    return float(normalize(text).replace(",", ".")) if _NUMBER.fullmatch(normalize(text)) else None


def leading_number(text: str) -> float | None:
    """Return the number that a text starts with, such as the 4 of "4 stars"."""
    found = _NUMBER.match(normalize(text))
    return number_in(found[0]) if found else None


def truth_in(text: str) -> bool | None:
    number = number_in(text)
    return bool(number) if number in (0, 1) else TRUTHS.get(normalize(text))


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if _could_be_formula(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _could_be_formula(cell) else cell


def _could_be_formula(text: str) -> bool:
    # Some spreadsheets trim spaces, or take a full-width sign for the plain one.
    return bool(re.match(r"'*\s*[=+@-]", unicodedata.normalize("NFKC", text)))
