"""A readout that needs no labels: the option whose text is nearest to the state."""

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import Plugin, Profile

from ..encoders import DEFAULT_ENCODER
from .scope import declined


def _open(arm: Arm) -> Backend:
    from .backend import Embed

    return Embed(arm)


PLUGIN = Plugin(
    summary="the nearest option by a sentence encoder, for choices of topic or intent",
    methods={"nearest": "readout"},
    open=_open,
    profile=lambda arm: Profile(model=DEFAULT_ENCODER, declines=declined),
    modules=("onnx",),
    shared_model=False,
)
