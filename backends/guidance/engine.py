"""guidance's own parser, fast-forwarding and sampling, with our context giving the logits.

Its stock engines compute logits at every prompt position, add a BOS token, tokenise the prompt
again, and on transformers 5.20 or later fail at the second prompt.
"""

from concurrent.futures import ThreadPoolExecutor
from types import FunctionType
from typing import Any

from guidance._parser import TokenParser
from guidance.models._engine import Engine, EngineState, Tokenizer
from llguidance import LLInterpreter, LLTokenizer

from ..shared.in_process.constraint import Output
from ..shared.in_process.context import Context


class _OutOfTokensError(Exception):
    """Stops guidance before a forward pass that could only go past `max_tokens`."""


class _CompiledParser(TokenParser):  # type: ignore[misc]
    """Starts from a compiled grammar, where guidance's own compiles its text for each answer."""

    def __init__(self, grammar: LLInterpreter, tokenizer: Any, **_: bool) -> None:
        self.tokenizer = tokenizer
        self.ll_interpreter = grammar.deep_copy()
        self._threadpool = ThreadPoolExecutor(max_workers=1)
        self._generator = self._parse()
        self._done = self._has_pending_stop = False


# guidance's loop, unchanged but for its parser. Patching its module would reach a user's own arm.
_run_loop = FunctionType(
    Engine.__call__.__code__,
    Engine.__call__.__globals__ | {"TokenParser": _CompiledParser},
    argdefs=Engine.__call__.__defaults__,
)


class ContextEngine(Engine):  # type: ignore[misc]
    """guidance sees only the answer, so it can't heal or respell the prompt's tokens."""

    def __init__(self, context: Context, tokenizer: LLTokenizer) -> None:
        super().__init__(Tokenizer(tokenizer, chat_template=None), enable_monitoring=False)
        self._context = context
        self._vocabulary_size = tokenizer.vocab_size

    def complete(self, prompt: list[int], grammar: LLInterpreter, output: Output) -> None:
        self._prompt, self._output = prompt, output
        ids: list[int] = []
        try:
            for step in _run_loop(self, EngineState(), grammar, ensure_bos_token=False):
                del ids[len(ids) - step.backtrack :]
                ids += [token.token_id for token in step.tokens if not token.is_backtracked]
        except _OutOfTokensError as stop:
            ids = stop.args[0]
        for token in ids[: output.constraint.max_tokens]:
            if token != self.tokenizer.eos_token_id:
                output.add(token)

    def get_logits(
        self, token_ids: list[int], include_all_uncached_tokens: bool = False
    ) -> dict[str, Any]:
        if len(token_ids) >= self._output.constraint.max_tokens:
            raise _OutOfTokensError(token_ids)
        logits = self._context.logits(self._prompt + token_ids)
        self._output.note_token()
        # The counts go only into guidance's own statistics.
        return {"logits": logits[None, : self._vocabulary_size], "n_tokens": 0, "n_cached": 0}
