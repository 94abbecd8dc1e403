"""The runner for a causal model that can't take a token tree.

It knows nothing of the model's layers. It takes snapshots of the model's own cache where prompts
part, and goes on from copies of them. Branches of one length run as the rows of a batch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..local.caches import cache_argument, copy_cache, size_bytes
from .model_runner import ForwardOutput, Job, ModelRunner, Query, longest_paths, pick_logprobs
from .past import Past
from .prefix_cache import PrefixCache

Tokens = tuple[int, ...]

_MIN_SHARED_TOKENS = 8
"""A snapshot takes a pass of its own, so fewer tokens are computed again for each branch."""
_MAX_BATCH_TOKENS = 8192
"""Each row of a batch holds its own copy of the cached tokens."""


class SnapshotRunner(ModelRunner):
    """Runs one case at a time from copied caches. With no `cache_bytes`, cases share nothing."""

    def __init__(self, model: Any, cache_bytes: int | None, *, batches: bool) -> None:
        self._model, self._batches = model, batches
        if cache_bytes is not None:
            one, nine = (_snapshot_bytes(model, length) for length in (1, 9))
            token_bytes = (nine - one) // 8
            self.cache = PrefixCache(cache_bytes, one - token_bytes, token_bytes, can_cut=False)

    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]:
        return [self._read(job) for job in jobs]

    def _read(self, job: Job) -> ForwardOutput:
        case = _Case(self._model, job, self._batches)
        cached = []
        for query, prompt in zip(job, case.prompts, strict=True):
            past = (
                self.cache.find(query.ids) if self.cache and not query.past.length else query.past
            )
            case.snapshots[prompt[: past.length]] = past.state
            cached.append(past.length)
        prefixes = []
        # A case's second pass starts as its first did, which says nothing of other cases.
        if self.cache and not job[0].past.length:
            wanted = self.cache.worth_keeping([query.ids for query in job])
            prefixes = [case.prompts[number][:length] for number, length in wanted]
        kept = [
            prompt[:length]
            for query, prompt in zip(job, case.prompts, strict=True)
            for length in query.keep
        ]
        case.run({*prefixes, *kept})
        if self.cache:
            for prefix in prefixes:
                self.cache.keep(np.array(prefix), case.past(prefix, [len(prefix)]))
        pairs = list(zip(job, case.prompts, strict=True))
        return ForwardOutput(
            logprobs=[case.logprobs(prompt, query) for query, prompt in pairs],
            computed_tokens=case.computed_tokens,
            reused_tokens=max(0, sum(map(len, case.prompts)) - case.computed_prompt_tokens),
            forward_passes=case.forward_passes,
            least_reused_tokens=min(cached),
            kept={
                number: case.past(prompt, query.keep)
                for number, (query, prompt) in enumerate(pairs)
                if query.keep
            },
        )


def _snapshot_bytes(model: Any, length: int) -> int:
    case = _Case(model, [], batches=False)
    case.take_snapshot(tuple(range(101, 101 + length)))
    return size_bytes(case.snapshots)


class _Case:
    """The passes of one job."""

    def __init__(self, model: Any, job: Job, batches: bool) -> None:
        self._model, self._batches = model, batches
        self._cache_argument = cache_argument(model)
        self.prompts: list[Tokens] = [tuple(query.ids.tolist()) for query in job]
        self.snapshots: dict[Tokens, Any] = {(): None}
        self._unread: defaultdict[Tokens, set[Tokens]] = defaultdict(set)
        """After each of these sequences, the tokens whose probabilities are still wanted."""
        self._found: dict[tuple[Tokens, Tokens], NDArray[np.float32]] = {}
        for query, prompt in zip(job, self.prompts, strict=True):
            for read in query.reads:
                self._unread[prompt + read.path].add(read.children)
        self.computed_tokens = self.computed_prompt_tokens = self.forward_passes = 0

    def run(self, stops: set[Tokens]) -> None:
        """Make every read, and leave a snapshot at each of `stops`."""
        forks = {
            tuple(commonprefix(pair))  # noqa: RUF071 (these are no files)
            for paths in self._paths_by_start().values()
            for pair in pairwise(paths)
        }
        for prefix in sorted(stops | forks, key=len):
            gain = len(prefix) - len(self._start_of(prefix))
            if prefix not in self.snapshots and (prefix in stops or gain >= _MIN_SHARED_TOKENS):
                self.take_snapshot(prefix)
        for start, rows in list(self._remaining_batches()):
            self._forward(start, rows)

    def take_snapshot(self, prefix: Tokens) -> None:
        self.snapshots[prefix] = self._forward(self._start_of(prefix), [prefix])

    def past(self, prompt: Tokens, stops: Sequence[int]) -> Past:
        return Past(max(stops), states={stop: self.snapshots[prompt[:stop]] for stop in stops})

    def logprobs(self, prompt: Tokens, query: Query) -> NDArray[np.float32]:
        return np.concatenate(
            [self._found[prompt + read.path, read.children] for read in query.reads]
        )

    def _start_of(self, sequence: Tokens) -> Tokens:
        """Return the longest snapshot that leaves a token to compute, as logits aren't cached."""
        earlier = sequence[:-1]
        return max((start for start in self.snapshots if _starts(earlier, start)), key=len)

    def _paths_by_start(self) -> dict[Tokens, list[Tokens]]:
        """Return the sequences that pass all the reads that are left, by where each can start."""
        by_start = defaultdict(list)
        for sequence in self._unread:
            by_start[self._start_of(sequence)].append(sequence)
        return {start: longest_paths(sequences) for start, sequences in by_start.items()}

    def _remaining_batches(self) -> Iterator[tuple[Tokens, list[Tokens]]]:
        alike = defaultdict(list)
        for start, paths in self._paths_by_start().items():
            for path in paths:
                alike[start, len(path)].append(path)
        for (start, length), rows in alike.items():
            size = max(1, _MAX_BATCH_TOKENS // length) if self._batches else 1
            for first in range(0, len(rows), size):
                yield start, rows[first : first + size]

    def _forward(self, start: Tokens, rows: list[Tokens]) -> Any:
        """Run rows of one length from a snapshot, make their reads, and return the cache."""
        device, length = self._model.device, len(rows[0])
        cache: Any = copy_cache(self.snapshots[start]) if start else None
        if start and len(rows) > 1:
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.int64, device=device))
        reads = {
            sequence: number
            for sequence in self._unread
            for number, row in enumerate(rows)
            if len(sequence) > len(start) and _starts(row, sequence)
        }
        output = self._model(
            input_ids=torch.tensor([row[len(start) :] for row in rows], device=device),
            use_cache=True,
            logits_to_keep=length + 1 - min(map(len, reads), default=length),
            **{self._cache_argument: cache},
        )
        for sequence, number in reads.items():
            logits = output.logits[number, len(sequence) - length - 1, None]
            for children in self._unread.pop(sequence):
                tokens = np.array(children)
                self._found[sequence, children] = pick_logprobs(logits, tokens * 0, tokens)
        self.forward_passes += 1
        self.computed_tokens += len(rows) * (length - len(start))
        for row in rows:
            in_prompt = max((len(commonprefix([row, ids])) for ids in self.prompts), default=0)  # noqa: RUF071
            self.computed_prompt_tokens += max(0, in_prompt - len(start))
        return getattr(output, self._cache_argument)


def _starts(sequence: Tokens, start: Tokens) -> bool:
    return sequence[: len(start)] == start
