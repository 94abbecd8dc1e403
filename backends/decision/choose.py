"""Pick the fastest runner that is exact for a model."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..shared.scoring import option_tree
from .model_runner import ForwardOutput, Job, ModelRunner, Query
from .plain_runner import PlainRunner
from .snapshot_runner import SnapshotRunner
from .tree_runner import TreeRunner, copy_sharing_weights

log = logging.getLogger("bench")

_TREE_LAYER_TYPES = {
    "full_attention",
    "sliding_attention",
    "linear_attention",
    "conv",
    "hybrid",
    "mlp",
    "moe",
}
_PROBE_WINDOW = 8
_PROBE_CACHE_BYTES = 2**40


def choose_runner(model: Any, dtype: str | None, cache_bytes: int | None) -> ModelRunner:
    """Return the first candidate that matches plain passes on a small tree."""
    config = model.config.get_text_config()
    candidates: list[Callable[[Any, int | None], ModelRunner]] = []
    if getattr(config, "is_causal", True):
        candidates += [TreeRunner] if _may_take_a_tree(config) else []
        candidates += [partial(SnapshotRunner, batches=batches) for batches in (True, False)]
    tolerance = 1e-3 if dtype == "float32" else 0.25
    for candidate in candidates:
        try:
            narrow = _with_narrow_windows(model)
            expected = _read_probe(PlainRunner(narrow), times=1)
            # The second pass fills the prefix cache, and the third uses it.
            found = _read_probe(candidate(narrow, _PROBE_CACHE_BYTES), times=3)
            if np.abs(found - expected).mean(axis=1).max() < tolerance:
                return candidate(model, cache_bytes)
        except Exception:  # a model that can't be run this way fails in a way of its own
            log.debug("A runner does not fit this model.", exc_info=True)
    return PlainRunner(model)


def _may_take_a_tree(config: Any) -> bool:
    """Rule out chunked and sparse attention, which the probe is too short to expose."""
    if layer_types := getattr(config, "layer_types", None):
        return set(layer_types) <= _TREE_LAYER_TYPES
    return not any(getattr(config, name, None) for name in ("attention_chunk_size", "window_size"))


def _with_narrow_windows(model: Any) -> Any:
    """Return the model with windows that the probe crosses. A real one would take minutes."""
    narrow = copy_sharing_weights(model)
    for owner in (narrow.config.get_text_config(), *narrow.modules()):
        if getattr(owner, "sliding_window", None):
            owner.sliding_window = _PROBE_WINDOW
    return narrow


def _read_probe(runner: ModelRunner, times: int) -> Any:
    """Read two cases whose prompts part beyond the window's edge, and whose options fork."""
    options = option_tree(((0, 0), (0, 1), (1, 0), (1, 1)))  # a trained head has few tokens
    state = list(range(101, 103 + _PROBE_WINDOW))
    found = []
    for _ in range(times):
        job = [Query(np.array(state + tail), options) for tail in ([120, 121, 122], [123, 124])]
        found.append(np.concatenate(runner.read([job])[0].logprobs))
    return np.array(found)


class ShortPromptsOnly(ModelRunner):
    """Sends long prompts through plain passes, since LongRoPE gives them other positions."""

    def __init__(self, runner: ModelRunner, model: Any, max_tokens: int) -> None:
        self._runner, self._plain, self._max_tokens = runner, PlainRunner(model), max_tokens

    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]:
        runner = self._runner if all(map(self._is_short, jobs)) else self._plain
        return runner.read(jobs)

    def cost(self, job: Job) -> float:
        return (self._runner if self._is_short(job) else self._plain).cost(job)

    def forget(self) -> None:
        self._runner.forget()

    def _is_short(self, job: Job) -> bool:
        lengths = (len(query.ids) + len(read.path) for query in job for read in query.reads)
        return max(lengths) <= self._max_tokens


def longrope_limit(model: Any) -> int | None:
    """Return the length beyond which a model with LongRoPE switches to other positions."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
