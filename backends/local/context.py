"""A model with one sequence of tokens in its key-value cache, and the prefixes kept beside it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.arms.contract import Description
from bench.core.errors import CaseError

T = TypeVar("T")
Logits = NDArray[np.float32]


@dataclass(frozen=True)
class Snapshot:
    ids: list[int]
    state: Any
    size_bytes: int


class Context(ABC):
    """A model and its cached sequence. Call all but `describe` and `check_length` in `run`."""

    rewinds: bool
    """False where layers are recurrent: their state can't be cut back to an earlier token."""

    has_lanes: bool
    """Whether several contexts on these weights can work at once, and gain by it."""

    def __init__(self, thread: Executor) -> None:
        self._thread = thread
        self.ids: list[int] = []
        self.computed_tokens = 0
        self.forward_passes = 0

    def logits(self, ids: list[int]) -> Logits:
        """Return the logits after `ids`, computing only what the cache does not hold."""
        new = ids[self.rewind(ids) :]
        logits = self._extend(new)
        self.record(new)
        check_finite(logits.max())
        return logits

    def rewind(self, ids: Sequence[int]) -> int:
        """Cut the cache back to what `ids` can reuse, and return how many tokens are left."""
        length = self.reusable(self.ids, ids)
        if length < len(self.ids):
            self._truncate(length)
            self.ids = self.ids[:length]
        return length

    def reusable(self, held: Sequence[int], ids: Sequence[int]) -> int:
        # Logits are not cached, so the last token always goes through the model.
        length = min(common_length(held, ids), max(len(ids) - 1, 0))
        return length if self.rewinds or length == len(held) else 0

    def record(self, new: Sequence[int], forward_passes: int = 1) -> None:
        """Note that `new` went through the model."""
        self.ids = [*self.ids, *new]
        self.computed_tokens += len(new)
        self.forward_passes += forward_passes

    def clear(self) -> None:
        self._truncate(0)
        self.ids = []

    def check_length(self, tokens: int) -> None:  # noqa: B027 (most have no limit of their own)
        """Refuse a sequence that the model could take but this context can't hold."""

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` on this context's thread, in turn."""
        return self._thread.submit(work).result()

    @abstractmethod
    def save(self) -> Snapshot: ...

    @abstractmethod
    def restore(self, snapshot: Snapshot) -> None: ...

    @abstractmethod
    def describe(self, *libraries: str) -> Description: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _extend(self, new: list[int]) -> Logits: ...

    @abstractmethod
    def _truncate(self, length: int) -> None: ...


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:  # as at each step of a generation
        return shorter
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def shared_length(prompts: list[list[int]]) -> int:
    """Return how many tokens a case's prompts all start with, if there are several."""
    return common_length(min(prompts), max(prompts)) if len(prompts) > 1 else 0


def check_finite(largest_logit: float) -> None:
    """Fail the case on a NaN, which greedy decoding would take for the likeliest token."""
    if not np.isfinite(largest_logit):
        raise CaseError("the model gave probabilities that are not finite")


MAX_SAVED_BYTES = 2**30
_MIN_GAIN_TOKENS = 8
_MIN_GROWTH = 1.5
_MAX_REMEMBERED_PROMPTS = 1024
_WHOLE_CASE = None


class SavedPrefixes:
    """Keeps the starts of prompts that a single cached sequence would lose.

    With the options first, each question of a case has its own long start, which the next case
    needs again. With recurrent layers, the state that a case's questions share must be saved as it
    passes.
    """

    def __init__(self, context: Context, across_cases: bool) -> None:
        self._context = context
        self._across_cases = across_cases
        self._saved: dict[str | None, Snapshot] = {}
        # Ids only, so it survives `clear`: it shows which part of a question's prompt is constant.
        self._last_prompts: dict[str, Sequence[int]] = {}

    def start_case(self, names: Collection[str]) -> None:
        if not self._across_cases:
            self.clear()
        elif self._saved_bytes() > MAX_SAVED_BYTES:
            self._saved = {name: held for name, held in self._saved.items() if name in names}
        if len(self._last_prompts) > _MAX_REMEMBERED_PROMPTS:
            self._last_prompts.clear()

    @contextmanager
    def reusing(self, name: str, ids: list[int], shared_in_case: int = 0) -> Iterator[int]:
        """Load what is cached of the prompt `ids`, and yield its length."""
        context = self._context
        for snapshot in filter(None, map(self._saved.get, (name, _WHOLE_CASE))):
            if context.reusable(snapshot.ids, ids) > context.reusable(context.ids, ids):
                context.restore(snapshot)
        reused = context.rewind(ids)
        constant = self._constant_length(name, ids)
        if not context.rewinds:
            # Two states that open with the same words must not displace a start that serves all.
            held = self._saved.get(name)
            if held and context.reusable(held.ids, ids) * _MIN_GROWTH > constant:
                constant = 0
            stops = {constant: name, shared_in_case: _WHOLE_CASE}
            for length in sorted(stops):
                if len(context.ids) + _MIN_GAIN_TOKENS <= length < len(ids):
                    context.logits(ids[:length])
                    self._save(stops[length])
        try:
            yield reused
        except BaseException:
            context.clear()  # it may hold tokens that were never recorded
            raise
        if context.rewinds and reused + _MIN_GAIN_TOKENS <= min(constant, len(context.ids)):
            self._save(name)

    def clear(self) -> None:
        self._saved.clear()
        self._context.clear()

    def _constant_length(self, name: str, ids: list[int]) -> int:
        if not self._across_cases:
            return 0
        before, self._last_prompts[name] = self._last_prompts.get(name, ()), ids
        return common_length(before, ids)

    def _save(self, name: str | None) -> None:
        # When full, keep what is there: questions come round in turn, so evicting would never hit.
        if name is _WHOLE_CASE or name in self._saved or self._saved_bytes() <= MAX_SAVED_BYTES:
            self._saved[name] = self._context.save()

    def _saved_bytes(self) -> int:
        return sum(snapshot.size_bytes for snapshot in self._saved.values())
