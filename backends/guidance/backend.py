"""guidance's own parser, fast-forwarding and sampling, with our context giving the logits.

Its stock engines compute logits at every prompt position, add a BOS token, tokenise the prompt
again, and on transformers 5.20 or later fail at the second prompt.
"""

import json
from concurrent.futures import Executor, ThreadPoolExecutor
from types import FunctionType
from typing import Any

import guidance
from guidance._ast import LiteralNode
from guidance._parser import TokenParser, TokenParserException
from guidance.models._engine import Engine, EngineState, Tokenizer
from llguidance import LLInterpreter, LLTokenizer

from bench.arms.contract import Arm
from bench.core.errors import CaseError, SchemaRefusedError

from ..local.context import Context
from ..local.generation import Constraint, GenerationBackend, Output
from ..local.masks import checked, mask_tokenizer
from ..shared.grammars import to_regex
from ..shared.whole_schema import refusal_cause


class GuidanceBackend(GenerationBackend):
    libraries = ("guidance", "llguidance")

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, thread)
        self._tokenizer = mask_tokenizer(self.renderer.tokenizer)
        self._engine = ContextEngine(self.context, self._tokenizer)

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        output = Output(constraint, lambda token: self._tokenizer.decode_bytes([token]))
        self._engine.complete(prompt, self.grammar(constraint), output)
        return output

    def compile(self, constraint: Constraint) -> LLInterpreter:
        if constraint.json_schema:
            try:
                node = guidance.json(schema=json.loads(constraint.json_schema))
            except ValueError as error:
                cause = refusal_cause(str(error))
                raise SchemaRefusedError(f"llguidance can't compile it: {cause}") from None
        elif self.arm.method == "select" and constraint.options:
            # In a plain string, guidance would take {{G|1|G}} for one of its own tags.
            node = guidance.select([LiteralNode(option) for option in constraint.options])
        else:
            node = guidance.gen(regex=to_regex(constraint.language))
        return LLInterpreter(self._tokenizer, checked(node.ll_grammar(), self._tokenizer))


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
    """guidance's engine on our context. It sees only the answer, so it can't alter the prompt."""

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
        except (ValueError, TokenParserException) as error:  # its message quotes the output
            raise CaseError(f"guidance gave up, with a {type(error).__name__}") from None
        for token in ids[: output.constraint.max_tokens]:
            if token != self.tokenizer.eos_token_id:
                output.append(token)

    def get_logits(
        self, token_ids: list[int], include_all_uncached_tokens: bool = False
    ) -> dict[str, Any]:
        if len(token_ids) >= self._output.constraint.max_tokens:
            raise _OutOfTokensError(token_ids)
        logits = self._context.logits(self._prompt + token_ids)
        self._output.note_pick(len(token_ids))
        # The counts go only into guidance's own statistics.
        return {"logits": logits[None, : self._vocabulary_size], "n_tokens": 0, "n_cached": 0}
