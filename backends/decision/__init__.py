"""Our own readout: every question and option of a case in one forward pass."""

from collections.abc import Sequence

from bench.backend import Arm, Backend, Encoder, Plugin

from ..shared.keys import TUNING_KEYS
from ..shared.scoring import RULES


def _open(arm: Arm) -> Backend:
    from .backend import Decision, RecordDecision
    from .fitted import FittedDecision

    if arm.fitted:
        return FittedDecision(arm, arm.fitted)
    return RecordDecision(arm) if arm.method == "record" else Decision(arm)


def _open_encoder(arm: Arm, depths: Sequence[int]) -> Encoder:
    from . import encoder

    return encoder.Encoder(arm, depths)


PLUGIN = Plugin(
    summary="our readout, on torch and transformers",
    methods=dict.fromkeys((*RULES, "record"), "readout"),
    open=_open,
    open_encoder=_open_encoder,
    keys={
        "fitted": "a folder from `bench fit`, whose heads answer in place of a prompt",
        "temperature": "flattens (above 1) or sharpens the probabilities; `compare` fits one",
        "independent": "true makes record read every field as if it came first, in one pass",
        "batch_tokens": "most tokens in a pass of several cases (1024 on a CPU, else 8192)",
        **TUNING_KEYS,
        "fast_layers": "false is the same as stock=true",
        "prune": "false computes every fork of a long list of options, however unlikely",
        "cache_mb": "memory for prefixes that cases share (512)",
    },
    path_keys=("fitted",),
    modules=("torch", "transformers"),
    install="pip install torch transformers",
    shared_prompt=True,
)
