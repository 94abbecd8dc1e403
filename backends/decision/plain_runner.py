"""The slowest runner, exact for any model: each path through the options is a whole pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .model_runner import ForwardOutput, Job, ModelRunner, longest_paths, pick_logprobs


class PlainRunner(ModelRunner):
    def __init__(self, model: Any) -> None:
        self._model = model

    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]:
        return [self._read(job) for job in jobs]

    def _read(self, job: Job) -> ForwardOutput:
        logprobs, computed, passes = [], 0, 0
        for query in job:
            found = {}
            for path in longest_paths(read.path for read in query.reads):
                ids = torch.as_tensor(np.array([[*query.ids, *path]]), device=self._model.device)
                output = self._model(input_ids=ids, use_cache=False, logits_to_keep=len(path) + 1)
                computed, passes = computed + ids.shape[1], passes + 1
                for read in query.reads:
                    if path[: len(read.path)] == read.path and read.path not in found:
                        row = output.logits[0, len(read.path) - len(path) - 1, None]
                        tokens = np.array(read.children)
                        found[read.path] = pick_logprobs(row, np.zeros_like(tokens), tokens)
            logprobs.append(np.concatenate([found[read.path] for read in query.reads]))
        return ForwardOutput(logprobs, computed, 0, passes)
