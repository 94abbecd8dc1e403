"""A guidance `select` or `gen(regex=...)` for each constraint."""

from concurrent.futures import Executor
from functools import lru_cache

import guidance
from guidance._ast import LiteralNode
from llguidance import LLInterpreter

from bench.backend import Arm

from ..shared.grammars import to_regex
from ..shared.in_process.backend import open_context
from ..shared.in_process.constraint import Constraint, Output
from ..shared.in_process.generation import MAX_GRAMMARS, GenerationBackend
from ..shared.in_process.masks import checked, mask_tokenizer
from .engine import ContextEngine


class GuidanceBackend(GenerationBackend):
    libraries = ("guidance", "llguidance")

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, open_context(arm, thread))
        self._tokenizer = mask_tokenizer(self.renderer.tokenizer)
        self._engine = ContextEngine(self.context, self._tokenizer)
        self._grammar = lru_cache(MAX_GRAMMARS)(self._compile)

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        output = Output(constraint, lambda token: self._tokenizer.decode_bytes([token]))
        self._engine.complete(prompt, self._grammar(constraint), output)
        return output

    def _compile(self, constraint: Constraint) -> LLInterpreter:
        if self.arm.method == "select" and constraint.options:
            # In a plain string, guidance would take {{G|1|G}} for one of its own tags.
            node = guidance.select([LiteralNode(option) for option in constraint.options])
        else:
            node = guidance.gen(regex=to_regex(constraint.language))
        return LLInterpreter(self._tokenizer, checked(node.ll_grammar(), self._tokenizer))
