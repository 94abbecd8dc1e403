"""OpenAI's routes through its official client, with a cascade before a chat API."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel
from routers import FALLBACKS, FILE, FIRST, FIRSTS, Route, cascade
from serving import client_of, serve_command, serving, wait_until
from stub_server import NOT_FOUND, Raw, opened, stub_server

from bench import BenchError, Choice, Noul, Request, Score
from bench.arms.contract import Reply
from bench.chat import Turn
from bench.chat.preamble import Preamble, preamble_hash
from bench.chat.streams import as_events
from bench.core.answers import from_logits, picked
from bench.serve.call_log import CallLog
from bench.serve.inference import open_to_answer
from bench.settings.model import Settings, TaskSettings
from bench.tasks.loading import whole_task
from bench.workflows.preparing import arm_to_answer
from bench.workflows.serving import record_writer

SYSTEM = {"role": "system", "content": "Route it."}
FILLS = {"reason": "routed"}
KEY = "the-servers-own-key"
COMPLETION = {
    **{"id": "upstream-1", "object": "chat.completion", "created": 1, "model": "big"},
    "choices": [
        {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": json.dumps(FALLBACKS)},
        }
    ],
    "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
}


def chat_api(call):
    if call.method == "GET":
        return NOT_FOUND
    if not call.body.get("stream"):
        return COMPLETION
    events = as_events(COMPLETION, with_usage=True).encode()
    return Raw(200, events, {"Content-Type": "text/event-stream"})


def arm_of(spec):
    return arm_to_answer(Settings.of(backend=[spec], questions=f"{FILE}:Route"))[0]


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSTREAM_KEY", KEY)
    (tmp_path / "system.txt").write_text("Route it.\n")
    with stub_server(chat_api) as server:
        server.arm = f"openai,url={server.url},key_env=UPSTREAM_KEY,system={tmp_path}/system.txt"
        yield server


@contextmanager
def served(spec, **settings):
    arm = arm_of(spec)
    records = record_writer(arm, FILLS)
    settings = {"preamble": Preamble(system="Route it."), **settings}
    with (
        closing(open_to_answer(arm)[0]) as backend,
        serving(backend, records=records, usual_questions=records.questions, **settings) as http,
    ):
        yield official_client(http.base_url), http


def official_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="the-clients-key", max_retries=0)


def asking(state, *earlier):
    return {
        "model": "big",
        "messages": [*(earlier or [SYSTEM]), {"role": "user", "content": state}],
    }


def parse(client, state, *earlier):
    raw = client.chat.completions.with_raw_response.parse(
        **asking(state, *earlier), response_format=Route
    )
    return raw, raw.headers.get("x-bench-fallback-reason") or raw.headers["x-bench-answered-by"]


def metrics(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_unchanged_client_gets_its_model_from_the_real_command(upstream):
    flags = "--questions", f"{FILE}:Route", "--fill", "reason=routed"
    with serve_command("--backend", cascade(fallback=upstream.arm, audit="0%"), *flags) as (_, url):
        client = official_client(url)
        raw, who = parse(client, "plain")
        assert (raw.parse().choices[0].message.parsed, who) == (Route(**FIRSTS), "first")

        raw, who = parse(client, "unsure")
        assert (raw.content, who) == (json.dumps(COMPLETION).encode(), "unsure")
        assert upstream.posts[-1].body == json.loads(raw.http_request.content)
        assert upstream.posts[-1].headers["authorization"] == f"Bearer {KEY}"

        assert parse(client, "novel")[1] == "novel"
        assert parse(client, "plain", SYSTEM | {"content": "Another prompt."})[1] == "prompt"
        with client_of(url) as http:
            counted = metrics(http)
    assert counted["bench_requests_total", "/v1/chat/completions", "200"] == 4
    assert counted["bench_request_seconds_count", "fallback"] == 3
    assert counted["bench_fallbacks_total", "unsure"] == counted[("bench_novel_total",)] == 1


@pytest.mark.parametrize(("state", "record"), [("plain", FIRSTS), ("unsure", FALLBACKS)])
def test_streams(upstream, state, record):
    with (
        served(cascade(fallback=upstream.arm)) as (client, _),
        client.chat.completions.stream(**asking(state), response_format=Route) as stream,
    ):
        assert stream.get_final_completion().choices[0].message.parsed == Route(**record)


def test_a_tool_call_streamed_or_not():
    asked = {**asking("plain"), "tools": [openai.pydantic_function_tool(Route, name="route")]}
    with served(FIRST) as (client, _), client.chat.completions.stream(**asked) as stream:
        for completion in (client.chat.completions.parse(**asked), stream.get_final_completion()):
            [call] = completion.choices[0].message.tool_calls
            assert (call.function.name, call.function.parsed_arguments) == (
                "route",
                Route(**FIRSTS),
            )


def test_the_state_is_the_log_readers():
    example = [Turn("user", "an unsure example"), Turn("assistant", json.dumps(FIRSTS))]
    shown = [SYSTEM, *({"role": turn.role, "content": turn.text} for turn in example)]
    preamble = Preamble(preamble_hash("Route it.", example))
    with served(cascade(), preamble=preamble) as (client, _):
        assert parse(client, "plain", *shown)[1] == "first"
        assert parse(client, "plain", *shown, *shown[1:])[1] == "unsure"
        assert parse(client, "plain")[1] == "prompt"


def test_it_is_no_open_proxy(upstream):
    class Poem(BaseModel):
        rhymes: bool

    with served(cascade(fallback=upstream.arm)) as (client, _):
        sent = len(upstream.posts)
        for other in ({"response_format": Poem}, {"tools": [openai.pydantic_function_tool(Poem)]}):
            with pytest.raises(openai.BadRequestError, match="answers one schema"):
                client.chat.completions.parse(**asking("unsure"), **other)
        with pytest.raises(openai.BadRequestError, match="answers one schema"):
            client.chat.completions.create(
                **asking("unsure", SYSTEM | {"content": "Write a poem."})
            )
        assert len(upstream.posts) == sent
        in_the_prompt = client.chat.completions.create(**asking("plain"))
        assert json.loads(in_the_prompt.choices[0].message.content) == FIRSTS


@pytest.mark.parametrize(
    ("route", "headers", "status"),
    [
        ("chat/completions", {"Origin": "https://example.com"}, 403),
        ("systemone", {"Origin": "null"}, 403),
        ("decisions", {"Host": "rebound.example.com"}, 403),
        ("chat/completions", {"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_web_page_is_turned_away(route, headers, status):
    with served(cascade()) as (_, http):
        assert (
            http.post(f"/v1/{route}", json=asking("unsure"), headers=headers).status_code == status
        )


@pytest.mark.parametrize(
    ("fills", "message"),
    [
        ({}, "can't write 'reason'"),
        ({"reason": "a", "queue": "tech"}, "'queue' is answered by the arm"),
        ({"raeson": "a"}, "Did you mean 'reason'"),
    ],
)
def test_a_field_that_nothing_writes_stops_the_start(fills, message):
    with pytest.raises(BenchError, match=message):
        record_writer(arm_of(FIRST), fills)


def test_a_fallback_that_fails_is_an_error_without_its_key(upstream):
    with served(cascade(fallback=upstream.arm)) as (client, _):
        upstream.respond = lambda _: Raw(503, {"error": {"message": f"overloaded for {KEY}"}})
        with pytest.raises(openai.InternalServerError, match="overloaded") as caught:
            parse(client, "unsure")
    assert caught.value.status_code == 503
    assert KEY not in str(caught.value)


def test_a_fallbacks_rate_limit_reaches_the_client_as_one(upstream):
    with served(cascade(fallback=upstream.arm)) as (client, _):
        error = {"error": {"message": f"slow {KEY}", "code": "insufficient_quota"}}
        upstream.respond = lambda _: Raw(429, error, headers={"Retry-After": 7, "X-Key": KEY})
        with pytest.raises(openai.RateLimitError, match="slow") as caught:
            parse(client, "unsure")
    response = caught.value.response
    assert (response.headers["Retry-After"], caught.value.code) == ("7", "insufficient_quota")
    assert KEY not in response.text + str(response.headers.items())


def test_the_key_is_hidden_in_an_answer_too(upstream):
    with served(cascade(fallback=upstream.arm)) as (client, _):
        upstream.respond = lambda _: COMPLETION | {"debug": KEY}
        assert json.loads(parse(client, "unsure")[0].content)["debug"] == "***"


def test_our_default_models_name_never_reaches_a_provider(upstream):
    with served(cascade(fallback=upstream.arm)) as (client, http):
        assert parse(client, "unsure")[1] == "unsure"
        refused = http.post("/v1/systemone", json={"state": "unsure"})
    assert "Give served_model=" in refused.text
    assert [call.body["model"] for call in upstream.posts] == ["big"]


def test_a_second_tool_a_new_value_or_an_unknown_field_falls_back(upstream):
    class Lookup(BaseModel):
        order: str

    class NewRoute(Route):
        queue: Literal["billing", "tech", "sales"]

    route, lookup = (openai.pydantic_function_tool(model) for model in (Route, Lookup))
    with served(cascade(fallback=upstream.arm)) as (client, _):
        reasons = [
            client.chat.completions.with_raw_response.create(
                **asking("plain"), **fields
            ).headers.get("x-bench-fallback-reason")
            for fields in (
                {"tools": [route]},
                {"tools": [route, lookup]},
                {"tools": [openai.pydantic_function_tool(NewRoute)]},
                {"tools": [route], "logprobs": True},
            )
        ]
    assert reasons == [None, "prompt", "prompt", "field"]


def test_the_responses_api_is_answered_too():
    with served(cascade()) as (client, _):
        asked = {"model": "big", "instructions": "Route it.", "text_format": Route}
        for state, record in (("plain", FIRSTS), ("unsure", FALLBACKS | {"reason": "routed"})):
            assert client.responses.parse(input=state, **asked).output_parsed == Route(**record)


def test_a_stalled_fallback_holds_up_no_sure_answer(upstream):
    gate = threading.Event()
    with ExitStack() as stack:
        arm = cascade(fallback=upstream.arm, audit="100%")
        client, http = stack.enter_context(served(arm, max_running=1))
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(gate.set)
        upstream.respond = lambda call: gate.wait(60) and chat_api(call)
        stalled = [pool.submit(parse, client, "unsure") for _ in range(6)]
        wait_until(lambda: metrics(http)["bench_running", "fallback"] == 6)
        assert parse(client, "plain")[1] == "first"
        gate.set()
        assert [future.result()[1] for future in stalled] == ["unsure"] * 6
        wait_until(lambda: metrics(http)[("bench_audit_changed_total",)] == 1)


@pytest.mark.parametrize("shadow", ["false", "true"])
def test_the_log_is_read_back_with_only_the_fallbacks_answers(upstream, tmp_path, shadow):
    path = tmp_path / "calls.jsonl"
    arm = cascade(fallback=f"{upstream.arm},served_model=big", audit="0%", shadow=shadow)
    with closing(CallLog(path)) as log, served(arm, log=log) as (client, http):
        parse(client, "plain")
        with client.chat.completions.stream(**asking("unsure"), response_format=Route) as stream:
            stream.until_done()
        http.post("/v1/systemone", json={"state": {"text": "novel"}}).raise_for_status()
    cases = whole_task(TaskSettings(task=str(path))).cases
    assert [case.request.state for case in cases] == ["plain", "unsure", {"text": "novel"}]
    labels = [case.recorded and case.recorded.options["queue"] for case in cases]
    assert labels == ["billing" if shadow == "true" else None, "billing", "billing"]
    assert cases[1].recorded.prompt_tokens == 100
    assert "key" not in path.read_text()
    first_answers = json.loads(path.read_text().splitlines()[0])["x_served"]["first_answers"]
    assert (first_answers["stars"], first_answers["asks"]) == (FIRSTS["stars"], FIRSTS["asks"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_stops_the_log_and_not_the_service(caplog):
    with closing(CallLog(Path("/dev/full"))) as log, served(cascade(), log=log) as (client, http):
        assert [parse(client, state)[1] for state in ("plain", "unsure")] == ["first", "unsure"]
        assert metrics(http)[("bench_log_stopped",)] == 1
    assert caplog.text.count("The log has stopped") == 1


def test_decisions_through_the_official_client():
    questions = [
        {"type": "predicate", "instructions": "Is it urgent?"},
        {
            "type": "choice",
            "name": "c",
            "instructions": "?",
            "choices": [{"value": "true"}, {"value": True}],
        },
        {"type": "score", "instructions": "?", "levels": [{"label": "low"}, {"label": "high"}]},
    ]
    with served(FIRST) as (client, _):
        decision = client.decisions.create(model="m", input="plain", questions=questions)
        image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
        with pytest.raises(openai.BadRequestError, match="images are not supported"):
            client.decisions.create(model="m", input=image, questions=questions)
    predicate, choice, score = type(decision).model_validate(decision.to_dict()).answers
    assert (predicate.name, predicate.probability) == (None, pytest.approx(0.01))
    assert (choice.name, choice.choice) == ("c", True)
    assert [(level.label, level.value) for level in score.probabilities] == [
        ("low", 0),
        ("high", 1),
    ]
    assert score.score == pytest.approx(0.99)


@pytest.mark.parametrize("state", ["novel", {"text": "novel"}])
def test_the_decisions_backend_gets_what_the_arm_said(state):
    questions = {
        "a": Noul(),
        "b": Choice(criteria={"x": "an x", "y": None}),
        "c": Score(criteria=["l", "h"]),
    }
    request = Request(state=state, questions=questions)
    with (
        served(FIRST) as (_, http),
        opened(f"decisions,url={http.base_url}") as far,
        opened(FIRST) as near,
    ):
        assert far.answer(request).answers == near.answer(request).answers


class RareAnswers:
    """Picks each question's first option, at a probability of under a half."""

    def answer(self, request):
        questions = request.questions.items()
        return Reply(answers={name: from_logits(q, [1, 0], shifts=[2, 0]) for name, q in questions})


def test_thresholds_cross_the_decisions_wire_and_decide_the_pick():
    questions = {"unsafe": Noul(), "team": Choice(criteria={"legal": None, "billing": None})}
    predicate = {"type": "predicate", "instructions": "Is it unsafe?"}
    with serving(RareAnswers()) as http, opened(f"decisions,url={http.base_url}") as far:
        reply = http.post("/v1/decisions", json={"input": "smoke", "questions": [predicate]})
        answers = far.answer(Request(state="smoke", questions=questions)).answers
    [sent] = reply.json()["answers"]
    assert sent["probability"] == pytest.approx(0.269, abs=1e-3)
    assert sent["x_thresholds"] == pytest.approx({"true": 0.119, "false": 0.881}, abs=1e-3)
    assert answers["unsafe"]["x_thresholds"] == sent["x_thresholds"]
    assert answers["team"]["probabilities"]["legal"] < 0.5
    assert [picked(answer) for answer in answers.values()] == ["true", "legal"]


def test_a_cascade_starts_while_its_fallback_is_down(caplog):
    with stub_server(chat_api) as server:
        url = server.url
    with served(cascade(fallback=f"openai,url={url},retries=0")) as (client, _):
        assert parse(client, "plain")[1] == "first"
    assert "is down" in caplog.text


@pytest.mark.parametrize(
    "last",
    [
        {"role": "tool", "tool_call_id": "1", "content": "smoke detected"},
        {"role": "assistant", "content": "{"},
    ],
)
def test_what_follows_the_users_message_goes_to_the_fallback(upstream, last):
    with served(cascade(fallback=upstream.arm)) as (_, http):
        reply = http.post(
            "/v1/chat/completions", json={"messages": [*asking("plain")["messages"], last]}
        )
    assert reply.headers["X-Bench-Fallback-Reason"] == "input"


def test_other_questions_never_reach_the_fallback(upstream):
    other = {"state": "France", "questions": {"capital": {"type": "noul"}}}
    with served(cascade(fallback=upstream.arm)) as (_, http):
        assert "answers only its own" in http.post("/v1/systemone", json=other).text
