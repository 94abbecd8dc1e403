"""A context on the transformers weights that the readout uses."""

from collections.abc import Callable
from concurrent.futures import Executor
from inspect import signature

import torch

from bench.arms.contract import Arm, Description

from .caches import cache_argument, can_rewind, copy_cache, empty_cache, size_bytes
from .context import Context, Logits, Snapshot, T
from .weights import load_weights


class TorchContext(Context):
    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(thread)
        self._weights = load_weights(arm)
        self.model = self._weights.model
        self.rewinds = can_rewind(self.model.config)
        # These kinds of rotary embedding rewrite the shared model as a sequence grows.
        ropes = str([getattr(module, "rope_type", "") for module in self.model.modules()])
        rewrites = "dynamic" in ropes or "longrope" in ropes
        self.has_lanes = self.model.device.type == "cpu" and not rewrites
        self.cache = empty_cache(self.model.config)
        self.cache_argument = cache_argument(self.model)
        parameters = signature(self.model.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}

    def run(self, work: Callable[[], T]) -> T:
        return super().run(lambda: self._weights.run_here(work))

    def save(self) -> Snapshot:
        return Snapshot(self.ids, copy_cache(self.cache), size_bytes(self.cache))

    def restore(self, snapshot: Snapshot) -> None:
        self.ids, self.cache = snapshot.ids, copy_cache(snapshot.state)

    def describe(self, *libraries: str) -> Description:
        return self._weights.describe(*libraries)

    def close(self) -> None:
        self.clear()

    def _extend(self, new: list[int]) -> Logits:
        output = self.model(
            input_ids=torch.tensor([new], device=self.model.device),
            use_cache=True,
            **{self.cache_argument: self.cache},
            **self._last_only,
        )
        logits: Logits = output.logits[0, -1].float().cpu().numpy()
        return logits

    def _truncate(self, length: int) -> None:
        if length:
            self.cache.crop(length - len(self.ids))
        else:
            self.cache = empty_cache(self.model.config)
