"""What the servers that take token ids have in common, with faults that no real one would give."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from stub_server import NOT_FOUND, opened, stub_server
from ticket_request import TICKET, damaged

from bench.arms.parsing import parse_arms
from bench.arms.plugin import find_plugin
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.questions import Regex, Request
from bench.prompt import load_tokenizer
from bench_backends.llama_server import wire as llama_server
from bench_backends.remote.jobs import Generate, ReadNext, ReadTail
from bench_backends.sglang import wire as sglang
from bench_backends.vllm import wire as vllm


class ScriptedVllm:
    """It takes the first choice, and holds every token equally likely."""

    def __init__(self, model):
        self.tokenize = load_tokenizer(model).encode_trusted
        self.choice, self.usage = {}, {}

    def __call__(self, call):
        if call.path == "/tokenize" and self.tokenize:
            return {"tokens": self.tokenize(call.body["prompt"])}
        if call.path != "/v1/completions":
            return NOT_FOUND
        top = {f"token_id:{token}": -9 for token in call.body.get("logprob_token_ids", [])}
        choice = {
            "text": call.body.get("structured_outputs", {}).get("choice", [""])[0],
            "finish_reason": "stop",
            "logprobs": {"top_logprobs": [top]},
        }
        usage = {"prompt_tokens": len(call.body["prompt"]), "completion_tokens": 2}
        return {"choices": [choice | self.choice], "usage": usage | self.usage}


@pytest.fixture
def script(small_model):
    return ScriptedVllm(small_model)


@pytest.fixture
def connect(script, small_model):
    @contextmanager
    def connected(method="select", **shared):
        with (
            stub_server(script) as server,
            opened(f"vllm:{method},url={server.url}", model=small_model, **shared) as backend,
        ):
            yield backend

    return connected


def stopped_by(connect, **shared):
    with pytest.raises(BenchError) as raised, connect(**shared):
        pass
    assert not isinstance(raised.value, CaseError)
    return str(raised.value)


def test_another_tokenizer_stops_the_run(script, connect):
    script.tokenize = lambda text: list(text.encode())
    assert "the server's tokenizer is not that of" in stopped_by(connect)


def test_a_tokenizer_that_cannot_be_checked_is_a_warning(script, connect):
    script.tokenize = None
    with connect() as backend:
        assert "unchecked" in backend.describe().warnings[0]


@pytest.mark.parametrize("method", ["select", "regex", "json"])
def test_a_server_that_ignores_the_constraint_stops_the_run(script, connect, method):
    script.choice = {"text": "Hello! How can", "finish_reason": "length"}
    assert "ignores the constraint" in stopped_by(connect, method=method)


def test_a_server_that_ignores_salts_cannot_be_cold(script, connect):
    script.usage = {"prompt_tokens_details": {"cached_tokens": 16}}
    assert "ignores cache_salt" in stopped_by(connect, cache="cold")
    with connect() as backend:
        assert "ignores cache_salt" in backend.describe().warnings[0]


def test_cold_is_what_the_servers_count_says(script, connect):
    with connect(cache="cold") as backend:
        unreported = backend.answer(TICKET)
        script.usage = {"prompt_tokens_details": {"cached_tokens": 16}}
        warm = backend.answer(TICKET)
    assert (unreported.cold, unreported.cached_tokens, unreported.computed_tokens) == (None,) * 3
    assert (warm.cold, warm.cached_tokens) == (False, 48)


@pytest.mark.parametrize(
    ("method", "choice", "usage", "cause"),
    [
        ("select", {"text": "I would say billing"}, {}, "not one of the options"),
        ("select", {"finish_reason": "length"}, {}, "cut off"),
        ("select", {}, {"prompt_tokens": 8}, "the server changed the prompt"),
        ("readout", {"logprobs": {"top_logprobs": [{"The": -0.1}]}}, {}, "for 0 of the 2 tokens"),
    ],
)
def test_a_later_fault_fails_the_case(script, connect, method, choice, usage, cause):
    with connect(method) as backend:
        script.choice, script.usage = choice, usage
        with pytest.raises(CaseError, match=cause):
            backend.answer(TICKET)


def test_a_readout_refuses_a_regex_question(connect):
    with connect("readout") as backend, pytest.raises(RequestRefusedError, match="regex"):
        backend.answer(Request(state="", questions={"name": Regex(pattern="a+")}))


def test_prompts_and_outputs_are_kept_only_for_a_transcript(connect):
    with connect() as quiet, connect(transcript=True) as backend:
        assert quiet.answer(TICKET).exchanges == []
        first, *_ = backend.answer(TICKET).exchanges
    assert TICKET.state in first.prompt
    assert first.output.strip() == "billing"


@pytest.mark.parametrize("name", ["llama-server", "sglang", "vllm", "openai", "systemone"])
def test_a_preview_sends_nothing_and_hides_the_key(name, small_model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2")
    plugin = find_plugin(name)
    with stub_server(lambda call: NOT_FOUND) as server:
        specs = [f"{name}:{method},url={server.url},key_env=MY_KEY" for method in plugin.methods]
        previews = [plugin.preview(arm, TICKET) for arm in parse_arms(specs, model=small_model)]
    assert server.calls == []
    assert "hunter2" not in json.dumps(previews)
    for first, *_ in previews:
        assert first["url"].startswith(server.url + "/")
        assert first["headers"]["Authorization"] == "Bearer ***"


@pytest.mark.engines
def test_a_run_of_http_arms_never_imports_torch(script, small_model, tmp_path):
    code = """
import sys
from bench.cli import app
app(sys.argv[1:], standalone_mode=False)
import bench_backends.llama_server, bench_backends.sglang, bench_backends.openai
assert not {"torch", "transformers"} & set(sys.modules)
"""
    with stub_server(script) as server:
        arms = [f"--backend=vllm:{method},url={server.url}" for method in ("select", "readout")]
        flags = ["run", *arms, "--model", small_model, "--limit", "2", "--json"]
        done = subprocess.run(
            [sys.executable, "-c", code, *flags], cwd=tmp_path, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert "vllm:readout" in done.stdout


READ, GENERATE, TAIL = ReadNext([1, 5], (7, 8)), Generate([1, 5], "a", 2), ReadTail([1, 5, 7], 2)
LLAMA_REPLY = {
    "content": "a",
    "tokens": [7, 2],
    "stop_type": "eos",
    "timings": {"cache_n": 1},
    "completion_probabilities": [{"top_probs": [{"id": 7, "prob": 0.6}, {"id": 8, "prob": 0.4}]}],
}
SGLANG_META = {
    "finish_reason": {"type": "stop"},
    "cached_tokens": 1,
    "output_token_ids_logprobs": [[[-1, 7, None], [-2, 8, None]]],
    "input_token_logprobs": [[None, 1, None], [-1, 5, None], [-2, 7, None]],
}
VLLM_CHOICE = {
    "text": "a",
    "token_ids": [7, 2],
    "logprobs": {"top_logprobs": [{"token_id:7": -1, "token_id:8": -2}]},
}


@settings(max_examples=200)
@given(
    damaged(LLAMA_REPLY),
    damaged([{"text": "a", "output_ids": [7, 2], "meta_info": SGLANG_META}]),
    damaged({"choices": [VLLM_CHOICE], "usage": {"prompt_tokens": 2}}),
)
def test_any_reply_gives_a_whole_outcome_or_a_clear_error(from_llama, from_sglang, from_vllm):
    readers = [
        (lambda job: llama_server.result(job, from_llama), (READ, GENERATE)),
        (lambda job: sglang.results([job], from_sglang)[0], (READ, GENERATE, TAIL)),
        (lambda job: vllm.result(job, from_vllm), (READ, GENERATE)),
    ]
    for read, jobs in readers:
        for job in jobs:
            with suppress(CaseError):
                outcome = read(job)
                assert isinstance(outcome.text, str)
                assert [type(x) for x in outcome.logprobs] == [float] * 2 * (job is not GENERATE)
