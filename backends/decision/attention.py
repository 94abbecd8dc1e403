"""Attention over a token tree, plugged into transformers' `AttentionInterface`.

One mask over the whole tree would cost its size squared. Instead the tokens go in blocks, and a
block is given only the keys that one of its tokens may see: its ancestors, and itself. A sliding
window hides the ancestors whose positions lie too far back.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import AttentionInterface

from .model_runner import Ints
from .token_tree import TokenTree

IMPLEMENTATION = "bench_tree"

Index = slice | torch.Tensor

# With fewer queries or keys than these, plain products beat torch's fused kernel on a CPU.
_FLASH_ROWS = 192
_FLASH_KEYS = 256


@dataclass(frozen=True)
class ModelShape:
    """What attention must know of a model."""

    layers: int
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(model.config.get_text_config().num_hidden_layers, model.dtype, model.device)


@dataclass(frozen=True)
class Block:
    queries: Index
    keys: Index
    mask: torch.Tensor


class TreeAttention:
    """The attention of one pass. In each layer, cached keys come before the fresh ones."""

    def __init__(self, tree: TokenTree, reads: Ints, keep: list[Ints], shape: ModelShape) -> None:
        """Plan a pass that reads logits at `reads`, and saves the keys and values of `keep`."""
        self._tree = tree
        self._shape = shape
        self._reads = reads
        self._slots = np.argsort(np.argsort(tree.owners >= 0, kind="stable"))
        self._longest = int(tree.positions.max()) + 1
        self._plans: dict[tuple[bool, int], list[Block]] = {}
        self._keep = [self._index(self._slots[nodes]) for nodes in keep]
        self.kept: list[list[tuple[torch.Tensor, torch.Tensor]]] = [[] for _ in keep]
        """For each of `keep`, the keys and values of each layer that has its own."""
        self._key_numbers = WeakTensorKeyDictionary()
        self._keys_seen = 0
        self.read_rows = torch.as_tensor(np.searchsorted(tree.fresh, reads), device=shape.device)

    def is_last(self, layer: int) -> bool:
        """Return whether it is the last layer, whose output matters only where logits are read."""
        return layer == self._shape.layers - 1

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return [1, token, head, channel]. In the last layer, the tokens are only `read_rows`."""
        key, value = self._with_cached(key, value)
        outputs = [
            _attend(
                _take(query, block.queries),
                _take(key, block.keys),
                _take(value, block.keys),
                block.mask,
                scale,
                softcap,
                sinks,
            )
            for block in self._blocks(self.is_last(layer), window, query.shape[1] // key.shape[1])
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)

    def _with_cached(self, key: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Put the cached keys and values before a layer's own, and save those that are wanted."""
        is_new = key not in self._key_numbers  # Gemma's later layers reuse earlier ones' keys
        if is_new:
            self._key_numbers[key] = self._keys_seen
            self._keys_seen += 1
        if self._tree.cached:
            spans = (span.keys_and_values(self._key_numbers[key]) for span in self._tree.cached)
            keys, values = zip(*spans, strict=True)
            key, value = torch.cat([*keys, key], dim=2), torch.cat([*values, value], dim=2)
        if is_new:
            for slots, kept in zip(self._keep, self.kept, strict=True):
                kept.append((_take(key, slots).clone(), _take(value, slots).clone()))
        return key, value

    def _blocks(self, reads_only: bool, window: int | None, heads_per_key: int) -> list[Block]:
        window = min(window or self._longest, self._longest)
        if (reads_only, window) not in self._plans:
            runs = self._cut(self._reads if reads_only else self._tree.fresh, heads_per_key)
            self._plans[reads_only, window] = [self._block(nodes, window) for nodes in runs]
        return self._plans[reads_only, window]

    def _cut(self, nodes: Ints, heads_per_key: int) -> list[Ints]:
        """Cut nodes into blocks, never across cases, so that cases pay nothing for each other."""
        blocks = []
        for run in np.split(nodes, np.flatnonzero(np.diff(self._tree.owners[nodes])) + 1):
            # A larger block runs more efficiently, but wastes more on keys that it masks.
            ancestors = self._tree.positions[run].mean()
            long = max(128, _FLASH_ROWS // heads_per_key)
            size = 1024 if self._shape.device.type == "cuda" else long if ancestors > 256 else 64
            blocks += np.array_split(run, max(1, len(run) // size))
        return blocks

    def _block(self, nodes: Ints, window: int) -> Block:
        ends, positions = self._tree.ends, self._tree.positions
        earlier = np.arange(nodes[-1] + 1)
        keys = earlier[nodes[np.searchsorted(nodes, earlier)] < ends[earlier]]
        keys = keys[positions[keys] > positions[nodes].min() - window]
        keys = keys[np.argsort(self._slots[keys])]
        hidden = (keys > nodes[:, None]) | (ends[keys] <= nodes[:, None])
        if window < self._longest:
            hidden |= positions[keys] <= positions[nodes, None] - window
        mask = torch.zeros(hidden.shape, dtype=self._shape.dtype, device=self._shape.device)
        mask.masked_fill_(torch.as_tensor(hidden, device=mask.device), -torch.inf)
        rows = np.searchsorted(self._tree.fresh, nodes)
        return Block(self._index(rows), self._index(self._slots[keys]), mask)

    def _index(self, places: Ints) -> Index:
        """Return an index for these places: a slice if possible, since that copies nothing."""
        if len(places) and np.all(np.diff(places) == 1):
            return slice(int(places[0]), int(places[-1]) + 1)
        return torch.as_tensor(places, device=self._shape.device)


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """Attend within a block, with the heads that share a key folded into one longer head.

    That makes larger products, and on CUDA a mask with `enable_gqa` would take the slow kernel.
    """
    _, heads, tokens, width = query.shape
    folded = query.reshape(1, key.shape[1], -1, width)
    sharing = heads // key.shape[1]
    is_small = sharing * tokens < _FLASH_ROWS or key.shape[2] < _FLASH_KEYS
    # torch's fused kernel knows neither Gemma 2's cap on scores nor gpt-oss's sinks.
    if softcap or sinks is not None or (is_small and query.is_cpu and query.dtype == torch.float32):
        scores = ((folded * scale) @ key.mT).view(heads, tokens, -1).float()
        if softcap:
            scores.div_(softcap).tanh_().mul_(softcap)
        scores.add_(mask)
        if sinks is None:
            weights = torch.softmax(scores, dim=-1, out=scores)
        else:  # a sink takes its share of the weight, and has no value
            sink_scores = sinks.float()[:, None, None].expand(-1, tokens, 1)
            weights = torch.cat([scores, sink_scores], dim=-1).softmax(-1)[..., :-1]
        output = weights.to(value.dtype).reshape(*folded.shape[:3], -1) @ value
    else:
        masks = mask.expand(sharing, -1, -1).flatten(0, 1)
        output = scaled_dot_product_attention(folded, key, value, masks, scale=scale)
    return output.reshape(1, heads, tokens, -1).transpose(1, 2)


def _take(states: torch.Tensor, tokens: Index) -> torch.Tensor:
    if isinstance(tokens, torch.Tensor):
        return states.index_select(2, tokens)
    length = tokens.stop - tokens.start
    return states if length == states.shape[2] else states.narrow(2, tokens.start, length)


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    tree_attention: TreeAttention,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("this model makes an attention mask of its own")
    scale = scaling or query.shape[-1] ** -0.5
    output = tree_attention.attend(
        module.layer_idx, query, key, value, scale, sliding_window, softcap, s_aux
    )
    if tree_attention.is_last(module.layer_idx):
        everywhere = output.new_zeros(1, query.shape[2], *output.shape[2:])
        output = everywhere.index_copy_(1, tree_attention.read_rows, output)
    return output, None


AttentionInterface.register(IMPLEMENTATION, _tree_attention)
