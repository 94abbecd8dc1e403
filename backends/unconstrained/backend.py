"""Plain greedy decoding, and the forgiving parse that an application would put after it."""

import json
import re
from concurrent.futures import Executor
from dataclasses import replace

from bench.arms.contract import Arm, Reply
from bench.core.errors import CaseError

from ..local.context import Logits
from ..local.generation import Constraint, GenerationBackend, Output, decode_greedily
from ..local.masks import mask_tokenizer

_SPARE_TOKENS = 16
"""For a code fence, quotes or a dash, which a grammar would not let the model write."""

_AROUND_AN_OPTION = " \t\"'`*-.:"


class UnconstrainedBackend(GenerationBackend):
    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, thread)
        self._tokenizer = mask_tokenizer(self.renderer.tokenizer)

    def compile(self, constraint: Constraint) -> None:
        """Do nothing, since there is no grammar."""

    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        if constraint.options or (constraint.is_record and not constraint.json_schema):
            constraint = replace(constraint, max_tokens=constraint.max_tokens + _SPARE_TOKENS)
        output = Output(constraint, lambda token: self._tokenizer.decode_bytes([token]))

        def pick(logits: Logits) -> int | None:
            token = int(logits[: self._tokenizer.vocab_size].argmax())
            if token == self._tokenizer.eos_token or self._tokenizer.is_special_token(token):
                return None
            text = (output.data + self._tokenizer.decode_bytes([token])).decode(errors="replace")
            output.ended = _holds_answer(text, constraint)
            return token

        return decode_greedily(self.context, prompt, output, pick)

    def answer_in(self, text: str, constraint: Constraint) -> str:
        if constraint.is_record:
            return first_json(text) or text
        return nearest_option(text, constraint.options)

    def invalid_output(self, error: CaseError, costs: Reply) -> Reply:
        return replace(costs, validity="invalid", error=str(error))


def _holds_answer(text: str, constraint: Constraint) -> bool:
    """Return whether the answer is complete, so that no remarks are generated after it."""
    return bool(first_json(text)) if constraint.is_record else "\n" in text.lstrip()


def first_json(text: str) -> str | None:
    """Return the object or list that starts at the first bracket, if it is complete."""
    if not (start := re.search(r"[{\[]", text)):
        return None
    try:
        return text[start.start() : json.JSONDecoder().raw_decode(text, start.start())[1]]
    except (ValueError, RecursionError):
        return None


def nearest_option(text: str, options: tuple[str, ...]) -> str:
    """Return the option that the first line spells, ignoring case and punctuation, or the line."""

    def bare(spelling: str) -> str:
        return spelling.strip(_AROUND_AN_OPTION).casefold()

    if text in options:
        return text
    line = text.strip().partition("\n")[0].strip()
    # A model may copy the option's description from the prompt's list.
    for candidate in (line, line.partition(": ")[0]):
        if len(alike := [option for option in options if bare(option) == bare(candidate)]) == 1:
            return alike[0]
    return line
