"""A state as numbers, for fitted heads: the hidden states of a model's first layers, pooled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.backend import Arm, Description
from bench.errors import BenchError, RequestRefusedError
from bench.prompt import load_tokenizer
from bench.questions import Content, as_text

from ..local.weights import load_weights
from .reader import PASS_TOKENS, Ints

# Stored heads were fitted to exactly this frame and this pooling.
_OPENING = "Text:"
_QUOTED = ' "{}"'

_BATCH_TOKENS = 1024
_MAX_CHARS_PER_TOKEN = 100

Features = NDArray[np.float32]


class Encoder:
    def __init__(self, arm: Arm, depths: Sequence[int]) -> None:
        self.depths = depths
        self._tokenizer = tokenizer = load_tokenizer(arm.model, arm.revision)
        self._opening = tokenizer.encode_trusted(tokenizer.start_of_text + _OPENING)
        self.weights = load_weights(arm, "AutoModel", max(depths))
        self._layers = _layers_of(self.weights.model, max(depths))

    def describe(self) -> Description:
        return self.weights.describe()

    def tokens(self, state: Content) -> Ints:
        text, limit = _QUOTED.format(as_text(state)), self._tokenizer.max_length or np.inf
        if len(text) <= limit * _MAX_CHARS_PER_TOKEN:
            ids = self._opening + self._tokenizer.encode_continuation(text)
            if len(ids) <= limit:
                return np.array(ids, np.int64)
        raise RequestRefusedError(f"the state is longer than the model's {limit:,} tokens")

    def encode(self, prompts: Sequence[Ints], done: Callable[[int], None]) -> Features:
        features = None
        for batch in batches(prompts):
            some = self.weights.run(lambda: self.pooled([prompts[at] for at in batch]))  # noqa: B023
            if features is None:
                features = np.empty((len(self.depths), len(prompts), some.shape[-1]), np.float32)
            features[:, batch] = some
            done(len(batch))
        assert features is not None
        return features

    def pooled(self, prompts: Sequence[Ints]) -> Features:
        """[depth, prompt, feature], from one pass. Only the model thread may call it."""
        model, lengths = self.weights.model, [len(ids) for ids in prompts]
        # No token sees those after it, so padding on the right needs no mask.
        padded = np.stack([np.pad(ids, (0, max(lengths) - len(ids))) for ids in prompts])
        pools = []

        def pool(layer: object, inputs: object, output: Any) -> None:
            states = output[0] if isinstance(output, tuple) else output
            # The opening says nothing of the state, and its first token's numbers are huge.
            units = torch.nn.functional.normalize(states[:, len(self._opening) :].float(), dim=-1)
            own = (
                row[: length - len(self._opening)]
                for row, length in zip(units, lengths, strict=True)
            )
            pools.append(torch.stack([torch.cat([it.mean(0), it.amax(0)]) for it in own]))

        with ExitStack() as hooks:
            for depth in self.depths:
                hooks.enter_context(self._layers[depth - 1].register_forward_hook(pool))
            model(input_ids=torch.as_tensor(padded, device=model.device), use_cache=False)
        return torch.stack(pools).cpu().numpy()


def batches(prompts: Sequence[Ints]) -> Iterator[list[int]]:
    """The places of prompts of about one length, whose padding costs less than a pass would."""
    batch: list[int] = []
    padding = 0
    for at in sorted(range(len(prompts)), key=lambda at: -len(prompts[at])):
        longest = len(prompts[batch[0] if batch else at])
        padding += longest - len(prompts[at])
        if batch and (padding > PASS_TOKENS or longest * (len(batch) + 1) > _BATCH_TOKENS):
            yield batch
            batch, padding = [], 0
        batch.append(at)
    yield batch


def _layers_of(model: Any, count: int) -> Any:
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise BenchError(f"A head can't be fitted on {model.name_or_path}: its layers were not found.")
