"""Logs of chat calls as tasks, and the arm that answers from them."""

import json
import re
import shlex

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from task_files import TaskFiles
from tracked_runs import invoke

import bench
from bench.arms.parsing import parse_arms
from bench.arms.plugin import open_backend
from bench.core.errors import BenchError
from bench.tasks import case_hash
from bench.workflows.preparing import answerable

SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {
            "queue": {"enum": ["billing", "tech"]},
            "stars": {"type": "integer", "minimum": 1, "maximum": 5},
        },
    }
)
REPLY = '{"queue": "tech", "stars": 4}'
ASKED = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "It crashes"}]
SAID = {"role": "assistant", "content": REPLY}
CALLED = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": REPLY}}]}
RESPONSE = {"choices": [{"message": SAID}]}
EXAMPLE = [{"role": "user", "content": "A fee"}, {"role": "assistant", "content": "{}"}]
PARTS = {"role": "user", "content": [{"type": "text", "text": "It crashes"}]}


def call(text, reply=REPLY, **more):
    return {"messages": [{"role": "user", "content": text}, SAID | {"content": reply}], **more}


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [*ASKED, SAID]},
        {"messages": [*ASKED, CALLED]},
        {"messages": [ASKED[0], *EXAMPLE, ASKED[1], SAID]},
        {"messages": [PARTS, SAID | {"content": f"```json\n{REPLY}\n```"}]},
        {"request": {"messages": ASKED}, "response": RESPONSE},
        {"request": {"messages": ASKED}, "response": {"choices": [{"message": CALLED}]}},
    ],
)
def test_the_state_is_the_users_text_and_the_reply_is_no_gold(files, line):
    [case] = files.load("log.jsonl", [line], SCHEMA).cases
    assert (case.request.state, case.gold) == ("It crashes", {})
    assert case.recorded.options == {"queue": "tech", "stars": "3"}


def test_a_batch_is_joined_by_its_ids(files):
    sent = [{"custom_id": name, "body": {"messages": ASKED}} for name in "ab"]
    got = [{"custom_id": "b", "response": {"status_code": 200, "body": RESPONSE}}]
    task = files.load("in.jsonl", sent, SCHEMA, replies=files.write("out.jsonl", got))
    answered = {case.id: bool(case.recorded and case.recorded.options) for case in task.cases}
    assert answered == {"a": False, "b": True}


def replayed(files, lines, **settings):
    source = files.source("log.jsonl", lines, SCHEMA)
    return bench.run(
        {"log": "recorded", "new": lambda _: {"queue": "tech", "stars": 4}},
        task=source.task,
        questions=source.questions,
        results=files.folder / "results.jsonl",
        **settings,
    )


def test_a_log_without_times_gives_no_speed(files):
    found = replayed(
        files, [call("a"), call("b", '{"queue": "sales", "stars": 4}'), call("c", "Hi")]
    )
    assert (found.arms["log"].failed, found.arms["log"].p50_ms) == (2, None)
    assert found.pairs[0].speedup is None
    for command in ("compare", "explain", "history", "report"):
        output = ["--output", files.folder / "report.html"] * (command == "report")
        done = invoke(command, "--results", files.folder / "results.jsonl", *output)
        assert done.exit_code == 0
        assert "as fast" not in done.stdout


def test_a_logs_own_times_are_used(files):
    found = replayed(files, [call(text, latency_ms=250) for text in "abc"])
    assert found.arms["log"].p50_ms == 250


def test_recorded_needs_a_log(tmp_path):
    with pytest.raises(BenchError, match="holds no replies"):
        bench.run(["recorded"], results=tmp_path / "results.jsonl")


@pytest.mark.parametrize("is_used", [True, False])
def test_an_unused_system_prompt_is_pointed_out(files, tiny_model, caplog, is_used):
    source = files.source("log.jsonl", [{"messages": [*ASKED, SAID]}], SCHEMA)
    flags = ["--system", files.write("system.txt", "Route it.\n")] * is_used
    task = ["--task", source.task, "--questions", source.questions]
    assert invoke("run", "--dry-run", "--model", tiny_model, *task, *flags).exit_code == 0
    assert ("is not the one in the log" in caplog.text) != is_used


def test_a_printed_task_reads_back_whole(files):
    task = files.load(
        "log.jsonl", [call("a", user="u1"), call("b", "Hi", user="u2")], SCHEMA, group_column="user"
    )
    printed = "".join(f"{case.to_line()}\n" for case in task.cases)
    again = files.load("again.jsonl", printed, None)
    assert [case.to_line() for case in again.cases] == [case.to_line() for case in task.cases]
    assert again.hash == task.hash


ANSWER = {"queue": "tech", "stars": 4}
OPTIONS = {"queue": "tech", "stars": "3"}
OPTIONAL = json.dumps(
    {
        "type": "object",
        "properties": {
            "queue": {"enum": ["billing", "tech"], "default": "billing"},
            "urgent": {"type": "boolean", "default": False},
        },
    }
)
USER = ASKED[1]


def turn(role, content):
    return {"role": role, "content": content}


def tool_call(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"function": function}]}


def parts(role, **part):
    return {"role": role, "parts": [part]}


def item(phase, text):
    return {"type": "message", "phase": phase, **turn("assistant", [{"text": text}])}


TOOL_RESULT = turn("tool", "done")
SPAN = {
    "gen_ai.input.messages": json.dumps([parts("user", type="text", content="It crashes")]),
    "gen_ai.output.messages": json.dumps(
        [parts("assistant", type="tool_call", name="route", arguments=ANSWER)]
    ),
}
SHAPES = {
    "responses": {
        "request": {"model": "m", "input": "It crashes"},
        "response": {
            "output": [
                {"type": "reasoning", "summary": []},
                item("commentary", '{"queue": "billing", "stars": 1}'),
                item("final_answer", REPLY),
            ]
        },
    },
    "responses' tool": {
        "request": {"input": [USER]},
        "response": {"output": [{"type": "function_call", "name": "f", "arguments": REPLY}]},
    },
    "anthropic's look-up": {
        "request": {
            "messages": [
                USER,
                turn("assistant", [{"type": "tool_use", "name": "find", "input": {"id": 1}}]),
                turn("user", [{"type": "tool_result", "content": "gold member"}]),
            ]
        },
        "response": turn("assistant", [{"type": "thinking", "thinking": "Hm"}, {"text": REPLY}]),
    },
    "gemini": {
        "request": {"contents": [{"parts": [{"text": "It crashes"}]}]},
        "response": {
            "candidates": [
                {"content": {"parts": [{"text": "{}", "thought": True}, {"text": REPLY}]}}
            ]
        },
    },
    "gemini's tool": {
        "contents": [parts("user", text="It crashes")],
        "candidates": [{"content": parts("model", functionCall={"name": "f", "args": ANSWER})}],
    },
    "span": {"attributes": SPAN},
    "otlp": {"attributes": [{"key": k, "value": {"stringValue": v}} for k, v in SPAN.items()]},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "It crashes"}, {"from": "gpt", "value": REPLY}]
    },
    "bodies as text": {"request": json.dumps({"messages": ASKED}), "output": json.dumps(RESPONSE)},
    "no role": {"messages": ASKED, "response": {"content": [{"type": "text", "text": REPLY}]}},
    "parsed": {"messages": ASKED, "output": ANSWER},
    "look-up": {"messages": [USER, tool_call("find", {"id": 1}), TOOL_RESULT, SAID]},
    "sign-off": {"messages": [USER, CALLED, TOOL_RESULT, turn("assistant", "Routed.")]},
    "retry by tool": {"messages": [USER, tool_call("f", {"queue": "x"}), TOOL_RESULT, CALLED]},
    "retry by user": {
        "messages": [USER, turn("assistant", '{"queue": "x"}'), turn("user", "Invalid."), SAID]
    },
    "retry after prose": {
        "messages": [USER, turn("assistant", "Tech."), turn("user", "Give valid JSON."), SAID]
    },
    "prefill": {
        "messages": [USER, turn("assistant", REPLY[:11])],
        "response": turn("assistant", REPLY[11:]),
    },
    "thinking": call("It crashes", f'<think>Or {{"queue": "billing"}}?</think>\n{REPLY}'),
    "opened thinking": call("It crashes", f"Hm.</think>```json\n{REPLY}\n```"),
    "commentary": call("It crashes", f"Here you go:\n```json\n{REPLY}\n```\nAnything else?"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_final_answer_to_the_users_own_message(files, name):
    [case] = files.load("log.jsonl", [SHAPES[name]], SCHEMA).cases
    assert (case.request.state, case.recorded.options) == ("It crashes", OPTIONS)


LOOK_UP = {"type": "function", "function": {"name": "size", "parameters": json.loads(SCHEMA)}}


@pytest.mark.parametrize(
    "line",
    [
        {"messages": ASKED, "response": {"statusCode": 502}},
        {"messages": ASKED, "response": {"queue": "tech", "detail": "is full"}},
        {"messages": ASKED, "response": {"queue": "tech"}, "status": "503"},
        {"messages": ASKED, "response": 'Rejected: {"queue": "tech"}'},
        {"messages": [*ASKED, SAID], "response": None, "error": "timed out"},
        {"messages": [USER, tool_call("size", {"queue": "tech", "day": 1})]},
        {"messages": [USER, tool_call("size", {"queue": "tech"})], "tools": [LOOK_UP]},
        {"messages": [USER, SAID, tool_call("find", {"id": 1})]},
        call("It crashes", "{}"),
        call("It crashes", '<think>Perhaps {"queue": "tech"}'),
        call("It crashes", 'Either {"queue": "tech"} or {"queue": "billing"}'),
        call("It crashes", '{"about": {"queue": "tech"}'),
        call("It crashes", "```json" + "\n" * 100_000),
    ],
)
def test_what_is_no_answer_is_a_failed_case(files, line):
    recorded = files.load("log.jsonl", [call("Hello"), line], OPTIONAL).cases[1].recorded
    assert (recorded.options, bool(recorded.error)) == ({}, True)


KEYS = st.sampled_from(
    [
        "choices",
        "message",
        "role",
        "content",
        "output",
        "type",
        "text",
        "parts",
        "error",
        "body",
        "tool_calls",
        "function",
        "arguments",
        "name",
        "candidates",
        "usage",
        "status",
        "input",
    ]
)
UNRELATED = st.recursive(
    st.none() | st.integers() | st.sampled_from(["assistant", "tool_use", "tech", "{}", "{", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(value=UNRELATED)
def test_no_unrelated_json_becomes_an_answer(tmp_path_factory, value):
    lines = [
        {"messages": ASKED, "response": value},
        call("As text", json.dumps(value)),
        {"messages": [USER, tool_call("f", value)]},
        {"messages": ASKED, "response": {"choices": [{"message": value}], "usage": value}},
    ]
    task = TaskFiles(tmp_path_factory.getbasetemp()).load("log.jsonl", lines, OPTIONAL)
    assert [case.recorded.options for case in task.cases] == [{}] * len(lines)


def test_a_conversation_is_a_state_without_the_shared_examples(files):
    example = [turn("user", "A fee"), turn("assistant", '{"queue": "billing", "stars": 1}')]
    talk = [USER, turn("assistant", "Which account?"), turn("user", "It is 1234")]
    again = [USER, SAID, turn("user", "Please try again, I get an error")]
    lines = [{"messages": [ASKED[0], *example, *said, SAID]} for said in (talk, [USER], again)]
    states = [case.request.state for case in files.load("log.jsonl", lines, SCHEMA).cases]
    assert states == [talk, "It crashes", again]
    assert files.load("one.jsonl", [{"messages": talk}], SCHEMA).cases[0].request.state == talk


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"when": "2026-01-02", "job": {"mail": text}, "model": {"result": ANSWER}},
        lambda text: {"system": "Route it well.", "prompt": text, "answer": REPLY},
        lambda text: {"attributes": {"llm.input": json.dumps({"q": text}), "llm.output": REPLY}},
        lambda text: {"trace": [{"chat": [ASKED[0], turn("user", text)]}, {"got": RESPONSE}]},
        lambda text: {
            "state": "done",
            "asked": {"messages": [turn("user", text)]},
            "got": RESPONSE,
        },
        lambda text: {"messages": [turn("user", text)], "meta": {"routed": ANSWER}},
    ],
)
def test_an_unknown_shape_is_refused_with_the_paths_that_read_it(files, shape):
    texts = ["It crashes", "No sound"]
    lines = [shape(text) | {"api_key": "top secret"} for text in texts]
    refusal = files.refusal("log.jsonl", lines, SCHEMA)
    hints = [
        shlex.split(line.partition("  finds ")[0])
        for line in reversed(re.findall(r"(?m)^  --.*", refusal))
    ]
    paths = {flag[2:].replace("-", "_"): path for flag, path in hints}
    cases = files.load("log.jsonl", lines, SCHEMA, **paths).cases
    assert [(case.request.state, case.recorded.options) for case in cases] == [
        (text, OPTIONS) for text in texts
    ]
    assert "secret" not in refusal


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"state_path": "a..b"}, "--state-path 'a..b' is not JMESPath"),
        ({"state_path": "nowhere"}, "--state-path messages"),
        ({"state_path": "messages[0].role"}, "the same state in every call"),
        ({"reply_path": "nowhere"}, "has nothing at --reply-path"),
    ],
)
def test_a_wrong_path_is_refused(files, paths, message):
    assert message in files.refusal("log.jsonl", list(map(call, "abcd")), SCHEMA, **paths)


def test_a_streamed_reply_is_not_taken_for_a_failure(files):
    line = {"messages": ASKED, "response": [{"choices": [{"delta": {"content": "{"}}]}]}
    assert "chunks of a stream" in files.refusal("log.jsonl", [line], SCHEMA)


def test_a_few_odd_lines_are_skipped_only_in_a_long_log(files):
    odd = ['{"event": "started"}', '{"messages": [{"role": "us', '"ping"']
    calls = [json.dumps(call(f"FieldError {number}")) for number in range(40)]
    task = files.load("log.jsonl", "\n".join([odd[0], *calls, *odd[1:]]), SCHEMA)
    assert len(task.cases) == 40
    assert any(note.startswith("Skipped 3 unreadable lines") for note in task.notes)
    assert "3 errors" in files.refusal("log.jsonl", "\n".join([*calls[:3], *odd]), SCHEMA)


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        (
            {"custom_id": "a", "params": {"messages": ASKED}},
            {"custom_id": "a", "result": {"type": "succeeded", "message": SAID}},
        ),
        (
            {"key": "a", "request": SHAPES["gemini"]["request"]},
            {"key": "a", "response": SHAPES["gemini"]["response"]},
        ),
    ],
)
def test_other_vendors_batches(files, sent, got):
    task = files.load("in.jsonl", [sent], SCHEMA, replies=files.write("out.jsonl", [got]))
    assert task.cases[0].recorded.options == OPTIONS


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": 20},
        {"input_tokens": "100", "input_tokens_details": {"cached_tokens": 95}, "output_tokens": 20},
        {"promptTokenCount": 100, "cachedContentTokenCount": 95}
        | {"candidatesTokenCount": 8, "thoughtsTokenCount": 12},
    ],
)
def test_cached_and_thinking_tokens_count(files, usage):
    logged = files.load("log.jsonl", [call("a", usage=usage)], SCHEMA).cases[0].recorded
    assert (logged.prompt_tokens, logged.cached_tokens, logged.generated_tokens) == (100, 95, 20)


def test_a_cache_hit_is_marked_and_needs_no_latency(files):
    lines = [call("a", latency_ms=300, cache_hit=False), call("b", cache_hit=True)]
    arms = parse_arms(["recorded"])
    cases = answerable(files.load("log.jsonl", lines, SCHEMA), arms).cases
    assert [open_backend(arms[0]).replay(case).cache_hit for case in cases] == [False, True]
    assert cases[0].recorded.latency_ms == 300


def test_the_schema_may_come_from_the_log(files):
    other = {"name": "find", "input_schema": json.loads(OPTIONAL)}
    formats = [
        {"response_format": {"json_schema": {"schema": json.loads(SCHEMA)}}, "tools": [other]},
        {"tools": [other, LOOK_UP], "tool_choice": {"function": {"name": "size"}}},
    ]
    lines = [call(text, **more) for text, more in zip("ab", formats, strict=True)]
    task = files.load("log.jsonl", lines, None)
    assert (task.schema, task.cases[1].recorded.options) == (json.loads(SCHEMA), OPTIONS)
    assert "line 3: its schema" in files.refusal(
        "t.jsonl", [*lines, call("c", tools=[other])], None
    )
    assert "--questions" in files.refusal("t.jsonl", [call("a")], None)


PINNED = [
    call("Café, it crashes", latency_ms=250),
    call("A fee", '{"queue": "sales", "stars": 4}', latency_ms=120.5),
    call("Hello", '{"queue": "tech"}', latency_ms=90),
    call("Hello?", "Sorry.", latency_ms=80),
    {"messages": ASKED, "response": {"error": {"message": "busy"}}, "latency_ms": 5},
    call("Slow", usage={"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}),
]


def test_hashes_are_those_of_release_0_2_0(files):
    task = files.load("log.jsonl", PINNED, SCHEMA)
    assert (task.hash, case_hash(task.cases[0])) == ("1e6838704ff897cb", "aa32339de4c8dcc1")
    assert task.cases[1].recorded.error.endswith("it is 'sales'")


def test_a_log_reads_the_same_however_it_is_saved(files):
    lines = [
        line | {"latency_ms": str(line["latency_ms"])} if "latency_ms" in line else line
        for line in PINNED
    ]
    text = "".join(json.dumps(line, ensure_ascii=False) + "\r\n" for line in lines)
    cells = [{key: json.dumps(value) for key, value in line.items()} for line in PINNED]
    saved = {
        "bom.jsonl": text.encode("utf-8-sig"),
        "wide.jsonl": text.encode("utf-16"),
        "array.json": json.dumps({"export": {"calls": lines}}, indent=2),
        "cells.csv": pd.DataFrame(cells).to_csv(index=False),
    }
    expected = files.load("log.jsonl", PINNED, SCHEMA).hash
    hashes = {name: files.load(name, content, SCHEMA).hash for name, content in saved.items()}
    assert hashes == dict.fromkeys(saved, expected)
