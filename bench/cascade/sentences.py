"""Tell the application's sentences from the user's, in the parts of a call that vary.

A rule that is added beside the message, or at the end of retrieved text, looks like either in one
call. It shows itself by coming again in calls that have nothing else in common.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Self

from pydantic import BaseModel

from bench.cascade.template import mask_dates
from bench.core.hashing import hash_json

_SENTENCE_END = re.compile(r"\n|(?<=[.!?:])\s|[。！？：]")  # noqa: RUF001
_LONG_ENOUGH = re.compile(r"\S\s+\S+\s+\S|[\u0e00-\u9fff]{5}")
"""A sentence has three words or more. Anything shorter may be a frequent user's name."""
_MIN_CALLS = 20
_MAX_KNOWN = 1000
_RECENT_CALLS = 40
_NEW_AT_CALLS = 3


def sentences_in(texts: Iterable[str]) -> set[str]:
    """Return a hash of each sentence, since a certificate keeps no user's text."""
    parts = (part.strip() for text in texts for part in _SENTENCE_END.split(mask_dates(text)))
    return {hash_json(part) for part in parts if _LONG_ENOUGH.search(part)}


class KnownSentences(BaseModel):
    required: list[str] = []
    """The sentences that every certified call had."""
    known: list[str] = []
    """The sentences that several of them had."""

    @classmethod
    def learn(cls, calls: Sequence[set[str]]) -> Self:
        """Learn from the sentences of one call of each conversation."""
        counts = Counter(sentence for call in calls for sentence in sorted(call))
        common = counts.most_common(_MAX_KNOWN)
        return cls(
            required=[text for text, count in common if count == len(calls) >= _MIN_CALLS],
            known=[text for text, count in common if count >= max(2, 0.01 * len(calls))],
        )

    def record_and_check(self, sentences: set[str], conversation: Hashable) -> bool:
        """Record a call. Return whether it shares an unknown sentence with other recent ones."""
        recent, unknown = self._recent, sentences - self._known
        recent.pop(conversation, None)
        recent[conversation] = unknown
        for older in list(recent)[:-_RECENT_CALLS]:
            recent.pop(older, None)
        counts = Counter(text for other in list(recent.values()) for text in other & unknown)
        return max(counts.values(), default=0) >= _NEW_AT_CALLS

    @cached_property
    def _known(self) -> set[str]:
        return set(self.known)

    @cached_property
    def _recent(self) -> dict[Hashable, set[str]]:
        return {}
