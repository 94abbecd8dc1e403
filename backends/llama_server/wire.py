"""Jobs as llama-server's `/completion` takes them, and its replies."""

import math

from bench.core.answers import finite
from bench.core.errors import CaseError
from bench.core.json_fields import count, dig, items
from bench.prompt import Tokenizer

from ..remote.jobs import (
    Generate,
    Job,
    JobResult,
    ReadNext,
    generated_text,
    numbers_for,
    token_ids,
)
from ..shared.grammars import to_gbnf

# The server lists only its likeliest tokens. One large bias on all the wanted ones puts them on top
# and leaves their ratios as they were. It lists nothing if it samples part of a character, so a
# plain word, the decoy, is lifted higher still, and the temperature keeps the rest from underflow.
_WANTED_BIAS = 100
_DECOY_BIAS = 250
_TEMPERATURE = 4
_PAST_BYTE_TOKENS = 1000

_REPLY_FIELDS = [
    "completion_probabilities",
    "content",
    "stop_type",
    "timings",
    "tokens",
    "tokens_evaluated",
    "tokens_predicted",
    "truncated",
]


def body(job: Job, tokenizer: Tokenizer, *, slot: int, reuse: bool) -> dict[str, object]:
    """Return a job's request. A `slot` of -1 leaves the choice to the server."""
    fields: dict[str, object] = {
        "prompt": job.ids,
        "id_slot": slot,
        "cache_prompt": reuse,
        "n_predict": 1,
        "samplers": ["temperature"],
        "temperature": 0,
        "response_fields": _REPLY_FIELDS,
    }
    if isinstance(job, Generate):
        schema = job.json_schema
        fields |= {"json_schema": schema} if schema else {"grammar": to_gbnf(job.language)}
        fields |= {"n_predict": job.max_tokens, "return_tokens": True}
    elif isinstance(job, ReadNext):
        biases = [[token, _WANTED_BIAS] for token in job.tokens]
        biases.append([_decoy(tokenizer, job.tokens), _DECOY_BIAS])
        fields |= {
            "logit_bias": biases,
            "samplers": ["top_k", "temperature"],
            "top_k": len(biases),
            "temperature": _TEMPERATURE,
            "n_probs": len(biases),
            "post_sampling_probs": True,
        }
    return fields


def result(job: Job, reply: object) -> JobResult:
    """Read a job's reply. Its log-probabilities are right only up to a constant."""
    if dig(reply, "truncated"):
        raise CaseError("the prompt and its answer are too long for the server's context")
    text, ids, logprobs = "", None, []
    if isinstance(job, Generate):
        text = generated_text(dig(reply, "content"))
        ids = token_ids(dig(reply, "tokens"))
    elif isinstance(job, ReadNext):
        entries = items(reply, "completion_probabilities", 0, "top_probs")
        shares = numbers_for(job.tokens, [(dig(e, "id"), dig(e, "prob")) for e in entries])
        logprobs = [_TEMPERATURE * math.log(share) if share > 0 else -math.inf for share in shares]
    return JobResult(
        prompt_tokens=count(reply, "tokens_evaluated"),
        cached_tokens=count(reply, "timings", "cache_n"),
        generated_tokens=count(reply, "tokens_predicted"),
        text=text,
        cut_off=isinstance(job, Generate) and dig(reply, "stop_type") != "eos",
        decode_ms=finite(dig(reply, "timings", "predicted_ms")),
        generated_ids=ids,
        logprobs=logprobs,
    )


def _decoy(tokenizer: Tokenizer, wanted: tuple[int, ...]) -> int:
    return next(
        token
        for token in range(tokenizer.raw.get_vocab_size())[_PAST_BYTE_TOKENS:]
        if token not in wanted and tokenizer.decode([token]).isalpha()
    )
