"""Llama's layer and its near kin, in few operations.

On a short input the number of operations counts nearly as much as their size. On a long one, each
large temporary tensor costs page faults.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .kernels import Kernel, Product

_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": partial(nn.functional.silu, inplace=True),
    "gelu_pytorch_tanh": lambda states: torch.ops.aten.gelu_(states, approximate="tanh"),
}
_LLAMA_LIKE = {
    "Gemma3DecoderLayer",
    "GraniteDecoderLayer",
    "GraniteMoeHybridDecoderLayer",
    "LlamaDecoderLayer",
    "MistralDecoderLayer",
    "Qwen2DecoderLayer",
    "Qwen3DecoderLayer",
}


class ReadoutAttention(Protocol):
    """A readout's own attention, which in the last layer gives only the rows that are read."""

    read_rows: Tensor

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor: ...


def fuse_layers(model: Any, kernel: Kernel) -> None:
    """Replace the model's layers with fused ones, and free each one's old weights at once."""
    decoder = model.get_decoder()
    layers = getattr(decoder, "layers", None)
    if not layers or not all(map(_can_fuse, layers)):
        return
    for number in range(len(layers)):
        layers[number] = FusedLayer(layers[number], kernel)
    if decoder.rotary_emb is not None:
        decoder.rotary_emb.register_forward_hook(_as_rotations)
    layers[-1].is_last = True
    model.register_forward_pre_hook(_tell_layers_what_is_read, with_kwargs=True)


def _can_fuse(layer: Any) -> bool:
    kind = type(layer)
    is_known = kind.__name__ in _LLAMA_LIKE and kind.__module__.startswith("transformers.models.")
    return is_known and layer.self_attn is not None and not getattr(layer, "has_experts", False)


def _tell_layers_what_is_read(model: nn.Module, inputs: Any, options: dict[str, Any]) -> Any:
    """Pass `logits_to_keep` on, so that the last layer finishes only the tokens that are read."""
    count = options.get("logits_to_keep")
    return (inputs, options | {"last_tokens": count}) if isinstance(count, int) else None


def _as_rotations(module: nn.Module, inputs: object, angles: tuple[Tensor, Tensor]) -> Tensor:
    cos, sin = (angle[:, :, None, : angle.shape[-1] // 2] for angle in angles)
    return torch.complex(cos, sin)


class FusedLayer(nn.Module):
    """A decoder layer in few operations.

    RoPE rotates channels i and i + half together. Placed side by side, such a pair is a complex
    number that one multiplication rotates. Queries and keys are reordered alike, so their products
    don't change.
    """

    def __init__(self, layer: Any, kernel: Kernel) -> None:
        super().__init__()
        attention = layer.self_attn
        # transformers' attention function reads these two.
        self.is_causal = attention.is_causal
        self.num_key_value_groups = attention.num_key_value_groups
        is_mistral = type(layer).__name__ == "MistralDecoderLayer"
        self.sliding_window = getattr(
            attention.config if is_mistral else attention, "sliding_window", None
        )
        self.is_last = False
        self._number, self._scale = attention.layer_idx, attention.scaling
        self._width, self._dtype = attention.head_dim, kernel.dtype
        self._residual_factor = getattr(layer, "residual_multiplier", 1)

        parts = [attention.q_proj, attention.k_proj, attention.v_proj]
        self._heads = [part.out_features // self._width for part in parts]
        self._rotated_heads = sum(self._heads[:2])
        paired = torch.arange(self._width).view(2, -1).T.flatten()
        rows = torch.arange(sum(self._heads) * self._width).view(-1, self._width)
        rows[: self._rotated_heads] = rows[: self._rotated_heads, paired]
        weight = torch.cat([part.weight for part in parts])[rows.flatten()]
        bias = parts[0].bias
        if bias is not None:
            bias = torch.cat([part.bias for part in parts])[rows.flatten()]
        self._first_norm = _Norm(layer.input_layernorm, kernel)
        self._to_heads = self._first_norm.then(weight, bias)
        self._from_heads = kernel.product(attention.o_proj.weight, attention.o_proj.bias)

        self._head_scales = None
        if hasattr(attention, "q_norm"):  # Qwen3 and Gemma 3 norm each query and key
            self._head_epsilon = _epsilon(attention.q_norm)
            scales = torch.stack([_scale(attention.q_norm), _scale(attention.k_norm)])[:, paired]
            self._head_scales = scales.repeat_interleave(torch.tensor(self._heads[:2]), dim=0)

        gate, up, down, activation = _mlp_of(layer)
        # Gemma norms what attention and the MLP give, as well as what they take.
        is_gemma = hasattr(layer, "pre_feedforward_layernorm")
        self._output_norms: tuple[_Norm | None, _Norm | None] = None, None
        if is_gemma:
            norms = layer.post_attention_layernorm, layer.post_feedforward_layernorm
            self._output_norms = _Norm(norms[0], kernel), _Norm(norms[1], kernel)
        second = layer.pre_feedforward_layernorm if is_gemma else layer.post_attention_layernorm
        self._second_norm = _Norm(second, kernel)
        # As halves of one output, gate and up would be slower to multiply.
        self._gate, self._up = self._second_norm.then(*gate), self._second_norm.then(*up)
        self._down = kernel.product(down.weight, down.bias)
        name = attention.config.hidden_activation if is_gemma else attention.config.hidden_act
        self._activate = _IN_PLACE.get(name, activation.forward)

    def forward(
        self,
        states: Tensor,
        position_embeddings: Tensor | None,
        attention_mask: Tensor | None = None,
        cache: Any = None,
        tree_attention: ReadoutAttention | None = None,
        last_tokens: int = 0,
        **options: Any,
    ) -> Tensor:
        query, key, value = self._project(states, position_embeddings)
        if tree_attention is None:
            if cache is not None:
                key, value = cache.update(key, value, self._number)
            attended, _ = sdpa_attention_forward(
                self, query, key, value, attention_mask, scaling=self._scale, **options
            )
            if self.is_last and 0 < last_tokens < states.shape[1]:
                finished = self._finish(states[:, -last_tokens:], attended[:, -last_tokens:])
                return torch.cat([states[:, :-last_tokens], finished], dim=1)
            return self._finish(states, attended)
        attended = tree_attention.attend(
            self._number, query, key, value, self._scale, self.sliding_window
        )
        if self.is_last:
            rows = tree_attention.read_rows
            return states.index_copy(1, rows, self._finish(states[:, rows], attended))
        return self._finish(states, attended)

    def _project(self, states: Tensor, rotations: Tensor | None) -> tuple[Tensor, ...]:
        heads = self._to_heads(self._first_norm(states)).float()
        heads = heads.view(*states.shape[:2], -1, self._width)
        if self._head_scales is not None:
            normed = heads.narrow(2, 0, self._rotated_heads)
            normed.div_(_length(normed, self._head_epsilon)).mul_(self._head_scales)
        if rotations is not None:
            heads.view(torch.complex64).narrow(2, 0, self._rotated_heads).mul_(rotations)
        return tuple(heads.transpose(1, 2).split_with_sizes(self._heads, dim=1))

    def _finish(self, states: Tensor, attended: Tensor) -> Tensor:
        after_attention, after_mlp = self._output_norms
        attended = self._from_heads(attended.flatten(2).to(self._dtype))
        states = self._add(states, attended, after_attention)
        normed = self._second_norm(states)
        gated = self._activate(self._gate(normed)).mul_(self._up(normed))
        return self._add(states, self._down(gated), after_mlp)

    def _add(self, states: Tensor, change: Tensor, norm: "_Norm | None") -> Tensor:
        change = norm.in_place(change.float()) if norm else change.float()
        return torch.add(states, change, alpha=self._residual_factor, out=change)


class _Norm:
    """An RMSNorm that feeds products. In float32, its scale moves into their weights.

    In bfloat16 that would round the weights a second time.
    """

    def __init__(self, norm: Any, kernel: Kernel) -> None:
        self._kernel = kernel
        self._scale, self._epsilon = _scale(norm), _epsilon(norm)
        self._is_folded = kernel.dtype == torch.float32

    def __call__(self, states: Tensor) -> Tensor:
        unit = states / _length(states, self._epsilon)
        return unit if self._is_folded else unit.mul_(self._scale).to(self._kernel.dtype)

    def in_place(self, states: Tensor) -> Tensor:
        return states.div_(_length(states, self._epsilon)).mul_(self._scale)

    def then(self, weight: Tensor, bias: Tensor | None) -> Product:
        return self._kernel.product(weight * self._scale if self._is_folded else weight, bias)


def _length(states: Tensor, epsilon: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
    return length.hypot_(epsilon)


def _scale(norm: Any) -> Tensor:
    """Return a norm's scale for vectors of length 1. Its own is for a mean square of 1."""
    offset = 1 if type(norm).__name__ == "Gemma3RMSNorm" else 0
    scale: Tensor = (norm.weight.float() + offset) * math.sqrt(len(norm.weight))
    return scale


def _epsilon(norm: Any) -> Tensor:
    epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    return torch.tensor(math.sqrt(len(norm.weight) * epsilon))


def _mlp_of(layer: Any) -> tuple[tuple[Any, Any], tuple[Any, Any], nn.Linear, nn.Module]:
    """Return the weight and bias of gate and of up, the down projection, and the activation."""
    if mlp := getattr(layer, "shared_mlp", None):  # Granite 4 has gate and up in one matrix
        gate, up = mlp.input_linear.weight.chunk(2)
        return (gate, None), (up, None), mlp.output_linear, mlp.activation
    mlp = layer.mlp
    gate, up = mlp.gate_proj, mlp.up_proj
    return (gate.weight, gate.bias), (up.weight, up.bias), mlp.down_proj, mlp.act_fn
