"""Who answers which cases when."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from bench.questions import Case
from bench.settings import LoadSettings

_CASES_PER_LANE = 4


def split_blocks(cases: Sequence[Case], parallel: int, load: LoadSettings) -> list[Sequence[Case]]:
    """Equal blocks, long enough to keep `parallel` lanes busy and short enough to outrun drift."""
    if load.rate:
        return [cases]
    size = 1 if parallel == 1 else _CASES_PER_LANE * parallel
    count = max(1, round(len(cases) / size))
    edges = (len(cases) * number // count for number in range(count + 1))
    return [cases[start:end] for start, end in pairwise(edges)]


def turn_order(arms: int, block: int) -> list[int]:
    """A Williams design: each arm takes each place, and follows each other arm, equally often.

    Every second block mirrors the one before, so that steady drift cancels between the two.
    """
    zigzag = ((place + 1) // 2 if place % 2 else -(place // 2) for place in range(arms))
    order = [(step + block // 2) % arms for step in zigzag]
    return order[::-1] if block % 2 else order


def arrivals_s(rate: float, seed: int, repeat: int) -> Iterator[float]:
    """Poisson arrival times from 0. Every arm meets the same ones."""
    draws = random.Random(f"{seed}/{repeat}")
    return accumulate(iter(lambda: draws.expovariate(rate), None), initial=0.0)
