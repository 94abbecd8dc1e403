"""transformers' own caches: made so that they can be cut back, copied cheaply, and measured."""

from copy import copy, deepcopy
from inspect import signature
from typing import Any

from torch import Tensor
from transformers.cache_utils import (
    DummyLayer,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)


class _WholeWindowLayer(DynamicLayer):  # type: ignore[misc]
    """Attends to a sliding window, but keeps every token, so that it can be cut back."""

    is_sliding = True

    def __init__(self, window: int) -> None:
        super().__init__()
        self._window = window

    def update(self, keys: Tensor, values: Tensor, *args: Any, **options: Any) -> Any:
        _, first = self.get_mask_sizes(keys.shape[-2])
        return tuple(held[:, :, first:] for held in super().update(keys, values, *args, **options))

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        held = self.get_seq_length()
        first = max(0, held - self._window + 1)
        return held - first + query_length, first


_ATTENTION_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, _WholeWindowLayer, DummyLayer)


def can_rewind(config: Any) -> bool:
    """Return whether the cache can be cut back to an earlier token. A recurrent state can't."""
    return all(type(layer) in _ATTENTION_LAYERS for layer in DynamicCache(config=config).layers)


def empty_cache(config: Any) -> Any:
    cache = DynamicCache(config=config)
    # With no layer types, a config's window may be a leftover that its model does not use.
    has_windows = getattr(config.get_text_config(), "layer_types", None)
    for number, layer in enumerate(cache.layers):
        if type(layer) is DynamicSlidingWindowLayer:
            whole = _WholeWindowLayer(layer.sliding_window) if has_windows else DynamicLayer()
            cache.layers[number] = whole
    return cache


def copy_cache(cache: Any) -> Any:
    """Copy a cache. Attention layers never write into their tensors, so copies share those."""
    if type(cache) is not DynamicCache:
        return deepcopy(cache)
    twin = copy(cache)
    twin.layers = [
        copy(layer) if type(layer) in _ATTENTION_LAYERS else deepcopy(layer)
        for layer in cache.layers
    ]
    return twin


def cache_argument(model: Any) -> str:
    """Return the name of the model's cache argument. Remote code may use the older one."""
    parameters = signature(model.forward).parameters
    return "past_key_values" if "past_key_values" in parameters else "cache"


def tensors_in(held: object) -> list[Tensor]:
    if isinstance(held, Tensor):
        return [held]
    if isinstance(held, list | tuple):
        return [tensor for part in held for tensor in tensors_in(part)]
    if isinstance(held, dict):
        return tensors_in(list(held.values()))
    return tensors_in(vars(held)) if hasattr(held, "__dict__") and not callable(held) else []


def size_bytes(held: object) -> int:
    """Return the memory that a cache keeps alive, which a view's own size would understate."""
    return sum(tensor.untyped_storage().nbytes() for tensor in tensors_in(held))
