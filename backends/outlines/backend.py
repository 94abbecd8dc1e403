"""An outlines `Generator` for each constraint, given token ids and a prefix cache.

Its default grammar backend is silently wrong: it never picks `card_lost` beside `card`. Its own
models wrap the prompt in the chat template again, and start each answer from an empty cache.
"""

from concurrent.futures import Executor
from typing import Any

import numpy as np
import outlines
import outlines.models
import torch
from llguidance import LLMatcher
from outlines.backends.llguidance import LLGuidanceLogitsProcessor
from outlines.types import Choice, Regex
from outlines.types.dsl import to_regex as term_to_regex

from bench.arms.contract import Arm
from bench.core.errors import CaseError

from ..local.context import Logits, check_finite
from ..local.generation import Constraint, GenerationBackend, Output, decode_greedily
from ..local.masks import checked, mask_tokenizer
from ..local.options import ContextOptions
from ..shared.grammars import to_regex

# As guidance writes it. Free white space costs tokens, and a small model may never leave it.
_ON_ONE_LINE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class OutlinesBackend(GenerationBackend):
    libraries = ("outlines", "llguidance")

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, thread)
        self._tokenizer = mask_tokenizer(self.renderer.tokenizer)
        model = LlamaCppModel if arm.options_as(ContextOptions).gguf else TransformersModel
        self._model = model(self.context, self._tokenizer.eos_token)

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        output = Output(constraint, lambda token: self._tokenizer.decode_bytes([token]))
        if not output.finished:  # as it is when the only option is empty
            self.grammar(constraint)(prompt, output=output)
        return output

    def compile(self, constraint: Constraint) -> Any:
        if constraint.json_schema:
            grammar = LLMatcher.grammar_from_json_schema(constraint.json_schema, _ON_ONE_LINE)
        elif self.arm.method == "select" and constraint.options:
            grammar = _grammar_of(Choice(list(constraint.options)))
        else:
            grammar = _grammar_of(Regex(to_regex(constraint.language)))
        grammar = checked(grammar, self._tokenizer)
        processor = _Processor(grammar, self._tokenizer, self._model.tensor_library_name)
        return outlines.Generator(self._model, processor=processor)


def _grammar_of(term: Any) -> str:
    return LLMatcher.grammar_from_regex(term_to_regex(term))


class _Processor(LLGuidanceLogitsProcessor):  # type: ignore[misc]
    """Compiles its grammar once, where outlines' own does so for each answer."""

    ll_matchers: tuple[LLMatcher, ...] = ()

    def _setup(self, batch_size: int) -> None:
        if not (self.ll_matchers and self.ll_matchers[0].reset()):
            super()._setup(batch_size)

    def _bias_logits_torch(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Mask the logits in plain torch. llguidance's kernel needs a compiler, and 20 s."""
        bias = torch.frombuffer(
            bytearray(self.ll_matchers[0].compute_logit_bias()), dtype=torch.uint8
        )
        allowed = torch.nn.functional.pad(bias, (0, logits.shape[-1] - len(bias))).bool()
        return logits.masked_fill_(~allowed.to(logits.device), -torch.inf)

    def process_logits(self, input_ids: Any, logits: Any) -> Any:
        masked = super().process_logits(input_ids, logits)
        if self.ll_matchers[0].is_error():  # outlines would only warn
            raise CaseError(f"llguidance gave up: {self.ll_matchers[0].stop_reason()}")
        return masked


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
