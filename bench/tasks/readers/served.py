"""Finding the random sample in a log of `bench serve`, whose local answers have no label."""

import random
from collections.abc import Sequence

from bench.core.json_fields import dig, number

_BLOCK_CALLS = 200


def fair_sample(notes: Sequence[object], has_reply: Sequence[bool]) -> list[bool]:
    """Return which calls are in the random sample. `notes` are the server's, in time order.

    The server gives each call a random `draw`, and asks the router whenever that is under the
    `sample_rate`. Calls close in time are sampled here at the lowest rate that any of them had.
    """
    draws = _with_draws(notes, has_reply)
    is_fair = []
    for start in range(0, len(draws), _BLOCK_CALLS):
        block = draws[start : start + _BLOCK_CALLS]
        rate = min(rate for _, rate in block)
        is_fair += [draw < rate for draw, _ in block]
    return is_fair


def _with_draws(notes: Sequence[object], has_reply: Sequence[bool]) -> list[tuple[float, float]]:
    """Return each call's draw and sample rate.

    Logs of 0.3.0 have neither. Their audits are a sample of the local answers, so their other calls
    are thinned to the same rate.
    """
    audited = [
        replied
        for note, replied in zip(notes, has_reply, strict=True)
        if dig(note, "answered_by") == "first" and dig(note, "draw") is None
    ]
    old_rate, chance = sum(audited) / len(audited) if audited else 1, random.Random(0)
    draws = []
    for note, replied in zip(notes, has_reply, strict=True):
        draw, rate = number(dig(note, "draw")), number(dig(note, "sample_rate"))
        if draw is not None and rate is not None:
            draws.append((draw, rate))
        elif dig(note, "answered_by") == "first":
            draws.append((0 if replied else 1, old_rate))
        else:
            draws.append((chance.random(), old_rate if note else 1))
    return draws
