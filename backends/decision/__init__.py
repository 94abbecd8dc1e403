"""Our own readout: every question and option of a case in one forward pass."""

from bench.backend import Arm, Backend, Plugin

from ..shared.scoring import RULES


def _open(arm: Arm) -> Backend:
    from .backend import Decision

    return Decision(arm)


PLUGIN = Plugin(
    summary="our readout, on torch and transformers",
    methods=dict.fromkeys(RULES, "readout"),
    open=_open,
    keys={
        "temperature": "flattens (above 1) or sharpens the probabilities; `compare` fits one",
        "batch_tokens": "most tokens in a pass of several cases (1024 on a CPU, else 8192)",
        "fast_layers": "false keeps transformers' own layers, to see what the method alone gains",
        "cache_mb": "memory for prefixes that cases share (512)",
    },
    modules=("torch", "transformers"),
    install="pip install torch transformers",
    shared_prompt=True,
)
