"""Drop-in modules for a twin: the same arithmetic in fewer, larger operations."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from .attention import TreeAttention
from .packed import PackedLinear

# Layers that are exactly Llama's. Any other keeps its own modules, and only gets packed weights.
_LLAMA_LAYERS = {"LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer"}


def speed_up(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if type(child).__name__ in _LLAMA_LAYERS:
            setattr(parent, name, FusedLayer(child))
        elif type(child) is nn.Linear:
            setattr(parent, name, PackedLinear(child.weight, child.bias))
        else:
            speed_up(child)


class FusedLayer(nn.Module):
    """A Llama layer. On a short case, the number of operations counts nearly as much as their size.

    RoPE turns channels i and i + half together. Placed side by side, such a pair is a complex
    number that one multiplication turns. Queries and keys are reordered alike, so their products
    don't change.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        first_norm, second_norm = layer.input_layernorm, layer.post_attention_layernorm
        self._number, self._scale = attention.layer_idx, attention.scaling
        self._width = attention.head_dim
        parts = [attention.q_proj, attention.k_proj, attention.v_proj]
        self._heads = [part.out_features // self._width for part in parts]
        self._rotated_heads = sum(self._heads[:2])
        rows = torch.arange(sum(self._heads) * self._width).view(-1, self._width)
        rotated = rows[: self._rotated_heads]
        rotated[:] = torch.stack(rotated.chunk(2, dim=1), dim=2).flatten(1)
        self._to_heads = _after_norm(first_norm, parts, rows.flatten()).forward
        self._from_heads = PackedLinear(attention.o_proj.weight, attention.o_proj.bias).forward
        # As halves of one output, gate and up would be slower to multiply.
        self._gate = _after_norm(second_norm, [mlp.gate_proj]).forward
        self._up = _after_norm(second_norm, [mlp.up_proj]).forward
        self._down = PackedLinear(mlp.down_proj.weight, mlp.down_proj.bias).forward
        is_silu = mlp.config.hidden_act == "silu"
        self._activate = (nn.SiLU(inplace=True) if is_silu else mlp.act_fn).forward
        self._epsilon = torch.tensor(
            math.sqrt(len(first_norm.weight) * first_norm.variance_epsilon)
        )

    def forward(
        self,
        states: torch.Tensor,
        position_embeddings: tuple[torch.Tensor, torch.Tensor],
        tree_attention: TreeAttention,
        **_: object,
    ) -> torch.Tensor:
        heads = self._to_heads(self._unit(states)).view(1, states.shape[1], -1, self._width)
        pairs = heads.view(torch.complex64).narrow(2, 0, self._rotated_heads)
        pairs.mul_(_turns(*position_embeddings))
        query, key, value = heads.transpose(1, 2).split_with_sizes(self._heads, dim=1)
        attended = tree_attention.attend(self._number, query, key, value, self._scale)
        if tree_attention.is_last(self._number):
            rows = tree_attention.read_rows
            return states.index_copy(1, rows, self._finish(states[:, rows], attended))
        return self._finish(states, attended)

    def _finish(self, states: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        states = self._from_heads(attended.flatten(2)).add_(states)
        unit = self._unit(states)
        return self._down(self._activate(self._gate(unit)).mul_(self._up(unit))).add_(states)

    def _unit(self, states: torch.Tensor) -> torch.Tensor:
        """RMSNorm, less its scale, which `_after_norm` has moved into the next projection."""
        length: torch.Tensor = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return states / length.hypot_(self._epsilon)


@lru_cache(maxsize=1)  # every layer of a pass is given the same two tensors
def _turns(cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    half = cos.shape[-1] // 2
    return torch.complex(cos[:, :, None, :half], sin[:, :, None, :half])


def _after_norm(
    norm: Any, parts: list[nn.Linear], rows: torch.Tensor | slice = slice(None)
) -> PackedLinear:
    """`parts` as one projection of unit vectors, with its `rows` in the given order."""
    weight = torch.cat([part.weight for part in parts]) * norm.weight * math.sqrt(len(norm.weight))
    bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])[rows]
    return PackedLinear(weight[rows], bias)
