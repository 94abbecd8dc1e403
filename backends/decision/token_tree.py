"""The prompts and options of a batch as one tree, in which what they share stands once.

Nodes are numbered depth first, so a node's descendants are exactly the nodes between it and its
`end`. That makes "may this token see that one?" two comparisons.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ..shared.scoring import Read
from .model_runner import Ints, Job, common_length
from .past import Past, Span

FindCached = Callable[[Ints], Past]
"""Gives the longest cached start of a prompt."""
ROOT = -1
"""The parent of a prompt's first token."""


@dataclass(frozen=True)
class Branches:
    """The option tokens that lead to a read, to hang under a prompt. Node -1 is its last token."""

    tokens: Ints
    depths: Ints
    parents: Ints
    ends: Ints
    reads: Ints
    edge_reads: Ints
    """For each log-probability that is wanted, its place in `reads`."""
    edge_tokens: Ints


@lru_cache(maxsize=1024)
def branches_of(reads: tuple[Read, ...]) -> Branches:
    paths = sorted({read.path[: n + 1] for read in reads for n in range(len(read.path))})
    node_of = {path: node for node, path in enumerate(paths)} | {(): -1}
    ends = np.zeros(len(paths), np.int64)
    for node, path in enumerate(paths):
        ends[[node_of[path[: n + 1]] for n in range(len(path))]] = node + 1
    widths = [len(read.children) for read in reads]
    return Branches(
        tokens=np.array([path[-1] for path in paths], np.int64),
        depths=np.array([len(path) for path in paths], np.int64),
        parents=np.array([node_of[path[:-1]] for path in paths], np.int64),
        ends=ends,
        reads=np.array([node_of[read.path] for read in reads]),
        edge_reads=np.repeat(np.arange(len(widths)), widths),
        edge_tokens=np.concatenate([read.children for read in reads]),
    )


@dataclass(frozen=True)
class Placed:
    """Where a query ended up in the tree."""

    prompt: Ints
    """The node of each of its prompt's tokens."""
    reads: Ints
    branches: Branches
    reused_tokens: int
    past: Past


class TokenTree:
    def __init__(self, jobs: Sequence[Job], find_cached: FindCached | None) -> None:
        """Build the tree. Without `find_cached`, jobs share nothing, even with each other."""
        self._size = 0
        self._runs: list[tuple[Ints, ...]] = []
        self.cached: list[Span] = []
        """The keys and values of the cached nodes, in order."""
        self.states: dict[int, Any] = {}
        """The recurrent states that earlier passes left, by the node that they follow."""
        placed = self._grow(jobs, find_cached)
        self.placed = [[placed[j, q] for q in range(len(job))] for j, job in enumerate(jobs)]
        self.tokens, self.positions, self.parents, self.ends, self.owners = map(
            np.concatenate, zip(*self._runs, strict=True)
        )
        """By node. An owner is the job that pays for the node, or -1 if it is cached."""
        for query in placed.values():  # in depth-first order, so the last to pass through wins
            self.ends[query.prompt] = query.prompt[-1] + 1 + len(query.branches.tokens)
        self.fresh = np.flatnonzero(self.owners >= 0)
        """The nodes that go through the model."""

    def _grow(
        self, jobs: Sequence[Job], find_cached: FindCached | None
    ) -> dict[tuple[int, int], Placed]:
        order = sorted(
            (0 if find_cached else owner, query.ids.tobytes(), owner, number)
            for owner, job in enumerate(jobs)
            for number, query in enumerate(job)
        )
        placed = {}
        last_group, last_ids, last_nodes = -1, np.zeros(0, np.int64), np.zeros(0, np.int64)
        stateless = np.zeros(0, np.bool_)
        for group, _, owner, number in order:
            query = jobs[owner][number]
            ids, branches = query.ids, branches_of(query.reads)
            past = find_cached(ids) if find_cached and not query.past.length else query.past
            # The last token is always computed, since its logits are read.
            shared = common_length(ids[:-1], last_ids) if group == last_group else 0
            if shared > past.length and stateless[shared - 1]:
                shared = past.length  # no branch can leave a cached part where it has no state
            reused = max(shared, past.length)
            nodes = np.concatenate([last_nodes[:shared], self._size + np.arange(len(ids) - shared)])
            self.cached += past.between(shared, reused)
            positions = np.arange(shared, len(ids))
            is_cached = positions < reused
            stateless = np.append(stateless[:shared], is_cached & (past.state is not None))
            if past.state is not None:
                self.states[int(nodes[past.length - 1])] = past.state
                stateless[past.length - 1] = False
            parents = np.append(ROOT, nodes)[shared:-1]
            self._add(ids[shared:], positions, parents, positions, np.where(is_cached, -1, owner))
            first = self._size
            self._add(
                branches.tokens,
                len(ids) - 1 + branches.depths,
                first + branches.parents,
                first + branches.ends,
                np.full(len(branches.tokens), owner),
            )
            placed[owner, number] = Placed(nodes, first + branches.reads, branches, reused, past)
            last_group, last_ids, last_nodes = group, ids, nodes
        return placed

    def _add(self, tokens: Ints, positions: Ints, parents: Ints, ends: Ints, owners: Ints) -> None:
        self._runs.append((tokens, positions, parents, ends, owners))
        self._size += len(tokens)
