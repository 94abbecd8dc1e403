"""Weights laid out once for the CPU's matrix kernels, which otherwise redo that in every call."""

import psutil
import torch
from torch import nn

_TYPICAL_ROWS = 128


def suits_packing(model: nn.Module) -> bool:
    suits_mkl = all(each.is_cpu and each.dtype == torch.float32 for each in model.parameters())
    return hasattr(torch.ops.mkl, "_mkl_linear") and suits_mkl


def has_room_to_pack(model: nn.Module) -> bool:
    """A packed copy stands beside the shared original, and must leave as much again to spare."""
    size_bytes = sum(weight.nbytes for weight in model.parameters())
    return bool(2 * size_bytes < psutil.virtual_memory().available)


class PackedLinear(nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, _TYPICAL_ROWS)
        self._shape = weight.new_zeros(()).expand_as(weight)
        self._multiply = torch.ops.mkl._mkl_linear.default
        self._bias = None if bias is None else bias.detach()

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        # torch uses the packed copy only if told that it was made for this many rows. MKL's layout
        # serves any number, and of the unpacked weights only the shape is then read.
        rows = states.numel() // states.shape[-1]
        output: torch.Tensor = self._multiply(states, self._packed, self._shape, self._bias, rows)
        return output
