"""Our own readout: every question and option of a case in one forward pass."""

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import Plugin

from .. import heads
from ..shared.scoring import RULES
from .options import DecisionOptions


def _open(arm: Arm) -> Backend:
    from .backend import DecisionBackend, RecordBackend

    return RecordBackend(arm) if arm.method == "record" else DecisionBackend(arm)


PLUGIN = Plugin(
    summary="our readout, on torch and transformers",
    methods=dict.fromkeys(("spellings", *RULES, "record"), "readout"),
    open=_open,
    options=DecisionOptions,
    variants={"fitted": heads.PLUGIN},
    modules=("torch", "transformers"),
    install="pip install torch transformers",
    shared_prompt=True,
)
