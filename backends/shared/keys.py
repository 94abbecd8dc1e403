"""Typed values of an arm's `key=value` settings."""

import math
from pathlib import Path

from bench.backend import Arm
from bench.errors import BenchError

TUNING_KEYS = {
    "kernel": "onednn, mkl or torch, for matrix products on a CPU (default: the fastest here)",
    "stock": "true runs transformers as it comes, with no choice of kernel and no fused layers",
}


def flag(arm: Arm, key: str, default: bool = False) -> bool:
    value = arm.keys.get(key, str(default)).lower()
    if value not in ("true", "false"):
        raise BenchError(f"{arm.label}: {key}= must be true or false.")
    return value == "true"


def whole_number(arm: Arm, key: str, default: int, least: int = 1) -> int:
    text = arm.keys.get(key, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) >= least):
        raise BenchError(f"{arm.label}: {key}= must be a whole number, {least} or more.")
    return int(text)


def seconds(arm: Arm, key: str, default: float) -> float:
    try:
        value = float(arm.keys.get(key, str(default)).removesuffix("s"))
    except ValueError:
        value = math.nan
    if not 0 < value < 1e7:
        raise BenchError(f"{arm.label}: {key}= must be a number of seconds above 0.")
    return value


def file_text(arm: Arm, key: str) -> str | None:
    if key not in arm.keys:
        return None
    try:
        return Path(arm.keys[key]).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise BenchError(f"{arm.label}: cannot read {key}={arm.keys[key]}: {cause}.") from None


def ignored_by_records(arm: Arm) -> list[str]:
    if arm.method in ("json", "record") and (arm.template or arm.answers == "letters"):
        return [f"The {arm.method} method has its own wording: it ignores a template and letters."]
    return []
