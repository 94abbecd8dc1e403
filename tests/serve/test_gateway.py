"""`bench serve --upstream`, before a stub of a provider, through OpenAI's own client."""

import gzip
import json
import os
import shutil
import threading
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import openai
import pytest
from certified import calls, certify, with_system, write_log
from prometheus_client.parser import text_string_to_metric_families
from serving import LIMITS, client_of, running, serve_command, wait_until
from stub_server import DROP, TRICKLE, Raw, stub_server
from traffic_worlds import SCHEMA

from bench.arms.spec import ArmSpec
from bench.cascade import audit
from bench.fitting.folder import heads_spec
from bench.serve.call_log import CallLog
from bench.serve.config import ServerConfig
from bench.serve.gateway import create_gateway
from bench.serve.upstream import Upstream
from bench.serve.watching import FolderWatcher
from bench.settings.model import Settings
from bench.workflows import serving
from bench.workflows.serving import load_certified

KEY = "sk-the-clients-own-key"
CALLS = calls(600)
TEAM_OF = {call.request["messages"][1]["content"]: call for call in CALLS}
FORMAT = {"type": "json_schema", "name": "Route", "schema": SCHEMA, "strict": True}
TOOL = {"type": "function", "name": "route", "parameters": SCHEMA}


def as_responses(call, **fields):
    system, user = (message["content"] for message in call.request["messages"])
    return {"model": "router", "instructions": system, "input": user, **fields}


def provider(call):
    if call.headers.get("authorization") != f"Bearer {KEY}":
        return Raw(401, {"error": {"message": "no", "code": "invalid_api_key"}})
    messages = (call.body or {}).get("messages") or [{"content": ""}]
    return TEAM_OF.get(messages[-1]["content"], CALLS[0]).response


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Heads for a chat call, for the Responses API with a format, and for that with a tool."""
    root = tmp_path_factory.mktemp("fitted")
    certify(write_log(root / "chat.jsonl", CALLS), root / "chat")
    for name, fields in {"text": {"text": {"format": FORMAT}}, "tool": {"tools": [TOOL]}}.items():
        lines = []
        for call in CALLS:
            record = json.dumps({"team": call.team})
            item = {"type": "function_call", "name": "route", "arguments": record}
            if name == "text":
                item = {"type": "message", "role": "assistant", "content": record}
            lines.append({"request": as_responses(call, **fields), "response": {"output": [item]}})
        (root / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        assert certify(root / "log.jsonl", root / name).exit_code == 0
    return root


@pytest.fixture
def upstream():
    with stub_server(provider) as server:
        yield server


@pytest.fixture(autouse=True)
def no_audits(monkeypatch):
    monkeypatch.setattr(serving, "DEFAULT_SHARE", 0)


@contextmanager
def gateway(upstream, *fitted, base="/v1", **settings):
    with ExitStack() as stack:
        folders = stack.enter_context(
            closing(FolderWatcher(fitted, partial(load_certified, Settings(), {})))
        )
        app = create_gateway(
            Upstream(upstream.url + base), folders, ServerConfig(**LIMITS | settings)
        )
        http = stack.enter_context(running(app))
        http.headers["Authorization"], http.folders = f"Bearer {KEY}", folders
        yield http


def who(http, request, **headers):
    reply = http.post("/v1/chat/completions", json=request, headers=headers)
    return reply.headers.get("x-bench-fallback-reason") or reply.headers["x-bench-answered-by"]


def sure_call(http):
    """One that the heads answer, now that the upstream has accepted the key."""
    return next(call for call in CALLS if who(http, call.request) == "first")


def metric(http, name):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1", "/v1/embeddings?a=b%2Fc", "/v1/embeddings?a=b%2Fc"),
        ("/api/v1", "/v1/models/a%2Fb", "/api/v1/models/a%2Fb"),
        ("/v1/", "/embeddings", "/v1/embeddings"),
        ("", "/openai/deployments/d/chat/completions?api-version=1", None),
    ],
)
def test_any_request_goes_and_comes_back_as_it_was(upstream, base, path, expected):
    content = gzip.compress(b'{"error": {"code": "content_filter"}}')
    sent_back = {"Content-Encoding": "gzip", "X-Should-Retry": "false", "Set-Cookie": "a=1"}
    upstream.respond = lambda _: Raw(400, content, sent_back)
    with gateway(upstream, base=base) as http:
        with http.stream("POST", path, json={"a": 1}, headers={"Api-Key": "k"}) as reply:
            assert (reply.status_code, b"".join(reply.iter_raw())) == (400, content)
        http.cookies.clear()
        http.get(path)
    first, second = upstream.calls
    assert (first.path, first.body) == (expected or path, {"a": 1})
    own = {name: value for name, value in reply.request.headers.items() if name != "connection"}
    assert first.headers == own | {"host": upstream.url.removeprefix("http://")}
    assert {name: reply.headers[name] for name in sent_back} == sent_back
    assert "cookie" not in second.headers


def test_a_body_over_the_limit_is_forwarded_unread(upstream):
    with gateway(upstream, max_body_bytes=1000) as http:
        assert who(http, {"messages": [{"role": "user", "content": "a" * 300_000}]}) == "input"
    assert len(upstream.posts[0].body["messages"][0]["content"]) == 300_000


def test_a_stream_flows_before_it_ends_and_an_outage_is_a_502(upstream):
    with gateway(upstream) as http:
        upstream.respond = lambda _: TRICKLE
        with http.stream("POST", "/v1/chat/completions", json=CALLS[0].request) as reply:
            assert next(reply.iter_raw()).isspace()
        upstream.respond = lambda _: DROP
        assert http.post("/v1/chat/completions", json=CALLS[0].request).status_code == 502


def test_it_answers_only_what_the_certificate_covers(upstream, fitted):
    with gateway(upstream, fitted / "chat") as http:
        assert who(http, CALLS[0].request) == "credentials"
        call = sure_call(http)
        request, sent = call.request, len(upstream.posts)
        client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key=KEY)
        completion = client.chat.completions.create(**request, user="ann")
        assert completion.model == "router"
        assert json.loads(completion.choices[0].message.content) == {"team": call.team}
        assert len(upstream.posts) == sent
        assert metric(http, "bench_saved_calls_total") == 2
        assert metric(http, "bench_saved_tokens_total") == 2 * 128

        image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
        earlier = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        changes = {
            "uncertified": [{"model": "other"}, {"temperature": 1}, {"tools": [TOOL]}],
            "field": [{"logprobs": True}, {"n": 2}, {"new_feature": 1}],
            "prompt": [
                with_system(call, "Route it.").request,
                {"messages": [request["messages"][0], *earlier, request["messages"][1]]},
            ],
            "input": [{"messages": [request["messages"][0], image]}, {"messages": 7, "input": 8}],
        }
        for reason, some in changes.items():
            assert [who(http, request | change) for change in some] == [reason] * len(some)


def test_local_answers_need_credentials_that_the_upstream_accepts(upstream, fitted):
    with gateway(upstream, fitted / "chat") as http:
        request = sure_call(http).request
        for _ in range(2):
            assert who(http, request, Authorization="Bearer stolen") == "credentials"
        assert who(http, request) == "first"
        upstream.respond = lambda _: Raw(401)
        who(http, request | {"model": "other"})
        assert http.post("/v1/chat/completions", json=request).status_code == 401


def test_a_web_page_is_turned_away(upstream):
    with gateway(upstream) as http:
        assert http.get("/v1/models", headers={"Origin": "https://example.com"}).status_code == 403
    assert not upstream.calls


@pytest.mark.parametrize("fields", [{"text": {"format": FORMAT}}, {"tools": [TOOL]}])
def test_responses_streamed_or_not_and_continued_upstream(upstream, fitted, fields):
    with gateway(upstream, fitted / "chat", fitted / "text", fitted / "tool") as http:
        call = sure_call(http)
        asked = as_responses(call, **fields)
        http.post("/v1/responses", json=asked)
        client, sent = (
            openai.OpenAI(base_url=f"{http.base_url}/v1", api_key=KEY),
            len(upstream.posts),
        )
        with client.responses.stream(**asked) as stream:
            found = [stream.get_final_response(), client.responses.create(**asked)]
        for response in found:
            record = response.output_text or response.output[0].arguments
            assert json.loads(record) == {"team": call.team}
        type(found[1]).model_validate(found[1].to_dict())
        assert len(upstream.posts) == sent

        http.post(
            "/v1/responses",
            json={"model": "m", "input": "Why?", "previous_response_id": found[1].id},
        )
    continued = upstream.posts[-1].body
    assert "previous_response_id" not in continued
    assert [item.get("content") for item in continued["input"][::2]] == [asked["input"], "Why?"]


def test_heads_come_and_go_and_damaged_ones_leave_the_old_in_service(upstream, fitted, tmp_path):
    folder = tmp_path / "later"
    with gateway(upstream, folder) as http:
        assert who(http, CALLS[0].request) == "uncertified"
        shutil.copytree(fitted / "chat", folder)
        wait_until(lambda: http.get("/health").json()["heads"])
        request = sure_call(http).request
        (folder / "fitted.json").write_text("{")
        http.folders.poll(retry=True)
        assert who(http, request) == "first"
        shutil.rmtree(folder)
        http.folders.poll(retry=True)
        assert who(http, request) == "uncertified"


def test_heads_that_fail_or_hang_cause_no_error(upstream, fitted, monkeypatch):
    monkeypatch.setattr("bench.serve.gateway._HEADS_TIMEOUT_S", 0.05)
    with gateway(upstream, fitted / "chat") as http:
        request, [heads], gate = (
            sure_call(http).request,
            http.folders.heads.values(),
            threading.Event(),
        )
        monkeypatch.setattr(heads.backend, "answer", lambda request: 1 / 0)
        assert who(http, request) == "failed"
        monkeypatch.setattr(heads.backend, "answer", lambda request: gate.wait(60))
        assert who(http, request) == "busy"
        gate.set()


REFUSAL = {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}
OTHER_TOOL = {
    "choices": [{"message": {"tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]}}]
}


@pytest.mark.engines
@pytest.mark.parametrize(
    ("reply", "counted"), [(REFUSAL, "changed"), (OTHER_TOOL, "changed"), (Raw(503), "lost")]
)
def test_the_alarm_goes_up_and_only_a_new_certificate_clears_it(
    upstream, fitted, tmp_path, monkeypatch, reply, counted
):
    monkeypatch.setattr(serving, "DEFAULT_SHARE", 1)
    monkeypatch.setattr(audit, "_MAX_LOST", 5)
    folder, log = shutil.copytree(fitted / "chat", tmp_path / "heads"), tmp_path / "calls.jsonl"
    shutil.copyfile(fitted / "chat.jsonl", log)
    with closing(CallLog(log)) as call_log, gateway(upstream, folder, log=call_log) as http:
        request = sure_call(http).request
        upstream.respond = lambda _: reply
        wait_until(lambda: who(http, request) == "budget")
        assert metric(http, f"bench_audit_{counted}_total") >= 5
    upstream.respond = provider
    certify(fitted / "chat.jsonl", folder)
    assert "Not certified yet" in certify(log, folder).text, "only calls since the alarm count"
    with closing(CallLog(log)) as call_log, gateway(upstream, folder, log=call_log) as http:
        assert {who(http, call.request) for call in CALLS[300:450]} == {"credentials", "budget"}
        assert certify(log, folder).exit_code == 0
        wait_until(lambda: who(http, request) == "first")


def test_the_log_holds_no_key_and_follows_a_rotation(upstream, tmp_path):
    path = tmp_path / "calls.jsonl"
    with closing(CallLog(path)) as log, gateway(upstream, log=log) as http:
        who(http, with_system(CALLS[0], f"The key is {KEY}").request | {"api_key": "another"})
        who(http, CALLS[0].request, Authorization="Bearer a-strangers")
        wait_until(path.read_text)
        path.rename(tmp_path / "calls.1.jsonl")
        who(http, CALLS[1].request)
    [old], [new] = (file.read_text().splitlines() for file in sorted(tmp_path.glob("calls.*")))
    assert KEY not in old
    assert "another" not in old
    assert json.loads(new)["request"] == CALLS[1].request
    assert json.loads(new)["response"] == CALLS[1].response
    assert os.name != "posix" or path.stat().st_mode & 0o077 == 0


def test_a_cascade_takes_its_threshold_from_the_certificate(fitted, upstream, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", KEY)
    fallback = f"openai,url={upstream.url},key_env=UPSTREAM_KEY"
    keys = {"first": heads_spec(fitted / "chat"), "fallback": fallback, "audit": "0%"}
    with serve_command("--backend", str(ArmSpec("cascade", keys=keys))) as (_, url):
        http = client_of(url)
        call = sure_call(http)
        assert who(http, with_system(call, "Route it.").request) == "prompt"
        assert who(http, call.request | {"model": "other"}) == "uncertified"
