"""Which of the models on an OpenAI-style server an arm means."""

from dataclasses import dataclass

from bench.backend import Arm

from ..json_fields import dig, items
from .client import Client


@dataclass(frozen=True)
class ServedModel:
    name: str
    weights: str | None = None
    """The id or path behind `name`, where the server says."""
    owner: str | None = None


def choose_model(client: Client, models_path: str, arm: Arm) -> ServedModel:
    """`served_model=`, else the server's only model, else the arm's own."""
    listed = [
        ServedModel(name, _text(dig(card, "root")), _text(dig(card, "owned_by")))
        for card in items(client.look_up(models_path), "data")
        if (name := _text(dig(card, "id")))
    ]
    if "served_model" not in arm.keys and len(listed) == 1:
        return listed[0]
    name = arm.keys.get("served_model", arm.model)
    return next((model for model in listed if model.name == name), ServedModel(name))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
