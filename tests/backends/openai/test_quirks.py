"""A chat server with quirks that real ones have. tests/conformance meets Ollama's own."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from stub_server import Raw, opened, stub_server
from ticket_request import PICKS, TICKET

from bench.core.answers import picked
from bench.core.errors import RequestRefusedError

RECORD = '{"queue": "billing", "refund": true, "anger": 1}'
LONG = TICKET.model_copy(update={"state": "The parcel is late. " * 100})


@dataclass
class Quirks:
    owner: str = "someone"
    obeys: str | None = "max_completion_tokens"
    refuses: str | None = None
    context: int = 10_000
    counts_cached: bool = True
    thinks_unless: str | None = None
    in_parts: bool = False
    chars_a_token: int = 3
    most_logprobs: int = 20
    is_ollama: bool = False
    cached: tuple[str, ...] = ()

    def __call__(self, call):
        if self.is_ollama and call.path == "/api/ps":
            return {"models": []}
        if call.method == "GET":
            return {"data": [{"id": "m", "owned_by": self.owner}]}
        if self.refuses in call.body or call.body.get("top_logprobs", 0) > self.most_logprobs:
            return Raw(400, {"error": {"message": f"{self.refuses} is not supported"}})
        prompt = " ".join(turn["content"] for turn in call.body["messages"])
        tokens = len(prompt) // self.chars_a_token
        if not self.counts_cached and prompt[:50] in self.cached:
            tokens //= 4
        self.cached += (prompt[:50],)
        text = '{"q": "qz7-vex"}' if "qz7" in str(call.body) else RECORD
        message = {"content": [{"type": "text", "text": text}] if self.in_parts else text}
        if call.body.get(self.obeys) == 1:
            message = {"content": "A"}
        if self.thinks_unless and self.thinks_unless not in call.body:
            message["reasoning"] = "Let me see."
        top = [{"token": letter, "logprob": -1.2} for letter in "ABC"]
        choice = {"message": message, "logprobs": {"content": [{"top_logprobs": top}]}}
        written = 1 if message["content"] == "A" else 12
        usage = {"prompt_tokens": min(tokens, self.context), "completion_tokens": written}
        return {"choices": [choice], "usage": usage}


@contextmanager
def chatting(method="json", **quirks):
    with (
        stub_server(Quirks(**quirks)) as server,
        opened(f"openai:{method},url={server.url}") as backend,
    ):
        yield server, backend


@pytest.mark.parametrize("method", ["json", "readout"])
@pytest.mark.parametrize(
    "quirks",
    [
        {"obeys": "max_tokens"},
        {"obeys": "max_tokens", "refuses": "max_completion_tokens"},
        {"obeys": "max_completion_tokens", "refuses": "max_tokens"},
    ],
)
def test_the_limit_that_the_server_obeys_is_found(method, quirks):
    with chatting(method, **quirks) as (server, backend):
        backend.answer(TICKET)
        assert backend.describe().warnings == []
    assert [name for name in server.posts[-1].body if "max_" in name] == [quirks["obeys"]]


def test_a_readout_that_must_generate_says_so():
    with chatting("readout", obeys=None) as (_, backend):
        assert "ignores token limits" in backend.describe().warnings[0]


@pytest.mark.parametrize("method", ["json", "readout"])
@pytest.mark.parametrize("context", [300, 512])
def test_a_cut_prompt_fails_its_case(method, context):
    with chatting(method, context=context) as (_, backend):
        with pytest.raises(RequestRefusedError, match=f"cut it to {context} tokens. Raise its"):
            backend.answer(LONG)
        assert backend.answer(TICKET).answers


def test_a_count_without_cached_tokens_is_no_cut_and_is_doubted_once():
    with chatting(counts_cached=False) as (server, backend):
        before = len(server.posts)
        counts = [backend.answer(LONG).prompt_tokens for _ in range(4)]
    assert counts[0] > 3 * counts[1]
    assert len(server.posts) - before == 5


@pytest.mark.parametrize("switch", ["reasoning_effort", "chat_template_kwargs", "no switch"])
def test_thinking_is_switched_off_or_warned_of(switch):
    with chatting(thinks_unless=switch) as (server, backend):
        backend.answer(TICKET)
        is_off = switch in server.posts[-1].body
        assert is_off == (switch != "no switch")
        assert ("thinks" in str(backend.describe().warnings)) != is_off


@pytest.mark.parametrize(("refuses", "sent"), [(None, 1), ("repetition_penalty", None)])
def test_a_known_servers_penalty_is_switched_off_if_it_allows(refuses, sent):
    with chatting(owner="vllm", refuses=refuses) as (server, backend):
        backend.answer(TICKET)
    assert server.posts[-1].body.get("repetition_penalty") == sent


def test_content_may_be_a_list_of_parts():
    with chatting(in_parts=True) as (_, backend):
        assert {
            name: picked(answer) for name, answer in backend.answer(TICKET).answers.items()
        } == PICKS


def test_a_count_that_is_an_estimate_is_no_cut():
    with chatting(chars_a_token=8) as (_, backend):
        assert backend.answer(LONG).answers


def test_a_refused_temperature_is_left_out_with_a_warning():
    with chatting(refuses="temperature") as (_, backend):
        assert backend.answer(TICKET).answers
        assert "sampled" in backend.describe().warnings[0]


def test_a_server_that_lists_only_five_tokens():
    with chatting("readout", most_logprobs=5) as (server, backend):
        backend.answer(TICKET)
    assert server.posts[-1].body["top_logprobs"] == 5


@pytest.mark.parametrize(("owner", "is_ollama"), [("ourteam", True), ("library", False)])
def test_ollama_is_known_by_its_own_route(owner, is_ollama):
    with chatting(owner=owner, is_ollama=is_ollama) as (server, backend):
        backend.answer(TICKET)
    assert ("reasoning_effort" in server.posts[-1].body) == is_ollama
