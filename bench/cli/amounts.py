"""Points and percentages, as flags take them."""

import re

from bench.errors import BenchError

_AMOUNT = re.compile(r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)\s*")


def parse_points(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    written = _AMOUNT.fullmatch(text)
    if not written or float(written[1]) > 100:
        raise BenchError(f"{flag} is a number of points from 0 to 100, not {text!r}.")
    return float(written[1])


def parse_budget(text: str) -> float:
    """A bare 0.05 could mean 5% or 0.05%, so the sign is required."""
    written = _AMOUNT.fullmatch(text)
    if not written or not written[2] or float(written[1]) > 100:
        raise BenchError(f"--disagreement-budget is a percentage such as 2%, not {text!r}.")
    return float(written[1]) / 100


def parse_tolerance(text: str) -> float:
    """A bare 10 could mean 10% or ten times, so only a fraction may go without the sign."""
    written = _AMOUNT.fullmatch(text)
    if not written or (not written[2] and float(written[1]) >= 1):
        raise BenchError(f"--tolerance is a percentage such as 10%, not {text!r}.")
    return float(written[1]) / (100 if written[2] else 1)
