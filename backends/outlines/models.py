"""outlines' models, given token ids in place of text, and a prefix cache.

Its own wrap the prompt in the chat template again, and start each answer from an empty cache.
"""

from typing import Any

import numpy as np
import outlines.models
import torch

from ..shared.in_process.constraint import Output
from ..shared.in_process.context import Logits, check_finite
from ..shared.in_process.generation import decode_greedily

# A model's generation_config.json may ask for sampling or penalties.
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


class TransformersModel(outlines.models.Transformers):  # type: ignore[misc]
    tensor_library_name = "torch"

    def __init__(self, context: Any, end_of_turn: int) -> None:
        self._context = context
        self._end_of_turn = end_of_turn

    def generate(self, prompt: list[int], processor: Any, output: Output) -> None:
        context = self._context

        def take_token(ids: torch.Tensor, scores: object) -> bool:
            if (token := int(ids[0, -1])) != self._end_of_turn:
                output.add(token)
            return output.finished

        def refuse_nan(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            check_finite(float(logits.max()))
            return logits

        cached = context.rewind(prompt)
        ids = torch.tensor([prompt], device=context.model.device)
        sequence = context.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=[refuse_nan, processor],
            stopping_criteria=[take_token],
            max_new_tokens=output.constraint.max_tokens,
            eos_token_id=self._end_of_turn,
            pad_token_id=self._end_of_turn,
            use_cache=True,
            cache_implementation=None,
            **{context.cache_argument: context.cache},
            **_GREEDY,
        )[0].tolist()
        context.record(sequence[cached:-1], forward_passes=len(sequence) - len(prompt))


class LlamaCppModel(outlines.models.LlamaCpp):  # type: ignore[misc]
    def __init__(self, context: Any, end_of_turn: int) -> None:
        self._context = context
        self._end_of_turn = end_of_turn

    def generate(self, prompt: list[int], processor: Any, output: Output) -> None:
        def pick(logits: Logits) -> int | None:
            token = int(processor(np.array(output.ids), logits).argmax())
            return None if token == self._end_of_turn else token

        decode_greedily(self._context, prompt, output, pick)
