"""An outlines `Generator` for each constraint, on its llguidance backend.

Its default backend is silently wrong: it never picks `card_lost` beside `card`.
"""

from concurrent.futures import Executor
from functools import lru_cache
from typing import Any

import outlines
import torch
from llguidance import LLMatcher
from outlines.backends.llguidance import LLGuidanceLogitsProcessor
from outlines.types import Choice, Regex
from outlines.types.dsl import to_regex as term_to_regex

from bench.backend import Arm
from bench.errors import CaseError

from ..shared.grammars import to_regex
from ..shared.in_process.backend import open_context
from ..shared.in_process.constraint import Constraint, Output
from ..shared.in_process.generation import MAX_GRAMMARS, GenerationBackend
from ..shared.in_process.masks import checked, mask_tokenizer
from .models import LlamaCppModel, TransformersModel


class OutlinesBackend(GenerationBackend):
    libraries = ("outlines", "llguidance")

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, open_context(arm, thread))
        self._tokenizer = mask_tokenizer(self.renderer.tokenizer)
        model = LlamaCppModel if "gguf" in arm.keys else TransformersModel
        self._model = model(self.context, self._tokenizer.eos_token)
        self._generator = lru_cache(MAX_GRAMMARS)(self._compile)

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        output = Output(constraint, lambda token: self._tokenizer.decode_bytes([token]))
        if not output.finished:  # as it is when the only option is empty
            self._generator(constraint)(prompt, output=output)
        return output

    def _compile(self, constraint: Constraint) -> Any:
        if self.arm.method == "select" and constraint.options:
            term = Choice(list(constraint.options))
        else:
            term = Regex(to_regex(constraint.language))
        grammar = checked(LLMatcher.grammar_from_regex(term_to_regex(term)), self._tokenizer)
        processor = _Processor(grammar, self._tokenizer, self._model.tensor_library_name)
        return outlines.Generator(self._model, processor=processor)


class _Processor(LLGuidanceLogitsProcessor):  # type: ignore[misc]
    """Compiles its grammar once, where outlines' own does so for each answer."""

    ll_matchers: tuple[LLMatcher, ...] = ()

    def _setup(self, batch_size: int) -> None:
        if not (self.ll_matchers and self.ll_matchers[0].reset()):
            super()._setup(batch_size)

    def _bias_logits_torch(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """llguidance's kernel needs a C++ compiler, and 20 s at its first call."""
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
