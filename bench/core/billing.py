"""What tokens cost at an arm's `price_in=` and `price_out=`."""

import math
from collections.abc import Mapping


def is_priced(keys: Mapping[str, str]) -> bool:
    return "price_in" in keys or "price_out" in keys


def token_cost(
    keys: Mapping[str, str], prompt_tokens: int | None, generated_tokens: int | None
) -> float | None:
    """Return the cost in dollars, or None if a count that has a price is unknown."""
    counts = {"price_in": prompt_tokens, "price_out": generated_tokens}
    billed = [(keys[price], tokens) for price, tokens in counts.items() if price in keys]
    if any(tokens is None for _, tokens in billed):
        return None
    try:
        cost = sum(float(price) * (tokens or 0) for price, tokens in billed) / 1e6
    except ValueError:
        return None
    return cost if math.isfinite(cost) else None
