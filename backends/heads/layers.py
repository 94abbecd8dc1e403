"""The pooled hidden states of a language model's first layers, as features."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bench.arms.contract import Arm, Description
from bench.core.errors import BenchError, RequestRefusedError
from bench.core.questions import Content, as_text
from bench.fitting.features import PROBES, Advance, Corpus, Linear, Stored, Variant
from bench.fitting.folder import Heads, Manifest
from bench.prompt import load_tokenizer

from ..decision.model_runner import PASS_TOKENS, Ints
from ..local.batcher import Batcher
from ..local.weights import Weights, load_weights
from .options import HeadsOptions
from .serving import StateFeatures

# Stored heads were fitted to exactly this frame and this pooling.
_OPENING = "Text:"
_QUOTED = ' "{}"'

_BATCH_TOKENS = 1024

_SIXTEENTHS = (2, 3, 4, 5, 6, 8)
"""The depths that are tried, as shares of the model's layers."""
_ROUNDING = {"float32": 0.002, "float16": 0.02, "bfloat16": 0.05}
"""How far the features of one model may lie apart, as a share of their length."""

_Rows = NDArray[np.float32]


class LayerFeatures:
    """Features from a model's layers: the first's mean and maximum, and each depth's mean.

    The first layer says which words are there, and the deeper ones say more of what they mean.
    """

    def __init__(self, arm: Arm, depths: Sequence[int], width: int | None = None) -> None:
        self._arm, self._depths = arm, depths
        self._tokenizer = tokenizer = load_tokenizer(arm.model, arm.revision)
        self._opening = tokenizer.encode_trusted(tokenizer.start_of_text + _OPENING)
        self._width = width = width or self.weights.model.config.get_text_config().hidden_size
        self.topic = slice(2 * width, 3 * width)
        self.variants: Sequence[Variant] = [
            Variant(np.r_[: 2 * width, place * width : (place + 1) * width], depth=depth)
            for place, depth in enumerate(depths, start=2)
        ]

    @cached_property
    def weights(self) -> Weights:
        """The model. It loads when first needed, since a depth may be chosen and never used."""
        return load_weights(self._arm, "AutoModel", max(self._depths))

    def describe(self) -> Description:
        return self.weights.describe()

    def tokens(self, state: Content) -> Ints:
        text, limit = _QUOTED.format(as_text(state)), self._tokenizer.max_length or np.inf
        if not self._tokenizer.is_surely_too_long(text):
            ids = self._opening + self._tokenizer.encode_continuation(text)
            if len(ids) <= limit:
                return np.array(ids, np.int64)
        raise RequestRefusedError(f"the state is longer than the model's {limit:,} tokens")

    def check(self, state: Content) -> None:
        self.tokens(state)

    def unread(self, state: Content) -> str:
        return ""

    def encode(self, states: Sequence[Content], advance: Advance = lambda count: None) -> _Rows:
        """Return [state, feature]. Other work can have the model thread between two batches."""
        prompts = list(map(self.tokens, states))
        features = np.empty((len(prompts), (2 + len(self._depths)) * self._width), np.float32)
        for batch in batches(prompts):
            features[batch] = self.weights.run(
                partial(self.pooled, [prompts[index] for index in batch])
            )
            advance(len(batch))
        if not np.isfinite(features).all():
            raise BenchError("The model's hidden states overflowed. Use --dtype float32.")
        return features

    def narrowed(self, variant: Variant) -> "LayerFeatures":
        return LayerFeatures(self._arm, [variant.depth or 1], self._width)

    def stored(self, heads: Linear) -> Stored:
        return Stored(layers=self._tokenizer.layers, depth=max(self._depths))

    def pooled(self, prompts: Sequence[Ints]) -> _Rows:
        """Return [prompt, feature], from one pass. Only the model thread may call it."""
        model, start, lengths = self.weights.model, len(self._opening), list(map(len, prompts))
        # No token sees those after it, so padding on the right needs no mask.
        padded = np.stack([np.pad(ids, (0, max(lengths) - len(ids))) for ids in prompts])
        layers = _layers_of(model, max(self._depths))
        means, maxima = {}, []

        def pool(depth: int, layer: object, inputs: object, output: Any) -> None:
            states = output[0] if isinstance(output, tuple) else output
            states = states[0] if states.ndim == 4 else states  # Gemma 3n has several streams
            units = torch.nn.functional.normalize(states.float(), dim=-1)
            # The opening says nothing of the state, and its first token's numbers are unlike any.
            state_rows = [row[start:length] for row, length in zip(units, lengths, strict=True)]
            means[depth] = torch.stack([row.mean(0) for row in state_rows])
            if depth == 1:
                maxima.append(torch.stack([row.amax(0) for row in state_rows]))

        with ExitStack() as hooks:
            for depth in {1, *self._depths}:
                hooks.enter_context(layers[depth - 1].register_forward_hook(partial(pool, depth)))
            model(input_ids=torch.as_tensor(padded, device=model.device), use_cache=False)
        parts = [means[1], *maxima, *(means[depth] for depth in self._depths)]
        return torch.cat(parts, dim=1).cpu().numpy()


def open_to_fit(arm: Arm, corpus: Corpus) -> LayerFeatures:
    layers = load_tokenizer(arm.model, arm.revision).layers
    return LayerFeatures(arm, sorted({max(1, layers * share // 16) for share in _SIXTEENTHS}))


class _BatchRunner:
    def __init__(self, features: LayerFeatures) -> None:
        self._features = features

    def read(self, jobs: Sequence[Ints]) -> list[_Rows]:
        found: dict[int, _Rows] = {}
        for batch in batches(jobs):
            found |= zip(batch, self._features.pooled([jobs[job] for job in batch]), strict=True)
        return [found[job] for job in range(len(jobs))]

    def cost(self, job: Ints) -> float:
        return len(job)


class StoredLayers:
    """The layers that a folder's heads were fitted on. Waiting cases share a pass."""

    def __init__(self, arm: Arm, folder: Path, manifest: Manifest, heads: Heads) -> None:
        other_model = BenchError(
            f"{arm.label}: {folder} was fitted on {manifest.model}, but {arm.model} has different "
            "weights. Name no model, or give this arm its own model=, or fit again."
        )
        if load_tokenizer(arm.model, arm.revision).layers != manifest.layers:
            raise other_model
        self._features = features = LayerFeatures(arm, [manifest.depth or 1])
        self.topic, self.unread = features.topic, features.unread
        found, expected = features.encode(PROBES[:1])[0], heads.probe[0]
        rounding = max(
            _ROUNDING.get(str(dtype), 0) for dtype in (manifest.dtype, self.describe().dtype)
        )
        if found.shape != expected.shape or not (
            np.linalg.norm(found - expected) <= rounding * np.linalg.norm(expected)
        ):
            raise other_model
        max_tokens = arm.options_as(HeadsOptions).max_batch_tokens(self.describe().device)
        self._batcher = Batcher(_BatchRunner(features), features.weights, max_tokens)

    def describe(self) -> Description:
        return self._features.describe()

    def read(self, state: Content) -> StateFeatures:
        ids = self._features.tokens(state)
        row, wait_ms = self._batcher.read(ids)
        return StateFeatures(row[None], [ids.tolist()], wait_ms)


open_to_answer = StoredLayers


def batches(prompts: Sequence[Ints]) -> Iterator[list[int]]:
    """Yield the indexes of prompts of about one length, whose padding costs less than a pass."""
    batch: list[int] = []
    padding = 0
    for index in sorted(range(len(prompts)), key=lambda index: -len(prompts[index])):
        longest = len(prompts[batch[0] if batch else index])
        padding += longest - len(prompts[index])
        if batch and (padding > PASS_TOKENS or longest * (len(batch) + 1) > _BATCH_TOKENS):
            yield batch
            batch, padding = [], 0
        batch.append(index)
    yield batch


def _layers_of(model: Any, count: int) -> Any:
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count:
            return module
    raise BenchError(f"A head can't be fitted on {model.name_or_path}: its layers were not found.")
