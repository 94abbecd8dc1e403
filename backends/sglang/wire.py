"""Jobs as SGLang's `/generate` takes them, a batch at a time, and its replies."""

import json
from collections.abc import Sequence

from bench.core.answers import finite
from bench.core.errors import CaseError
from bench.core.json_fields import count, dig, items

from ..remote.jobs import (
    Generate,
    Job,
    JobResult,
    Part,
    Prefill,
    ReadNext,
    ReadTail,
    generated_text,
    numbers_for,
    shared_start,
    token_ids,
)
from ..shared.grammars import to_regex

_WORTH_A_PASS_TOKENS = 32


def batches(parts: Sequence[Part], cached: Sequence[int] = ()) -> list[list[Job]]:
    """Split jobs into batches. One batch shares nothing, so a common prefix goes before it.

    `cached` is a prompt that the server is known to hold already.
    """
    shared = shared_start(*(part.prompt.ids for part in parts))
    new_tokens = len(shared) - len(shared_start(shared, cached))
    worth_it = new_tokens * (len(parts) - 1) >= _WORTH_A_PASS_TOKENS
    in_order: list[list[Job]] = [
        [Prefill(shared)] if worth_it else [],
        [part.jobs[0] for part in parts],
        [job for part in parts for job in part.jobs[1:]],
    ]
    return [batch for batch in in_order if batch]


def body(batch: Sequence[Job], salt: str) -> dict[str, object]:
    """Return the request for a batch of jobs, which are all of one kind."""
    fields: dict[str, object] = {
        "input_ids": [job.ids for job in batch],
        "sampling_params": [_sampling(job) for job in batch],
        "cache_salt": salt,
    }
    if tokens := [list(job.tokens) for job in batch if isinstance(job, ReadNext)]:
        fields |= {"return_logprob": True, "token_ids_logprob": tokens}
    # The token at `logprob_start_len` itself gets no log-probability.
    if starts := [len(job.ids) - job.length - 1 for job in batch if isinstance(job, ReadTail)]:
        fields |= {"return_logprob": True, "logprob_start_len": starts}
    return fields


def results(batch: Sequence[Job], reply: object) -> list[JobResult]:
    if not isinstance(reply, list) or len(reply) != len(batch):
        raise CaseError("invalid reply: it does not hold one result for each prompt")
    return [_result(job, output) for job, output in zip(batch, reply, strict=True)]


def _sampling(job: Job) -> dict[str, object]:
    if not isinstance(job, Generate):
        return {"max_new_tokens": 0, "temperature": 0}
    schema = job.json_schema
    return {
        "max_new_tokens": job.max_tokens,
        "temperature": 0,
        "repetition_penalty": 1,  # or the model's own generation config may set one
        **({"json_schema": json.dumps(schema)} if schema else {"regex": to_regex(job.language)}),
    }


def _result(job: Job, output: object) -> JobResult:
    meta = dig(output, "meta_info")
    reason = dig(meta, "finish_reason", "type")
    if reason == "abort":
        raise CaseError("the server aborted the request")
    text, ids, logprobs = "", None, []
    if isinstance(job, Generate):
        text = generated_text(dig(output, "text"))
        ids = token_ids(dig(output, "output_ids"))
    elif isinstance(job, ReadNext):
        entries = items(meta, "output_token_ids_logprobs", 0)
        logprobs = numbers_for(job.tokens, [(dig(entry, 1), dig(entry, 0)) for entry in entries])
    elif isinstance(job, ReadTail):
        entries = items(meta, "input_token_logprobs")[-job.length :]
        logprobs = [logprob for entry in entries if (logprob := finite(dig(entry, 0))) is not None]
        tokens = [dig(entry, 1) for entry in entries]
        if len(logprobs) < job.length or tokens != job.ids[-job.length :]:
            raise CaseError("invalid reply: it lacks the probabilities of an option's tokens")
    return JobResult(
        prompt_tokens=count(meta, "prompt_tokens"),
        cached_tokens=count(meta, "cached_tokens"),
        generated_tokens=count(meta, "completion_tokens"),
        text=text,
        cut_off=isinstance(job, Generate) and reason != "stop",
        generated_ids=ids,
        logprobs=logprobs,
    )
