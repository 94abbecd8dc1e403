"""The first request of an arm, which proves that its server enforces a constraint."""

from bench.errors import BenchError
from bench.questions import Choice, Request

from .endpoint import Endpoint

PROBE_OPTIONS = ("qz7-vex", "xj4-wub")
PROBE = Request(state="", questions={"q": Choice(criteria=dict.fromkeys(PROBE_OPTIONS))})
PROBE_MESSAGE = "Say hello."
"""It never names `PROBE_OPTIONS`, so only a constraint can make a model write one."""


def ignored_constraint(endpoint: Endpoint) -> BenchError:
    return BenchError(
        f"{endpoint.label}: {endpoint.shown()} ignores the constraint: a probe got free text. "
        "Check that the backend fits the server, and that its structured output is on."
    )
