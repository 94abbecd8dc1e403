"""Jobs as vLLM's `/v1/completions` takes them, and its replies."""

from bench.core.json_fields import count, dig

from ..remote.jobs import (
    Generate,
    Job,
    JobResult,
    ReadNext,
    generated_text,
    numbers_for,
    token_ids,
)
from ..shared.grammars import to_regex


def body(job: Job, model: str | None, salt: str) -> dict[str, object]:
    """Return one job's request. Constraints and the count of cached tokens are per request."""
    fields: dict[str, object] = {
        "model": model,
        "prompt": job.ids,
        "max_tokens": 1,
        "temperature": 0,
        "repetition_penalty": 1,  # or the model's own generation config may set one
        "cache_salt": salt,
    }
    if isinstance(job, Generate):
        fields |= {
            "max_tokens": job.max_tokens,
            "structured_outputs": _constraint(job),
            "return_token_ids": True,
        }
    elif isinstance(job, ReadNext):
        fields |= {
            "logprobs": len(job.tokens),
            "logprob_token_ids": list(job.tokens),
            "return_tokens_as_token_ids": True,
        }
    return fields


def _constraint(job: Generate) -> dict[str, object]:
    if job.json_schema:
        return {"json": job.json_schema}
    return {"choice": list(job.choices)} if job.choices else {"regex": to_regex(job.language)}


def result(job: Job, reply: object) -> JobResult:
    choice = dig(reply, "choices", 0)
    text, ids, logprobs = "", None, []
    if isinstance(job, Generate):
        text = generated_text(dig(choice, "text"))
        ids = token_ids(dig(choice, "token_ids"))
    elif isinstance(job, ReadNext):
        top = dig(choice, "logprobs", "top_logprobs", 0)
        pairs = [(token, dig(top, f"token_id:{token}")) for token in job.tokens]
        logprobs = numbers_for(job.tokens, pairs)
    return JobResult(
        prompt_tokens=count(reply, "usage", "prompt_tokens"),
        cached_tokens=count(reply, "usage", "prompt_tokens_details", "cached_tokens"),
        generated_tokens=count(reply, "usage", "completion_tokens"),
        text=text,
        cut_off=isinstance(job, Generate) and dig(choice, "finish_reason") != "stop",
        generated_ids=ids,
        logprobs=logprobs,
    )
