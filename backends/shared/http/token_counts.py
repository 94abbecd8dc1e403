"""A case's figures from the token counts of its several requests. Unknown is None."""

from collections.abc import Sequence


def total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def started_cold(cached: Sequence[int | None]) -> bool | None:
    """All of a case's prompts start alike, so if one found nothing cached, nothing was there."""
    if 0 in cached:
        return True
    return None if None in cached else False
