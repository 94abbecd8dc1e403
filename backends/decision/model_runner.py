"""What a forward pass is asked for, and what it gives back."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from ..shared.scoring import OptionTree, Read
from .past import Past

if TYPE_CHECKING:
    from .prefix_cache import PrefixCache

Ints = NDArray[np.int64]
PASS_TOKENS = 40
"""On a CPU a short pass is bound by reading the weights, and costs as much as this many tokens."""


@dataclass(frozen=True)
class Query:
    """One question: its prompt, and where to read among its options' tokens."""

    ids: Ints
    options: OptionTree
    only: tuple[int, ...] | None = None
    """The indexes of the reads in `options.reads` that are wanted, or None for all."""
    past: Past = field(default_factory=Past)
    """What an earlier pass kept of this prompt, short of its last token."""
    keep: tuple[int, ...] = ()
    """The lengths of the prompt from which a later pass may want to go on."""

    @property
    def reads(self) -> tuple[Read, ...]:
        reads = self.options.reads
        return reads if self.only is None else tuple(reads[index] for index in self.only)


Job = Sequence[Query]
"""The questions of one case."""


@dataclass(frozen=True)
class ForwardOutput:
    logprobs: list[NDArray[np.float32]]
    """For each query, for each child of each of its reads."""
    computed_tokens: int
    reused_tokens: int
    """Prompt tokens that another question or an earlier case paid for."""
    forward_passes: int
    least_reused_tokens: int = 0
    """The fewest reused tokens of any one prompt, which the case did not compute at all."""
    kept: dict[int, Past] = field(default_factory=dict)
    """What was kept for each query that asked, by its index. A runner need keep nothing."""


class ModelRunner(ABC):
    """A way to run a model. Only the model thread may call it."""

    cache: "PrefixCache | None" = None

    @abstractmethod
    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]: ...

    def cost(self, job: Job) -> float:
        """Estimate the tokens that the job adds to a pass, or infinity if it can't share one."""
        return math.inf

    def forget(self) -> None:
        if self.cache:
            self.cache.clear()


def longest_paths(paths: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Return, in order, the paths that lie on the way to no other."""
    ordered = sorted(paths)
    return [
        path
        for path, after in zip(ordered, [*ordered[1:], None], strict=True)
        if after is None or after[: len(path)] != path
    ]


def common_length(first: Ints, second: Ints) -> int:
    length = min(len(first), len(second))
    differ = first[:length] != second[:length]
    return int(differ.argmax()) if differ.any() else length


def pick_logprobs(logits: torch.Tensor, rows: Ints, tokens: Ints) -> NDArray[np.float32]:
    """Return the log-probability of each of `tokens`, in its row of `logits` from `rows`."""
    index = torch.as_tensor(np.stack([rows, tokens]), device=logits.device)
    return logits.log_softmax(-1, dtype=torch.float32)[index[0], index[1]].cpu().numpy()
