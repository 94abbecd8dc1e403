"""Recurrent and convolutional layers over a token tree.

A token takes its history from its ancestors, and not from the tokens packed before it. The tree is
cut into chunks that each start from one state, so the tokens of many branches share a step.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..local.recurrence import Chunk, Scan, chunk_tokens
from .token_tree import ROOT, TokenTree


class TreeRecurrence:
    """The recurrence of one pass. A state is a list of tensors, in the model's order of use."""

    def __init__(self, tree: TokenTree, stops: Collection[int], device: torch.device) -> None:
        """Plan a pass that saves the states after the fresh nodes `stops`."""
        self._tree, self._device = tree, device
        self._rows = len(tree.fresh)
        parents = tree.parents[tree.fresh]
        is_outside = (parents == ROOT) | (tree.owners[parents] < 0)
        starts, start_numbers = np.unique(parents[is_outside], return_inverse=True)
        self._starts = [None if node == ROOT else tree.states[node] for node in starts.tolist()]
        self._parents = np.searchsorted(tree.fresh, parents)
        """By row. The states from before the pass are -1, -2 and so on."""
        self._parents[is_outside] = -1 - start_numbers
        self._stops = {node: int(np.searchsorted(tree.fresh, node)) for node in stops}
        self.states: dict[int, list[Tensor]] = {node: [] for node in stops}
        self._calls = 0
        self._lookups: dict[int, Tensor] = {}

    def history(self, inputs: Tensor, width: int) -> Iterator[Tensor]:
        """Yield a convolution's inputs along each token's path, oldest first and its own last.

        `inputs` is [token, channel], and each result is [1, token, channel]. A result is
        overwritten by the next.
        """
        starts = self._next_starts(inputs.new_zeros(width - 1, inputs.shape[1]))
        table, lookup = torch.cat([inputs, *starts]), self._lookup(width)
        for node, row in self._stops.items():
            self.states[node].append(table.index_select(0, lookup[1:, row]))
        earlier = inputs.new_empty(inputs.shape)
        for rows in lookup[:-1]:
            yield torch.index_select(table, 0, rows, out=earlier)[None]
        yield inputs[None]

    def scan(self, scan: Scan) -> Tensor:
        starts = self._next_starts(scan.empty_state())
        states = {-1 - number: state for number, state in enumerate(starts)}
        output = scan.run(self._chunks, states)
        for node, row in self._stops.items():
            self.states[node].append(states[row])
        return output

    def _next_starts(self, empty: Tensor) -> list[Tensor]:
        self._calls += 1
        return [empty if state is None else state[self._calls - 1] for state in self._starts]

    def _lookup(self, width: int) -> Tensor:
        """Return [width, token]: the rows of each token's history, in the inputs and starts."""
        if width not in self._lookups:
            before = np.arange(self._rows + len(self._starts) * (width - 1)) - 1
            last_of_start = self._rows - self._parents * (width - 1) - 1
            before[: self._rows] = np.where(self._parents < 0, last_of_start, self._parents)
            rows = [np.arange(self._rows)]
            while len(rows) < width:
                rows.insert(0, before[rows[0]])
            self._lookups[width] = torch.as_tensor(np.stack(rows), device=self._device)
        return self._lookups[width]

    @cached_property
    def _chunks(self) -> list[Chunk]:
        firsts = list(self._first_rows())
        needed = {*self._parents[firsts].tolist(), *self._stops.values()}
        chunks = []
        for first, end in pairwise([*firsts, self._rows]):
            nodes = self._tree.fresh[first:end]
            is_ancestor = (nodes < nodes[:, None]) & (nodes[:, None] < self._tree.ends[nodes])
            ancestors = torch.as_tensor(is_ancestor, dtype=torch.float32, device=self._device)
            exits = [row for row in needed if first <= row < end]
            chunks.append(Chunk(slice(first, end), int(self._parents[first]), ancestors, exits))
        return chunks

    def _first_rows(self) -> Iterator[int]:
        """Yield the first row of each chunk. A chunk holds tokens of only one case."""
        tree, size = self._tree, chunk_tokens(self._device)
        parents, owners = self._parents.tolist(), tree.owners[tree.fresh].tolist()
        ends = np.searchsorted(tree.fresh, tree.ends[tree.fresh]).tolist()
        first = 0
        yield first
        for row in range(1, self._rows):
            descends = parents[row] >= first or parents[row] == parents[first]
            # A branch that does not fit starts a new chunk, or it would leave a small remainder.
            end = row + 1 if parents[row] == row - 1 else ends[row]
            if not descends or end - first > size or owners[row] != owners[first]:
                first = row
                yield first
