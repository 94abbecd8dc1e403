"""Which calls of a log belong to one conversation, by their id or by their turns."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate

from bench.core.copies import connect
from bench.core.json_fields import dig

_ID_KEY = re.compile(r"(?i)(conversation|conv|thread|session|chat)[_. -]?id|conversation")
_MIN_STOCK_COPIES = 3


def conversation_id(*holders: object) -> str | None:
    """Return the id that a line, its request or their metadata give to the conversation."""
    for holder in (*holders, *(dig(holder, "metadata") for holder in holders)):
        for key, value in holder.items() if isinstance(holder, Mapping) else ():
            if value and type(value) in (str, int) and _ID_KEY.fullmatch(key):
                return str(value)
    return None


def find_conversations(
    messages: Sequence[Sequence[str]], ids: Sequence[str | None]
) -> list[str | None]:
    """Name each call's conversation, from the user's messages in it. A lone call gets None.

    So does a stock message such as "hi", since its copies would tie all conversations together.
    """
    lines = [[line for text in texts for line in text.splitlines() if line] for texts in messages]
    copies = Counter(map(tuple, lines))
    is_one_id = len(set(ids)) == 1  # it then names the application
    open_ends: defaultdict[Hashable, list[int]] = defaultdict(list)
    ties: list[list[Hashable]] = []
    for row, (texts, own_lines, name) in enumerate(zip(messages, lines, ids, strict=True)):
        ties.append([row])
        if copies[tuple(own_lines)] >= _MIN_STOCK_COPIES:
            continue
        # A transcript may be pasted into one message, so starts are compared line by line.
        *starts, whole = accumulate(own_lines, lambda *two: hash(two), initial=0)
        if name and not is_one_id:
            ties[row].append(name)
        else:
            # Where only the last turns are sent, the earlier call ended as this one's history does.
            history = [tuple(texts[-3:-1])] if len(texts) > 2 else []
            ties[row] += _earlier_call(open_ends, [*starts[-1:], *history, *starts[:0:-1]])
        open_ends[whole].append(row)
        if len(texts) > 1:
            open_ends[tuple(texts[-2:])].append(row)
    roots = connect(ties)
    sizes = Counter(roots)
    return [f"conversation {root}" if sizes[root] > 1 else None for root in roots]


def _earlier_call(ends: Mapping[Hashable, list[int]], keys: Iterable[Hashable]) -> list[int]:
    return next((ends[key][-1:] for key in keys if key in ends), [])
