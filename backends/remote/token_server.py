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
from ..shared.whole_schema import WholeSchema, with_costs
from .client import Client, NoSuchRouteError, Response
from .endpoint import Endpoint, HttpOptions
from .jobs import JOB_MAKERS, Generate, Job, JobMaker, JobResult, Part, Prefill, ReadNext, token_ids
from .opening import PROBE, PROBE_MESSAGE, PROBE_OPTIONS, ignored_constraint
from .refusals import refused_by_server

# No white space before a digit, which tokenizers of one vocabulary may split differently.
_TOKENIZER_SAMPLE = "Hello, naïve world: the refund of €42 reached 東京 🙂"
_PROBE_TOKENS = 16


class TokenServerOptions(HttpOptions, SchemaOptions):
    pass


@dataclass
class CaseWork:
    state: object = ""
    done: list[tuple[Job, JobResult]] = field(default_factory=list)
    requests: int = 0
    cpu_ms: float = 0
    wait_ms: float | None = None

    def count(self, response: Response) -> object:
        self.requests += response.requests
        self.cpu_ms += response.cpu_ms
        return response.body


class TokenServerBackend(ABC):
    job_makers: ClassVar[Mapping[str, JobMaker]] = JOB_MAKERS
    """By method. A server's plugin says which of them it offers."""
    idle_path: ClassVar[str]

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._client = Client(Endpoint(arm))
        self._root = self._client.endpoint.root
        self._warnings: list[str] = []
        with self._client.starting():
            self._round_trip_ms = self._client.round_trip_ms(self._root + self.idle_path)
            self._renderer = Renderer(arm)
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
    def _run(self, parts: Sequence[Part], work: CaseWork) -> None:
        """Add a result for each of the parts' jobs to `work`."""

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
        work = CaseWork(request.state)
        whole = parts[0].whole
        try:
            results = self._results(parts, work)
        except CaseError as error:
            if whole:
                return refused_by_server(error)
            raise
        every = [result for _, result in work.done]
        answers = {
            name: answer
            for part, result in zip(parts, results, strict=True)
            for name, answer in part.finish(result).items()
        }
        cached = [result.cached_tokens for result in every]
        reply = Reply(
            answers=answers,
            prompt_hash=hash_token_ids(part.prompt.ids for part in parts),
            prompt_tokens=total([result.prompt_tokens for result in every]),
            cached_tokens=total(cached),
            computed_tokens=total([_computed_tokens(result) for result in every]),
            generated_tokens=total([_generated_tokens(result) for result in every]),
            generated_ids=self._generated_ids(parts, results),
            requests=work.requests,
            client_cpu_ms=work.cpu_ms,
            wait_ms=work.wait_ms,
            cold=started_cold(cached) if self._arm.cache == "cold" else None,
            exchanges=list(self._exchanges(parts, results)) if self._arm.transcript else [],
        )
        return with_costs(_judged(whole, results[0][0]), reply) if whole else reply

    def close(self) -> None:
        self._client.close()

    def _post(self, path: str, body: object, work: CaseWork | None = None) -> object:
        work = work or CaseWork()
        return work.count(self._client.post(self._root + path, body, work.state))

    def _text(self, value: object) -> str | None:
        """Return a server's description of itself with any key hidden, or None if it is no text."""
        return self._client.redact(value) if isinstance(value, str) and value else None

    def _results(self, parts: Sequence[Part], work: CaseWork) -> list[list[JobResult]]:
        self._run(parts, work)
        for job, result in work.done:
            if result.prompt_tokens not in (None, len(job.ids)):
                raise CaseError(
                    f"the server changed the prompt: it was sent {len(job.ids):,} tokens "
                    f"and used {result.prompt_tokens:,}"
                )
        by_job = {id(job): result for job, result in work.done}
        return [[by_job[id(job)] for job in part.jobs] for part in parts]

    def _generated_ids(
        self, parts: Sequence[Part], results: Sequence[Sequence[JobResult]]
    ) -> dict[str, list[int]] | None:
        tokenizer = self._renderer.tokenizer
        by_question = {
            # A server may end an answer with any of the model's end tokens, not only ours.
            part.question or WHOLE_RECORD: ids[:-1]
            if tokenizer.has_control(tokenizer.decode(ids[-1:]))
            else ids
            for part, result in zip(parts, results, strict=True)
            if part.whole is None and (ids := result[0].generated_ids)
        }
        return by_question or None

    def _exchanges(
        self, parts: Sequence[Part], results: Sequence[Sequence[JobResult]]
    ) -> Iterable[Exchange]:
        for part, own in zip(parts, results, strict=True):
            logprobs = [result.logprobs for result in own if result.logprobs]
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
        """Probe the method. Some servers answer an unknown constraint with 200 and free text."""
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
        [[result]] = self._results([replace(part, prompt=prompt, jobs=[job])], CaseWork())
        if isinstance(job, Generate) and result.text.strip() not in allowed:
            raise ignored_constraint(self._client.endpoint)


def _judged(whole: WholeSchema, result: JobResult) -> Reply:
    """Judge an output. A server times no single token, so its time is spread over the text."""
    judged = whole.judge(result.text, result.cut_off)
    if judged.free_share is None or result.decode_ms is None:
        return judged
    return replace(judged, free_ms=judged.free_share * result.decode_ms)


def _model_name(ours: str, served: str | None) -> str | None:
    """Return our name for the model if the server's name contains it, so that arms match."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    if served is None or letters(ours.rstrip("/").rpartition("/")[2]) not in letters(served):
        return served
    return ours


def _generated_tokens(result: JobResult) -> int | None:
    """Count generated tokens as local arms do, without the last one, which only ends the turn."""
    new = result.generated_tokens
    return new - 1 if new and not result.cut_off else new


def _computed_tokens(result: JobResult) -> int | None:
    prompt, cached, new = result.prompt_tokens, result.cached_tokens, result.generated_tokens
    if prompt is None or cached is None or new is None:
        return None
    return prompt - cached + max(new - 1, 0)  # the last token is never fed back


_SALT_PROBE_TOKENS = 65
"""Past a whole block, for servers that cache nothing smaller."""


def new_salt() -> str:
    return secrets.token_hex(16)


class SaltedBackend(TokenServerBackend):
    """An arm that isolates its cache with a salt. Flushing would affect the server's users."""

    def __init__(self, arm: Arm) -> None:
        self._salt = new_salt()
        super().__init__(arm)
        with self._client.starting():
            self._check_salts()

    @abstractmethod
    def _run_salted(self, parts: Sequence[Part], salt: str, work: CaseWork) -> None: ...

    def forget(self) -> None:
        self._salt = new_salt()

    def _run(self, parts: Sequence[Part], work: CaseWork) -> None:
        self._run_salted(parts, new_salt() if self._arm.cache == "cold" else self._salt, work)

    def _check_salts(self) -> None:
        prompt = self._renderer.chat(Message(user="salt " * _SALT_PROBE_TOKENS))
        work = CaseWork()
        for _ in range(2):
            self._run_salted([Part(prompt, [Prefill(prompt.ids)], lambda _: {})], new_salt(), work)
        if not any(result.cached_tokens for _, result in work.done):
            return
        fix = "Upgrade it, or start it with its prefix cache off."
        if self._arm.cache == "cold":
            raise BenchError(
                f"{self._arm.label}: the server ignores cache_salt, so it cannot be cold. {fix}"
            )
        self._warnings.append(f"the server ignores cache_salt, so states may be replayed. {fix}")
