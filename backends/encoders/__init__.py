"""Sentence encoders on ONNX Runtime. Only exporting and training import torch."""

import logging

from bench.arms.contract import Arm

log = logging.getLogger(__name__)

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def warn_of_device(arm: Arm) -> None:
    if arm.device not in (None, "cpu"):
        log.warning("%s runs only on the CPU, so it does not use %s.", arm.label, arm.device)
