"""A transformers model made fast on a CPU, for the readout and the generators alike.

Its products go to the chosen kernel, its recurrent layers call our functions, and the layers that
we know are fused.
"""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from .fused_layer import fuse_layers
from .kernels import Kernel, KernelLinear
from .recurrence import replace_recurrence

log = logging.getLogger("bench")

_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.2}


def can_tune(model: nn.Module, dtype: torch.dtype) -> bool:
    """Return whether tuning is worth it. In bfloat16, it would double the size of experts."""
    owners = (
        module for module in model.modules() if not isinstance(module, nn.Linear | nn.Embedding)
    )
    others = sum(weight.numel() for owner in owners for weight in owner.parameters(recurse=False))
    return dtype == torch.float32 or others < 0.01 * sum(map(torch.numel, model.parameters()))


def tune(model: Any, kernel: Kernel) -> bool:
    """Do the products with `kernel`, and all else in float32. The old weights are freed.

    Return False if that has broken the model, as it does when a model's own code reads its weights.
    """
    try:
        before = _probe(model)
        fuse_layers(model, kernel)
        replace_recurrence(model)
        names = [name for name, module in model.named_modules() if type(module) is nn.Linear]
        for name in names:
            linear = model.get_submodule(name)
            # Logits rounded to bfloat16 lie an eighth apart, which would change close answers.
            is_head = linear is model.get_output_embeddings()
            layer_kernel = replace(kernel, dtype=torch.float32) if is_head else kernel
            model.set_submodule(name, KernelLinear(linear, layer_kernel))
        model.float()
        error = (_probe(model) - before).abs().mean() / before.std()
    except Exception:  # a model that can't be run this way fails in a way of its own
        log.debug("The kernel does not fit this model.", exc_info=True)
        return False
    return bool(error < _TOLERANCES[kernel.dtype])


@torch.inference_mode()
def _probe(model: Any) -> torch.Tensor:
    # A cache needs an attention layer, which a hybrid's first few layers may lack.
    output: torch.Tensor = model(input_ids=torch.arange(101, 105)[None], use_cache=False)[0]
    return output.float()
