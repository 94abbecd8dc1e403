"""Parse the budgets of a verdict as people write them: points, percentages and milliseconds."""

import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from bench.core.errors import BenchError
from bench.core.validation import parse_share

if TYPE_CHECKING:
    from bench.analysis.speed import Percentile

DEFAULT_TOLERANCE = "10%"

_NUMBER = r"\s*([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*"
_POINTS = re.compile(rf"{_NUMBER}%?\s*")
_LATENCY = re.compile(rf"\s*(p50|p95|p99)\s*={_NUMBER}(ms|s)\s*", re.IGNORECASE)


def parse_points(flag: str, text: str | float | None) -> float | None:
    if text is None:
        return None
    written = _POINTS.fullmatch(str(text))
    if not written or float(written[1]) > 100:
        raise BenchError(f"{flag} is a number of points from 0 to 100, not {text!r}.")
    return float(written[1])


def parse_percentage(flag: str, text: str | float, below: float = math.inf) -> float:
    """Read `10%` or `0.1` as a share, which must be less than `below`."""
    share = parse_share(str(text))
    if share is None or share >= below:
        raise BenchError(f"{flag} is a percentage such as 10%, not {text!r}.")
    return share


def parse_budget(text: str | None, flag: str = "--disagreement-budget") -> float | None:
    """Read a budget as a share. A bare 0.05 could mean 5% or 0.05%, so it needs its sign."""
    if text is None:
        return None
    share = parse_share(text) if "%" in str(text) else None
    if share is None or share > 1:
        raise BenchError(f"{flag} is a percentage such as 2%, not {text!r}.")
    return share


def parse_accuracy_drop(points: str | float | None, baseline: str | None) -> float | None:
    """Read `--max-accuracy-drop`, which is in points, as a share."""
    drop = parse_points("--max-accuracy-drop", points)
    if drop is not None and baseline is None:
        raise BenchError(
            "--max-accuracy-drop needs --baseline LABEL, the arm that you would leave."
        )
    return None if drop is None else drop / 100


def parse_latencies_ms(
    texts: Iterable[str], flag: str = "--max-latency"
) -> "dict[Percentile, float]":
    """Read budgets such as `p95=300ms`. Of two for one percentile, the tighter counts."""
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
