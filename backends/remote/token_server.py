"""An arm on a server that takes token ids: what llama-server, SGLang and vLLM have in common."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from bench.arms.contract import WHOLE_RECORD, Arm, Description, Exchange, Reply
from bench.core.errors import BenchError, CaseError
from bench.core.hashing import hash_token_ids
from bench.core.json_fields import started_cold, total
from bench.core.questions import Request
from bench.prompt import Message, Renderer

from ..shared.language import one_of
from ..shared.options import SchemaOptions
from ..shared.whole_schema import WholeSchema, refused_by_server, with_costs
from .client import Client, NoSuchRouteError, Response
from .endpoint import Endpoint, HttpOptions
from .jobs import Generate, Job, JobMaker, Outcome, Part, Prefill, ReadNext, token_ids
from .opening import PROBE, PROBE_MESSAGE, PROBE_OPTIONS, ignored_constraint

# No white space before a digit, which tokenizers of one vocabulary may split differently.
_TOKENIZER_SAMPLE = "Hello, naïve world: the refund of €42 reached 東京 🙂"
_PROBE_TOKENS = 16


class TokenServerOptions(HttpOptions, SchemaOptions):
    pass


@dataclass
class Work:
    """What one case has had from the server so far."""

    state: object = ""
    done: list[tuple[Job, Outcome]] = field(default_factory=list)
    requests: int = 0
    cpu_ms: float = 0
    wait_ms: float | None = None

    def count(self, response: Response) -> object:
        self.requests += response.requests
        self.cpu_ms += response.cpu_ms
        return response.body


class TokenServerBackend(ABC):
    job_makers: ClassVar[Mapping[str, JobMaker]]
    """By method."""
    idle_path: ClassVar[str]

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._client = Client(Endpoint.for_arm(arm))
        self._root = self._client.endpoint.root
        self._warnings: list[str] = []
        with self._client.starting():
            self._round_trip_ms = self._client.round_trip_ms(self._root + self.idle_path)
            self._renderer = Renderer.for_arm(arm)
            self._server = self._connect()
            self._check_tokenizer()
            self._check_method()
            self.forget()

    @abstractmethod
    def _connect(self) -> Description:
        """Get ready to `_run`, and return what the server says of itself."""

    @abstractmethod
    def _tokenize(self, text: str) -> object: ...

    @abstractmethod
    def _run(self, parts: Sequence[Part], work: Work) -> None:
        """Add an outcome for each of the parts' jobs to `work`."""

    @abstractmethod
    def forget(self) -> None: ...

    def describe(self) -> Description:
        return replace(
            self._server,
            model=_model_name(self._arm.model, self._server.model),
            url=self._client.endpoint.shown(),
            round_trip_ms=self._round_trip_ms,
            warnings=list(self._warnings),
        )

    def answer(self, request: Request) -> Reply:
        parts = self.job_makers[self._arm.method](self._arm, self._renderer, request)
        work = Work(request.state)
        whole = parts[0].whole
        try:
            outcomes = self._outcomes(parts, work)
        except CaseError as error:
            if whole:
                return refused_by_server(error)
            raise
        every = [outcome for _, outcome in work.done]
        answers = {
            name: answer
            for part, outcome in zip(parts, outcomes, strict=True)
            for name, answer in part.finish(outcome).items()
        }
        cached = [outcome.cached_tokens for outcome in every]
        reply = Reply(
            answers=answers,
            prompt_hash=hash_token_ids(part.prompt.ids for part in parts),
            prompt_tokens=total([outcome.prompt_tokens for outcome in every]),
            cached_tokens=total(cached),
            computed_tokens=total([_computed_tokens(outcome) for outcome in every]),
            generated_tokens=total([_generated_tokens(outcome) for outcome in every]),
            generated_ids=self._generated_ids(parts, outcomes),
            requests=work.requests,
            client_cpu_ms=work.cpu_ms,
            wait_ms=work.wait_ms,
            cold=started_cold(cached) if self._arm.cache == "cold" else None,
            exchanges=list(self._exchanges(parts, outcomes)) if self._arm.transcript else [],
        )
        return with_costs(_judged(whole, outcomes[0][0]), reply) if whole else reply

    def close(self) -> None:
        self._client.close()

    def _post(self, path: str, body: object, work: Work | None = None) -> object:
        work = work or Work()
        return work.count(self._client.post(self._root + path, body, work.state))

    def _text(self, value: object) -> str | None:
        """Something that the server says of itself, fit for a row."""
        return self._client.redact(value) if isinstance(value, str) and value else None

    def _outcomes(self, parts: Sequence[Part], work: Work) -> list[list[Outcome]]:
        self._run(parts, work)
        for job, outcome in work.done:
            if outcome.prompt_tokens not in (None, len(job.ids)):
                raise CaseError(
                    f"the server changed the prompt: it was sent {len(job.ids):,} tokens "
                    f"and used {outcome.prompt_tokens:,}"
                )
        by_job = {id(job): outcome for job, outcome in work.done}
        return [[by_job[id(job)] for job in part.jobs] for part in parts]

    def _generated_ids(
        self, parts: Sequence[Part], outcomes: Sequence[Sequence[Outcome]]
    ) -> dict[str, list[int]] | None:
        tokenizer = self._renderer.tokenizer
        by_question = {
            # A server may end an answer with any of the model's end tokens, not only ours.
            part.question or WHOLE_RECORD: ids[:-1]
            if tokenizer.has_control(tokenizer.decode(ids[-1:]))
            else ids
            for part, outcome in zip(parts, outcomes, strict=True)
            if part.whole is None and (ids := outcome[0].generated_ids)
        }
        return by_question or None

    def _exchanges(
        self, parts: Sequence[Part], outcomes: Sequence[Sequence[Outcome]]
    ) -> Iterable[Exchange]:
        for part, own in zip(parts, outcomes, strict=True):
            logprobs = [outcome.logprobs for outcome in own if outcome.logprobs]
            output = f"logprobs {logprobs}" if logprobs else own[0].text
            yield Exchange(part.prompt.text, self._client.without_keys(output))

    def _check_tokenizer(self) -> None:
        tokenizer = self._renderer.tokenizer
        sample = _TOKENIZER_SAMPLE + tokenizer.decode([tokenizer.end_of_turn])
        try:
            theirs = token_ids(self._tokenize(sample))
        except NoSuchRouteError:
            theirs = None
        if theirs is None:
            self._warnings.append("the server would not tokenize, so its tokenizer is unchecked.")
        elif theirs != tokenizer.encode_trusted(sample):
            raise BenchError(
                f"{self._arm.label}: the server's tokenizer is not that of {self._arm.model}. "
                f"Give --model the id or folder of {self._server.model or 'the served model'}."
            )

    def _check_method(self) -> None:
        """Some servers answer 200 and free text to a constraint that they do not know."""
        [part] = self.job_makers[self._arm.method](self._arm, self._renderer, PROBE)
        prompt = self._renderer.chat(Message(user=PROBE_MESSAGE, spellings=PROBE_OPTIONS))
        job = part.jobs[0]
        allowed = list(PROBE_OPTIONS)
        if isinstance(job, Generate) and job.json_schema:
            allowed = [f'"{option}"' for option in PROBE_OPTIONS]
            schema = {"type": "string", "enum": list(PROBE_OPTIONS)}
            job = Generate(prompt.ids, "", _PROBE_TOKENS, json_schema=schema)
        elif isinstance(job, Generate):
            choices = PROBE_OPTIONS if job.choices else ()
            job = Generate(prompt.ids, one_of(PROBE_OPTIONS), _PROBE_TOKENS, choices)
        else:
            job = ReadNext(prompt.ids, tuple(ids[0] for ids in prompt.option_ids))
        [[outcome]] = self._outcomes([replace(part, prompt=prompt, jobs=[job])], Work())
        if isinstance(job, Generate) and outcome.text.strip() not in allowed:
            raise ignored_constraint(self._client.endpoint)


def _judged(whole: WholeSchema, outcome: Outcome) -> Reply:
    """A server gives no token's time, so what it spent generating is spread evenly on the text."""
    judged = whole.judge(outcome.text, outcome.cut_off)
    if judged.free_share is None or outcome.decode_ms is None:
        return judged
    return replace(judged, free_ms=judged.free_share * outcome.decode_ms)


def _model_name(ours: str, served: str | None) -> str | None:
    """Our name for the model if the server's name or path spells it, so that arms compare equal."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    if served is None or letters(ours.rstrip("/").rpartition("/")[2]) not in letters(served):
        return served
    return ours


def _generated_tokens(outcome: Outcome) -> int | None:
    """As in-process arms count: without the end of the turn, or the token that a read discards."""
    new = outcome.generated_tokens
    return new - 1 if new and not outcome.cut_off else new


def _computed_tokens(outcome: Outcome) -> int | None:
    prompt, cached, new = outcome.prompt_tokens, outcome.cached_tokens, outcome.generated_tokens
    if prompt is None or cached is None or new is None:
        return None
    return prompt - cached + max(new - 1, 0)  # the last token is never fed back


_SALT_PROBE_TOKENS = 65
"""Past a whole block, for servers that cache nothing smaller."""


def new_salt() -> str:
    return secrets.token_hex(16)


class SaltedBackend(TokenServerBackend):
    """The server's cache is never flushed, as it may be serving others."""

    def __init__(self, arm: Arm) -> None:
        self._salt = new_salt()
        super().__init__(arm)
        with self._client.starting():
            self._check_salts()

    @abstractmethod
    def _run_salted(self, parts: Sequence[Part], salt: str, work: Work) -> None: ...

    def forget(self) -> None:
        self._salt = new_salt()

    def _run(self, parts: Sequence[Part], work: Work) -> None:
        self._run_salted(parts, new_salt() if self._arm.cache == "cold" else self._salt, work)

    def _check_salts(self) -> None:
        prompt = self._renderer.chat(Message(user="salt " * _SALT_PROBE_TOKENS))
        work = Work()
        for _ in range(2):
            self._run_salted([Part(prompt, [Prefill(prompt.ids)], lambda _: {})], new_salt(), work)
        if not any(outcome.cached_tokens for _, outcome in work.done):
            return
        fix = "Upgrade it, or start it with its prefix cache off."
        if self._arm.cache == "cold":
            raise BenchError(
                f"{self._arm.label}: the server ignores cache_salt, so it cannot be cold. {fix}"
            )
        self._warnings.append(f"the server ignores cache_salt, so states may be replayed. {fix}")
