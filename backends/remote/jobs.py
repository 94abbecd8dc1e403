"""What a server that takes token ids can be asked to do, and each method as such jobs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from os.path import commonprefix
from statistics import fmean
from typing import Any

import numpy as np

from bench.arms.contract import Arm
from bench.core.answers import Answer, finite, from_probabilities
from bench.core.errors import CaseError, InvalidOutputError
from bench.core.questions import Question, Regex, Request
from bench.prompt import Prompt, Renderer

from ..shared.grammars import answer_language, read_generated, record_language
from ..shared.language import Language
from ..shared.scoring import closed_questions, option_tree
from ..shared.whole_schema import WholeSchema


@dataclass(frozen=True)
class Prefill:
    """A job that only puts `ids` in the cache."""

    ids: list[int]


@dataclass(frozen=True)
class ReadNext:
    """A job that reads the log-probability of each of `tokens` as the next after `ids`."""

    ids: list[int]
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class ReadTail:
    """A job that reads the log-probability of each of the last `length` of `ids`."""

    ids: list[int]
    length: int


@dataclass(frozen=True)
class Generate:
    """A job that greedily generates a text in `language`."""

    ids: list[int]
    language: Language
    max_tokens: int
    choices: tuple[str, ...] = ()
    """The language as a plain list, for an engine that has a select of its own."""
    json_schema: dict[str, Any] | None = None
    """If given, it replaces `language`, and goes to the engine's own support for schemas."""


Job = Prefill | ReadNext | ReadTail | Generate


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """A server's reply to one job. Unknown is None."""

    prompt_tokens: int | None
    cached_tokens: int | None
    generated_tokens: int | None
    text: str = ""
    cut_off: bool = False
    decode_ms: float | None = None
    """The time that the server says it spent generating."""
    generated_ids: list[int] | None = None
    logprobs: list[float] = field(default_factory=list)


def shared_start(*sequences: Sequence[int]) -> list[int]:
    return list(commonprefix([list(ids) for ids in sequences]))  # noqa: RUF071


def generated_text(text: object) -> str:
    if not isinstance(text, str):
        raise CaseError("invalid reply: it holds no text")
    return text


def token_ids(value: object) -> list[int] | None:
    return value if isinstance(value, list) and all(type(item) is int for item in value) else None


def numbers_for(tokens: tuple[int, ...], reported: Iterable[tuple[object, object]]) -> list[float]:
    """Return each token's number from the `reported` pairs. A missing one is an error."""
    by_token = {token: finite(number) for token, number in reported if type(token) is int}
    numbers = [number for token in tokens if (number := by_token.get(token)) is not None]
    if len(numbers) < len(tokens):
        raise CaseError(
            f"invalid reply: it has probabilities for {len(numbers)} of the {len(tokens)} "
            "tokens that were asked for"
        )
    return numbers


@dataclass(frozen=True)
class Part:
    """The work on one prompt. Later jobs reuse what the first leaves in the server's cache."""

    prompt: Prompt
    jobs: list[Job]
    finish: Callable[[Sequence[JobResult]], dict[str, Answer]]
    question: str | None = None
    """The question's id, unless the prompt asks all of them."""
    whole: WholeSchema | None = None
    """What judges the output in place of `finish`, for the method `schema`."""


JobMaker = Callable[[Arm, Renderer, Request], list[Part]]


def readout_jobs(
    arm: Arm, renderer: Renderer, request: Request, *, mass: bool = True
) -> list[Part]:
    """Return a read at each fork, for `branch`. `mass` says that reads give the option mass."""
    questions = closed_questions(request)

    def part(name: str, prompt: Prompt) -> Part:
        question = questions[name]
        tree = option_tree(prompt.option_ids)

        def finish(results: Sequence[JobResult]) -> dict[str, Answer]:
            logprobs = [logprob for result in results for logprob in result.logprobs]
            probabilities = tree.probabilities("branch", logprobs)
            option_mass = tree.option_mass(logprobs) if mass else None
            return {name: from_probabilities(question, probabilities, option_mass)}

        reads: list[Job] = [
            ReadNext([*prompt.ids, *read.path], read.children) for read in tree.reads
        ]
        return Part(prompt, reads, finish, name)

    return [part(name, prompt) for name, prompt in renderer.render(request).items()]


def mean_select_jobs(arm: Arm, renderer: Renderer, request: Request) -> list[Part]:
    """Return SGLang's select: the mean log-probability of the prompt's last token and an option."""
    questions = closed_questions(request)

    def part(name: str, prompt: Prompt) -> Part:
        question = questions[name]

        def finish(results: Sequence[JobResult]) -> dict[str, Answer]:
            # SGLang leaves log-probabilities of exactly 0 out of the mean.
            means = np.array([fmean([x for x in r.logprobs if x] or [0]) for r in results[1:]])
            return {name: from_probabilities(question, np.exp(means - means.max()).tolist())}

        tails = [ReadTail([*prompt.ids, *ids[:-1]], len(ids)) for ids in prompt.option_ids]
        return Part(prompt, [Prefill(prompt.ids), *tails], finish, name)

    return [part(name, prompt) for name, prompt in renderer.render(request).items()]


def generation_jobs(arm: Arm, renderer: Renderer, request: Request) -> list[Part]:
    def part(name: str, prompt: Prompt) -> Part:
        question = request.questions[name]
        # A model may spell an option a byte at a time, and must then end its turn.
        longest = max((len(text.encode()) for text in prompt.spellings), default=0)
        max_tokens = question.max_tokens if isinstance(question, Regex) else longest + 1
        language = answer_language(question, prompt.spellings)
        choices = prompt.spellings if arm.method == "select" else ()
        job = Generate(prompt.ids, language, max_tokens, choices)
        return Part(prompt, [job], partial(_read_generated, name, question, prompt), name)

    return [part(name, prompt) for name, prompt in renderer.render(request).items()]


def record_jobs(arm: Arm, renderer: Renderer, request: Request) -> list[Part]:
    prompt, record = renderer.record(request), renderer.wording.record(request)
    job = Generate(prompt.ids, record_language(record), record.max_tokens())
    return [Part(prompt, [job], lambda results: record.parse(results[0].text))]


def schema_jobs(arm: Arm, renderer: Renderer, request: Request) -> list[Part]:
    whole = WholeSchema.of(arm, request)
    prompt = renderer.record(whole.request)
    max_tokens = renderer.cap_tokens(prompt, whole.max_tokens)
    job = Generate(prompt.ids, "", max_tokens, json_schema=whole.json_schema)
    return [Part(prompt, [job], lambda _: {}, whole=whole)]


JOB_MAKERS: dict[str, JobMaker] = {
    "select": generation_jobs,
    "regex": generation_jobs,
    "json": record_jobs,
    "schema": schema_jobs,
    "readout": readout_jobs,
}


def _read_generated(
    name: str, question: Question, prompt: Prompt, results: Sequence[JobResult]
) -> dict[str, Answer]:
    [result] = results
    # Reaching its own limit is a proper end for a free field.
    at_limit = isinstance(question, Regex) and result.generated_tokens == question.max_tokens
    if result.cut_off and not at_limit:
        raise InvalidOutputError("invalid output: it was cut off before its end")
    return {name: read_generated(question, prompt.spellings, result.text)}
