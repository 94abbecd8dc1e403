"""An arm's first questions to its server: which model it runs, and if it obeys constraints."""

from dataclasses import dataclass, replace

from bench.arms.contract import DEFAULT_MODEL, Arm
from bench.core.errors import BenchError
from bench.core.json_fields import dig, items
from bench.core.questions import Choice, Request

from .client import Client
from .endpoint import Endpoint, served_model


class UnnamedModelError(BenchError):
    """A served fallback names no model, and our default means nothing to a provider."""


@dataclass(frozen=True)
class ServedModel:
    name: str
    weights: str | None = None
    """The id or path behind `name`, where the server says."""
    owner: str | None = None


def choose_model(client: Client, models_path: str, arm: Arm) -> ServedModel:
    """Return the model of `served_model=`, or the server's only one, or else the arm's own."""
    listed = [
        ServedModel(name, _text(dig(card, "root")), _text(dig(card, "owned_by")))
        for card in items(client.look_up(models_path), "data")
        if (name := _text(dig(card, "id")))
    ]
    if not served_model(arm) and len(listed) == 1:
        return listed[0]
    name = served_model(arm) or arm.model
    if arm.may_be_down and name == DEFAULT_MODEL and name not in (model.name for model in listed):
        raise UnnamedModelError(
            f"{arm.label} does not name its provider's model. Give served_model=."
        )
    cards = (model for model in listed if model.name in (name, f"{name}:latest"))  # as Ollama lists
    return replace(next(cards, ServedModel(name)), name=name)


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


PROBE_OPTIONS = ("qz7-vex", "xj4-wub")
PROBE = Request(state="", questions={"q": Choice(criteria=dict.fromkeys(PROBE_OPTIONS))})
PROBE_MESSAGE = "Say hello."
"""It never names `PROBE_OPTIONS`, so only a constraint can make a model write one."""


def ignored_constraint(endpoint: Endpoint) -> BenchError:
    return BenchError(
        f"{endpoint.label}: {endpoint.shown()} ignores the constraint: a probe got free text. "
        "Check that the backend fits the server, and that its structured output is on."
    )
