"""The axes of a sweep, and the shape of the cases at each point."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from bench.analysis.speed import MIN_PAIRED_BLOCKS
from bench.core.errors import BenchError
from bench.core.questions import MAX_OPTIONS

MAX_POINTS = 32
MAX_QUESTIONS = 64

DEFAULT_VALUES = {
    "parallel": (1, 2, 4, 8),
    "state-tokens": (64, 256, 1024),
    "questions": (1, 2, 4, 8, 16),
    "options": (2, 8, 32, 128),
}
_LIMITS = {
    "parallel": (1, 1_024),
    "state_tokens": (1, 131_072),
    "questions": (1, MAX_QUESTIONS),
    "options": (2, MAX_OPTIONS),
    "cases": (1, 100_000),
}
_MAX_TOKENS_A_POINT = 20_000_000
_MIN_CASES = 12


@dataclass(frozen=True, kw_only=True)
class Point:
    parallel: int = 1
    state_tokens: int = 256
    questions: int = 1
    options: int = 4
    facts: int = 1
    """How many are planted in each state. The first `questions` of them are asked for."""
    cases: int | None = None

    @property
    def case_count(self) -> int:
        """By default, enough blocks for a speed ratio to get an interval."""
        block_cases = 1 if self.parallel == 1 else 4 * self.parallel
        return self.cases or max(_MIN_CASES, MIN_PAIRED_BLOCKS * block_cases)


def parse_values(axis: str, text: str | None) -> list[int]:
    if text is None:
        return list(DEFAULT_VALUES[axis])
    try:
        values = sorted({int(part) for part in text.split(",")})
    except ValueError:
        raise BenchError("--values takes whole numbers with commas, such as 1,2,4.") from None
    if len(values) > MAX_POINTS:
        raise BenchError(f"--values has {len(values)} points. A sweep takes {MAX_POINTS} at most.")
    return values


def points_along(axis: str, values: Sequence[int], base: Point) -> dict[int, Point]:
    """Make an axis's points. All get the same number of facts, so that only the axis varies."""
    facts = max(values) if axis == "questions" else base.questions
    points = {
        value: replace(base, facts=facts, **{axis.replace("-", "_"): value}) for value in values
    }
    for point in points.values():
        _check_limits(point)
    return points


def _check_limits(point: Point) -> None:
    for name, value in asdict(point).items():
        least, most = _LIMITS.get(name, (value, value))
        if value is not None and not least <= value <= most:
            raise BenchError(
                f"A sweep takes {least} to {most:,} for {name.replace('_', ' ')}, not {value:,}."
            )
    if point.case_count * point.state_tokens > _MAX_TOKENS_A_POINT:
        raise BenchError(
            f"{point.case_count:,} states of {point.state_tokens:,} tokens are over the "
            f"{_MAX_TOKENS_A_POINT:,} tokens that a point may have. Give fewer --cases."
        )
