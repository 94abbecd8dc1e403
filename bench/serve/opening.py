"""An arm opened to answer requests, not to be measured."""

import logging

from bench.backend import Arm, Backend
from bench.runner.worker_backend import open_arm

log = logging.getLogger(__name__)


def open_to_answer(arm: Arm) -> tuple[Backend, str]:
    """The backend, and the model name that its replies give."""
    if "max_rps" in arm.keys:
        log.warning("max_rps= paces only measured runs, and has no effect here.")
    backend = open_arm(arm)
    return backend, backend.describe().model or arm.label
