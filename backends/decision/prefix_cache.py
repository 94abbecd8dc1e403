"""What the model has computed of the prefixes that cases share, within a memory bound."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

import numpy as np

from ..local.caches import size_bytes, tensors_in
from .model_runner import Ints, common_length
from .past import Past

_MIN_GAIN_TOKENS = 4
_SURE_GAIN_TOKENS = 24
_MAX_ENTRIES = 256
_REMEMBERED_PROMPTS = 512


class PrefixCache:
    """A cache that keeps a prefix once a second case has it, so one-off states cost nothing."""

    def __init__(
        self, max_bytes: int, state_bytes: int, token_bytes: int, *, can_cut: bool
    ) -> None:
        """Make a cache whose entries take `state_bytes`, plus `token_bytes` for each token.

        `can_cut` says that a part of an entry is of use. With recurrent states, only all of it is.
        """
        self._max_bytes, self._state_bytes, self._token_bytes = max_bytes, state_bytes, token_bytes
        self.is_too_small = False
        """Whether cases have shared more than it can hold."""
        self._match = _longest_match if can_cut else _longest_whole_match
        self._can_cut = can_cut
        self._entries: OrderedDict[bytes, tuple[Past, int]] = OrderedDict()
        self._recent: deque[bytes] = deque(maxlen=_REMEMBERED_PROMPTS)

    @property
    def size_bytes(self) -> int:
        return sum(size for _, size in self._entries.values())

    def find(self, ids: Ints) -> Past:
        """Return the longest cached start of a prompt, short of its last token."""
        key, length = self._match(ids[:-1], self._entries)
        if not length:
            return Past()
        self._entries.move_to_end(key)
        return self._entries[key][0].cut(length)

    def worth_keeping(self, prompts: Sequence[Ints]) -> list[tuple[int, int]]:
        """Return which of a case's prompts start as earlier cases did, and for how many tokens."""
        wanted, planned, room = [], list(self._entries), self._max_bytes - self._hold(prompts)
        for number, ids in enumerate(prompts):
            _, cached = self._match(ids, planned)
            for shared in self._shared_lengths(ids[:-1], cached):
                length = min(shared, (room - self._state_bytes) // max(1, self._token_bytes))
                self.is_too_small |= length < shared and shared - cached >= _SURE_GAIN_TOKENS
                if _is_worth_an_entry(length, cached):
                    wanted.append((number, length))
                    planned.append(ids[:length].tobytes())
                    room -= self._state_bytes + length * self._token_bytes
                    cached = length
        self._recent.extend(ids.tobytes() for ids in prompts)
        return wanted

    def keep(self, ids: Ints, past: Past) -> None:
        size = size_bytes(past)
        is_finite = all(tensor.isfinite().all() for tensor in tensors_in(past))
        if size > self._max_bytes or not is_finite:  # an overflow would spoil later passes
            return
        self._entries[ids.tobytes()] = past, size
        while len(self._entries) > _MAX_ENTRIES or self.size_bytes > self._max_bytes:
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
        self._recent.clear()

    def _hold(self, prompts: Sequence[Ints]) -> int:
        """Keep the entries that a case starts with from making room for it. Return their size.

        Its questions come round again in the next case, so evicting one for another never pays.
        """
        starts = (ids.tobytes().startswith for ids in prompts)
        used = {key for starts_with in starts for key in filter(starts_with, self._entries)}
        for key in used:
            self._entries.move_to_end(key)
        return sum(self._entries[key][1] for key in used)

    def _shared_lengths(self, ids: Ints, cached: int) -> list[int]:
        """Return the lengths at which recent prompts part from this one, in rising order.

        The last is enough if entries can be cut. If not, it may lie a word into the state, where
        few other cases can use it.
        """
        _, longest = _longest_match(ids, self._recent)
        if self._can_cut or not _is_worth_an_entry(longest, cached):
            return [longest]
        return sorted({_common_length(ids, key) for key in self._recent})


def _is_worth_an_entry(length: int, cached: int) -> bool:
    """Return whether a longer prefix gains enough, given that each entry is a whole copy."""
    return length - cached >= min(max(_MIN_GAIN_TOKENS, cached / 2), _SURE_GAIN_TOKENS)


def _longest_match(ids: Ints, keys: Iterable[bytes]) -> tuple[bytes, int]:
    """Return the key that shares the longest start with `ids`, and that length."""
    wanted = ids.tobytes()  # the best key is one of its two neighbours in sorted order
    below = max((key for key in keys if key <= wanted), default=b"")
    above = min((key for key in keys if key > wanted), default=b"")
    length, key = max((_common_length(ids, key), key) for key in (below, above))
    return key, length


def _longest_whole_match(ids: Ints, keys: Iterable[bytes]) -> tuple[bytes, int]:
    key = max(filter(ids.tobytes().startswith, keys), key=len, default=b"")
    return key, len(key) // ids.itemsize


def _common_length(ids: Ints, key: bytes) -> int:
    return common_length(ids, np.frombuffer(key, np.int64))
