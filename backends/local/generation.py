"""Answers by constrained generation, whichever library does the constraining."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import lru_cache
from time import perf_counter
from typing import Any

import numpy as np

from bench.arms.contract import SCHEMA_METHOD, WHOLE_RECORD, Arm, Description, Exchange, Reply
from bench.core.errors import CaseError, InvalidOutputError, SchemaRefusedError
from bench.core.hashing import hash_json, hash_token_ids
from bench.core.questions import Question, Regex, Request
from bench.prompt import Prompt

from ..shared.grammars import answer_language, read_generated, record_language
from ..shared.language import Language
from ..shared.options import ignored_by_records
from ..shared.whole_schema import WholeSchema, refused, refused_field, with_costs
from .context import Context, Logits, shared_length
from .turn_taking import TurnTaking, open_context


@dataclass(frozen=True)
class Constraint:
    language: Language
    max_tokens: int
    options: tuple[str, ...] = ()
    """Every text of the language, if the question is closed."""
    is_record: bool = False
    json_schema: str | None = None
    """As JSON text. It replaces `language`, and goes to the engine's own schema support."""

    def is_complete(self, text: bytes) -> bool:
        """Return whether nothing can follow, which spares the pass for the end-of-turn token."""
        try:
            written = text.decode()
            if self.is_record:
                return written.endswith(("}", "]")) and json.loads(written) is not None
        except (ValueError, RecursionError):
            return False
        return [option for option in self.options if option.startswith(written)] == [written]


class Output:
    """What an engine has generated so far, without the end-of-turn token."""

    def __init__(self, constraint: Constraint, piece: Callable[[int], bytes]) -> None:
        self.ids: list[int] = []
        self.ended = False
        """Whether the engine has found that nothing more belongs to the answer."""
        self.constraint = constraint
        self._piece = piece
        self.data = b""
        self._ends: list[int] = []
        self._picked_at: dict[int, float] = {}

    @property
    def first_token_at(self) -> float | None:
        return next(iter(self._picked_at.values()), None)

    @property
    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError:
            raise InvalidOutputError("invalid output: it was cut off inside a character") from None

    @property
    def finished(self) -> bool:
        return self.ended or self.is_at_limit or self.constraint.is_complete(self.data)

    @property
    def is_at_limit(self) -> bool:
        return len(self.ids) >= self.constraint.max_tokens

    def add(self, token: int) -> None:
        """Add a token that the model has just picked."""
        self.note_pick(len(self.ids))
        self.append(token)

    def append(self, token: int) -> None:
        """Add a token that was forced, or whose pick has been noted."""
        self.ids.append(token)
        self.data += self._piece(token)
        self._ends.append(len(self.data))

    def note_pick(self, index: int) -> None:
        self._picked_at[index] = perf_counter()

    def elapsed_ms(self, text: str) -> Callable[[int], float]:
        """Return a function that gives when `text` had been generated up to an index.

        Forced tokens share the time of the forward pass that takes them in.
        """
        start = max(self.data.find(text.encode()), 0)
        picks = sorted(self._picked_at.items()) or [(0, 0.0)]
        ends = [
            self._ends[index] if index < len(self.ids) else len(self.data) for index, _ in picks
        ]
        times_ms = [1000 * (picked_at - picks[0][1]) for _, picked_at in picks]
        return lambda index: float(np.interp(start + len(text[:index].encode()), ends, times_ms))


MAX_GRAMMARS = 1024


class GenerationBackend(TurnTaking, ABC):
    libraries: tuple[str, ...] = ()

    def __init__(self, arm: Arm, thread: Executor) -> None:
        super().__init__(arm, open_context(arm, thread))
        self._compiled = lru_cache(MAX_GRAMMARS)(self._compile_timed)
        self._refused_field = lru_cache(MAX_GRAMMARS)(self._find_refused_field)
        self._compile_ms: dict[str, float] = {}

    @abstractmethod
    def compile(self, constraint: Constraint) -> Any:
        """Return the engine's grammar, or raise `SchemaRefusedError` if it can't make one."""

    @abstractmethod
    def generate(self, prompt: list[int], constraint: Constraint) -> Output:
        """Generate greedily on `self.context`, which holds what is cached of `prompt`."""

    def answer_in(self, text: str, constraint: Constraint) -> str:
        """Return the part of a generated text that is the answer."""
        return text

    def grammar(self, constraint: Constraint) -> Any:
        """Return the constraint's grammar, which is compiled only once."""
        return self._compiled(replace(constraint, max_tokens=0))

    def _compile_timed(self, constraint: Constraint) -> Any:
        started = perf_counter()
        grammar = self.compile(constraint)
        took_ms = (perf_counter() - started) * 1000
        self._compile_ms[hash_json(constraint.json_schema or repr(constraint.language))] = took_ms
        return grammar

    def _find_refused_field(self, schema: str) -> str:
        """Find the field that an engine refuses, by compiling the fields one by one."""

        def is_refused(part: dict[str, Any]) -> bool:
            try:
                self.compile(Constraint("", 0, is_record=True, json_schema=json.dumps(part)))
            except SchemaRefusedError:
                return True
            return False

        return refused_field(json.loads(schema), is_refused)

    def describe(self) -> Description:
        description = self.context.describe(*self.libraries)
        return replace(description, warnings=description.warnings + ignored_by_records(self.arm))

    def answer(self, request: Request) -> Reply:
        called_at = perf_counter()
        if self.arm.method == SCHEMA_METHOD:
            return self._write_schema(WholeSchema.of(self.arm, request), called_at)
        if self.arm.method == "json":
            prompts = {WHOLE_RECORD: self.renderer.record(request)}
            constraints = {WHOLE_RECORD: self._record_constraint(request, prompts[WHOLE_RECORD])}
        else:
            prompts = self.renderer.render(request)
            constraints = {
                name: self._answer_constraint(question, prompts[name])
                for name, question in request.questions.items()
            }
        return self.answer_in_turn(
            prompts, lambda: self._reply(request, prompts, constraints, called_at)
        )

    def _reply(
        self,
        request: Request,
        prompts: dict[str, Prompt],
        constraints: dict[str, Constraint],
        called_at: float,
    ) -> Reply:
        outputs, costs = self._generate_all(prompts, constraints, called_at)
        try:
            texts = {
                name: self.answer_in(output.text, output.constraint)
                for name, output in outputs.items()
            }
            if self.arm.method == "json":
                answers = self.renderer.wording.record(request).parse(texts[WHOLE_RECORD])
            else:
                answers = {
                    name: read_generated(question, prompts[name].spellings, texts[name])
                    for name, question in request.questions.items()
                }
        except CaseError as error:
            return self.invalid_output(error, costs)
        ids = {name: output.ids for name, output in outputs.items()}
        return replace(costs, answers=answers, generated_ids=ids)

    def invalid_output(self, error: CaseError, costs: Reply) -> Reply:
        """Handle an output that is no answer. Under a grammar, that is a fault of the engine."""
        raise error

    def _write_schema(self, whole: WholeSchema, called_at: float) -> Reply:
        prompt = self.renderer.record(whole.request)
        self.context.check_length(len(prompt.ids) + 1)
        limit = self.renderer.cap_tokens(prompt, whole.max_tokens)
        schema = json.dumps(whole.json_schema)
        prompts = {WHOLE_RECORD: prompt}
        constraints = {WHOLE_RECORD: Constraint("", limit, is_record=True, json_schema=schema)}

        def write() -> Reply:
            try:
                outputs, costs = self._generate_all(prompts, constraints, called_at)
            except SchemaRefusedError as error:
                return refused(error, self._refused_field(schema))
            output = outputs[WHOLE_RECORD]
            try:
                text = self.answer_in(output.text, output.constraint)
            except CaseError:  # it is not UTF-8, and so not JSON
                text = ""
            return with_costs(whole.judge(text, output.is_at_limit, output.elapsed_ms(text)), costs)

        return self.answer_in_turn(prompts, write)

    def _generate_all(
        self, prompts: dict[str, Prompt], constraints: dict[str, Constraint], called_at: float
    ) -> tuple[dict[str, Output], Reply]:
        """Return each prompt's output, and what they cost as a reply with no answers."""
        shared = shared_length([prompt.ids for prompt in prompts.values()])
        outputs, seen, cached = {}, [], 0
        self._compile_ms = {}
        for name, prompt in prompts.items():
            with self.prefixes.reusing(name, prompt.ids, shared) as reused:
                outputs[name] = self.generate(prompt.ids, constraints[name])
            cached += reused
            # An engine that jumps over forced text runs no model at all for a forced answer.
            ran = len(self.context.ids) >= len(prompt.ids)
            seen.append(self.context.ids[: len(prompt.ids)] if ran else prompt.ids)
        first_token_at = next(iter(outputs.values())).first_token_at
        return outputs, Reply(
            answers={},
            prompt_hash=hash_token_ids(seen),
            prompt_tokens=sum(map(len, seen)),
            cached_tokens=cached,
            generated_tokens=sum(len(output.ids) for output in outputs.values()),
            first_token_ms=first_token_at and (first_token_at - called_at) * 1000,
            compile_ms=self._compile_ms or None,
            exchanges=[
                Exchange(prompts[name].text, output.data.decode(errors="replace"))
                for name, output in outputs.items()
                if self.arm.transcript
            ],
        )

    def _answer_constraint(self, question: Question, prompt: Prompt) -> Constraint:
        language = answer_language(question, prompt.spellings)
        if isinstance(question, Regex):
            self.context.check_length(len(prompt.ids) + question.max_tokens)
            return Constraint(language, question.max_tokens)
        self.context.check_length(len(prompt.ids) + max(map(len, prompt.option_ids)))
        longest = max(len(spelling.encode()) for spelling in prompt.spellings)
        return Constraint(language, self.renderer.cap_tokens(prompt, longest + 1), prompt.spellings)

    def _record_constraint(self, request: Request, prompt: Prompt) -> Constraint:
        self.context.check_length(len(prompt.ids) + 1)
        record = self.renderer.wording.record(request)
        max_tokens = self.renderer.cap_tokens(prompt, record.max_tokens())
        return Constraint(record_language(record), max_tokens, is_record=True)


def decode_greedily(
    context: Context, prompt: list[int], output: Output, pick: Callable[[Logits], int | None]
) -> Output:
    """Generate into `output`. `pick` gives the likeliest allowed token, or None at the end."""
    while not output.finished and (token := pick(context.logits(prompt + output.ids))) is not None:
        output.add(token)
    return output
