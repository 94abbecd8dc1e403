"""What a verdict allows, as people write it: points, percentages and milliseconds."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from bench.core.errors import BenchError

if TYPE_CHECKING:
    from bench.analysis.speed import Percentile

DEFAULT_TOLERANCE = "10%"

_NUMBER = r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*"
_AMOUNT = re.compile(rf"{_NUMBER}(%?)\s*")
_LATENCY = re.compile(rf"\s*(p50|p95|p99)\s*={_NUMBER}(ms|s)\s*", re.IGNORECASE)


def parse_points(flag: str, text: str | float | None) -> float | None:
    if text is None:
        return None
    written = _AMOUNT.fullmatch(str(text))
    if not written or float(written[1]) > 100:
        raise BenchError(f"{flag} is a number of points from 0 to 100, not {text!r}.")
    return float(written[1])


def parse_budget(text: str | None) -> float | None:
    return None if text is None else parse_percentage("--disagreement-budget", text)


def parse_percentage(flag: str, text: str) -> float:
    """Return it as a share. A bare 0.05 could mean 5% or 0.05%, so the sign is required."""
    written = _AMOUNT.fullmatch(str(text))
    if not written or not written[2] or float(written[1]) > 100:
        raise BenchError(f"{flag} is a percentage such as 2%, not {text!r}.")
    return float(written[1]) / 100


def parse_hold_out(text: str | float | None) -> float:
    written = _AMOUNT.fullmatch(str(text or 0))
    share = float(written[1]) / (100 if written[2] else 1) if written else 1
    if share >= 1:
        raise BenchError(f"--hold-out is a percentage such as 20%, not {text!r}.")
    return share


def parse_tolerance(text: str | float) -> float:
    """A bare 10 could mean 10% or ten times, so only a fraction may go without the sign."""
    written = _AMOUNT.fullmatch(str(text))
    if not written or (not written[2] and float(written[1]) >= 1):
        raise BenchError(f"--tolerance is a percentage such as 10%, not {text!r}.")
    return float(written[1]) / (100 if written[2] else 1)


def parse_accuracy_drop(points: str | float | None, baseline: str | None) -> float | None:
    """As a share."""
    drop = parse_points("--max-accuracy-drop", points)
    if drop is not None and baseline is None:
        raise BenchError(
            "--max-accuracy-drop needs --baseline LABEL, the arm that you would leave."
        )
    return None if drop is None else drop / 100


def parse_latencies_ms(
    texts: Iterable[str], flag: str = "--max-latency"
) -> "dict[Percentile, float]":
    """Of two budgets for one percentile, the tighter holds both."""
    budgets_ms: dict[Percentile, float] = {}
    for text in texts:
        written = _LATENCY.fullmatch(text)
        if not written or not float(written[2]):
            raise BenchError(
                f"{flag} is p50, p95 or p99 and a time, such as p95=300ms, not {text!r}."
            )
        name = cast("Percentile", written[1].lower())
        most_ms = float(written[2]) * (1000 if written[3].lower() == "s" else 1)
        budgets_ms[name] = min(most_ms, budgets_ms.get(name, most_ms))
    return budgets_ms
