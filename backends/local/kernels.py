"""The CPU's matrix kernels: which is the fastest here, and a model's weights laid out for it.

Plain torch lays a weight out anew in every product. oneDNN and MKL can do that once, and which of
them is faster depends on the processor. Both are reached through private torch operators.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter

import pooch
import torch
from filelock import FileLock
from torch import Tensor, nn

from bench.core.hashing import hash_json

log = logging.getLogger("bench")

Product = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 128
_TRIAL_ROWS = (32, _TYPICAL_ROWS)
_TRIAL_ROUNDS = 7
_CLEAR_WIN = 0.97


def _onednn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    multiply: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default
    return lambda states: multiply(states, packed, bias, "none", [], "")


def _mkl(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, _TYPICAL_ROWS)
    multiply: Callable[..., Tensor] = torch.ops.mkl._mkl_linear.default
    # torch uses the packed copy only if told that it was made for this many rows. MKL's layout
    # serves any number, and of the unpacked weights only the shape is then read.
    shape, width = _shape_of(weight), weight.shape[1]
    return lambda states: multiply(states, packed, shape, bias, states.numel() // width)


def _torch(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda states: nn.functional.linear(states, weight, bias)


KERNELS = {"onednn": _onednn, "mkl": _mkl, "torch": _torch}


@dataclass(frozen=True)
class Kernel:
    name: str
    dtype: torch.dtype

    def product(self, weight: Tensor, bias: Tensor | None = None) -> Product:
        """Return a function that multiplies by the weight, packed in the kernel's layout."""
        bias = None if bias is None else bias.to(self.dtype)
        return KERNELS[self.name](weight.to(self.dtype), bias)


class KernelLinear(nn.Module):
    """Stands in for an `nn.Linear` among modules that work in float32."""

    def __init__(self, linear: nn.Linear, kernel: Kernel) -> None:
        super().__init__()
        self.weight = _shape_of(linear.weight)
        self._multiply = kernel.product(linear.weight, linear.bias)
        self._dtype = kernel.dtype

    def forward(self, states: Tensor) -> Tensor:
        return self._multiply(states.to(self._dtype)).float()


def _shape_of(weight: Tensor) -> Tensor:
    """Return a stand-in with the weight's shape and no memory. Its NaNs expose any other use."""
    return torch.tensor(math.nan).expand_as(weight)


def has_bfloat16_instructions() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


@cache
def usable_kernels(dtype: torch.dtype) -> list[str]:
    return [kernel for kernel in KERNELS if _works(kernel, dtype)]


def _works(kernel: str, dtype: torch.dtype) -> bool:
    weight = torch.arange(16 * 16).remainder(7).view(16, 16).to(dtype)
    try:
        product = KERNELS[kernel](weight, None)(torch.eye(3, 16, dtype=dtype))
    except (AttributeError, RuntimeError, TypeError):
        log.debug("The %s kernel does not work in %s.", kernel, dtype, exc_info=True)
        return False
    return torch.equal(product, weight.T[:3])


@cache
def fastest_kernel(dtype: torch.dtype) -> str:
    """Return the fastest kernel. It is measured once on a machine, so noise can't change it."""
    kernels = usable_kernels(dtype)
    machine = [sorted(torch.cpu.get_capabilities().items()), torch.__version__, str(dtype), kernels]
    file: Path = pooch.os_cache("readout-bench") / "kernels" / hash_json(machine)
    with suppress(OSError):  # without a home to write in, each process measures for itself
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            if not file.exists() or file.read_text() not in kernels:
                file.write_text(_race(kernels, dtype))
            return file.read_text()
    return _race(kernels, dtype)


def _race(kernels: list[str], dtype: torch.dtype) -> str:
    """Time the kernels in turns. A later one must win clearly, so that ties always end alike."""
    if len(kernels) == 1:
        return kernels[0]
    weights = torch.ones(4, 2560, 1024, dtype=dtype)  # too many to stay in a core's own cache
    products = {kernel: [KERNELS[kernel](weight, None) for weight in weights] for kernel in kernels}
    best_s = {kernel: dict.fromkeys(_TRIAL_ROWS, math.inf) for kernel in kernels}
    for rows in _TRIAL_ROWS * _TRIAL_ROUNDS:
        states = torch.ones(rows, weights.shape[-1], dtype=dtype)
        for kernel in kernels:
            started_s = perf_counter()
            for multiply in products[kernel]:
                multiply(states)
            best_s[kernel][rows] = min(best_s[kernel][rows], perf_counter() - started_s)
    total_s = {kernel: sum(best_s[kernel].values()) for kernel in kernels}
    return next(
        kernel for kernel in kernels if total_s[kernel] * _CLEAR_WIN <= min(total_s.values())
    )
