"""XGrammar's compiler and matcher in a greedy loop, with jump-forward decoding."""

import re
from concurrent.futures import Executor
from functools import cache

import numpy as np
import xgrammar
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerFast

from bench.arms.contract import Arm
from bench.core.errors import InvalidOutputError, SchemaRefusedError
from bench.prompt import Tokenizer

from ..local.generation import Constraint, GenerationBackend, Output
from ..shared.grammars import to_gbnf, to_regex
from ..shared.threads import default_threads

_LOG_PREFIX = re.compile(r"^\[[\d:]+\] \S+:\d+: ")


class XGrammarBackend(GenerationBackend):
    libraries = ("xgrammar",)

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, thread)
        vocabulary = _vocabulary(self.renderer.tokenizer)
        threads = arm.threads or default_threads()
        self._compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=threads)
        self._pieces: list[bytes] = vocabulary.decoded_vocab
        self._lengths = np.array(list(map(len, self._pieces)))
        self._bitmask = xgrammar.allocate_token_bitmask(1, len(self._pieces))

    def compile(self, constraint: Constraint) -> xgrammar.CompiledGrammar:
        try:
            if constraint.json_schema:
                return self._compiler.compile_json_schema(
                    constraint.json_schema, any_whitespace=False
                )
            if self.arm.method == "select" and constraint.options:
                return self._compiler.compile_grammar(to_gbnf(constraint.language))
            return self._compiler.compile_regex(to_regex(constraint.language))
        except (RuntimeError, ValueError) as error:
            cause = _LOG_PREFIX.sub("", str(error).strip().partition("\n")[0])
            raise SchemaRefusedError(f"XGrammar can't compile the grammar: {cause}") from None

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        matcher = xgrammar.GrammarMatcher(self.grammar(constraint))
        output = Output(constraint, self._pieces.__getitem__)
        while not output.finished:
            allowed = self._jump_forward(matcher, output)
            end = self.renderer.tokenizer.end_of_turn
            if output.finished or (allowed[end] and allowed.sum() == 1):
                break
            logits = self.context.logits(prompt + output.ids)[: len(allowed)]
            token = int(np.where(allowed[: len(logits)], logits, -np.inf).argmax())
            if not matcher.accept_token(token):
                raise InvalidOutputError("invalid output: no token of the model fits the grammar")
            if token == end:
                break
            output.add(token)
        return output

    def _jump_forward(self, matcher: xgrammar.GrammarMatcher, output: Output) -> NDArray[np.bool_]:
        """Add the forced text in its usual tokens, and return the tokens that may follow.

        It stops where a token could reach past the forced text, since that is the model's choice.
        """
        allowed = self._allowed(matcher)
        try:
            forced = matcher.find_jump_forward_string()
        except UnicodeDecodeError:  # it starts or ends inside a character
            return allowed
        left = len(forced.encode())
        for token in self.renderer.tokenizer.encode_continuation(forced) if forced else ():
            if output.is_at_limit or self._lengths[allowed].max(initial=0) > left:
                break
            if not (allowed[token] and matcher.accept_token(token)):
                break
            output.append(token)
            left -= len(self._pieces[token])
            allowed = self._allowed(matcher)
        return allowed

    def _allowed(self, matcher: xgrammar.GrammarMatcher) -> NDArray[np.bool_]:
        matcher.fill_next_token_bitmask(self._bitmask)
        packed = self._bitmask.numpy().view(np.uint8)
        return np.unpackbits(packed, count=len(self._pieces), bitorder="little").view(np.bool_)


@cache
def _vocabulary(tokenizer: Tokenizer) -> xgrammar.TokenizerInfo:
    return xgrammar.TokenizerInfo.from_huggingface(
        PreTrainedTokenizerFast(tokenizer_object=tokenizer.raw),
        stop_token_ids=tokenizer.end_of_turn,
    )
