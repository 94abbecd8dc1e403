from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest

from bench.errors import BenchError
from bench.runner.schedule import arrivals_s, split_blocks, turn_order
from bench.settings import Settings


@pytest.mark.parametrize(
    ("cases", "parallel", "rate", "sizes"),
    [
        (3, 1, None, [1, 1, 1]),
        (60, 8, None, [30, 30]),
        (25, 2, None, [8, 8, 9]),
        (3, 8, None, [3]),
        (60, 1, 5, [60]),
    ],
)
def test_blocks(cases, parallel, rate, sizes):
    blocks = split_blocks(list(range(cases)), parallel, Settings(rate=rate))
    assert [len(block) for block in blocks] == sizes
    assert [case for block in blocks for case in block] == list(range(cases))


@pytest.mark.parametrize("arms", range(1, 8))
def test_each_arm_takes_each_place_and_follows_each_other_equally_often(arms):
    orders = [turn_order(arms, block) for block in range(2 * arms)]
    places = Counter(place for order in orders for place in enumerate(order))
    neighbours = Counter(pair for order in orders for pair in pairwise(order))
    assert list(places.values()) == [2] * arms * arms
    assert list(neighbours.values()) == [2] * arms * (arms - 1)


def test_arrivals_are_poisson_and_seeded():
    times = list(islice(arrivals_s(40, seed=1, repeat=0), 20_000))
    gaps = np.diff(times)
    assert (gaps.mean(), gaps.std()) == pytest.approx((1 / 40, 1 / 40), rel=0.03)
    assert (
        list(islice(arrivals_s(40, 1, 0), 5)) == times[:5] != list(islice(arrivals_s(40, 2, 0), 5))
    )


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
@pytest.mark.parametrize(("field", "flag"), [("rate", "--rate"), ("deadline", "--deadline")])
def test_a_senseless_load_is_refused(field, flag, value):
    with pytest.raises(BenchError, match=flag):
        Settings(**{field: value})
