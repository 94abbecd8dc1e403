"""Logs of chat calls as tasks, and the arm that answers from them."""

import json

import pytest
from tracked_runs import invoke

import bench
from bench.errors import BenchError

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
    assert "log of another time" in str(found)


def test_recorded_needs_a_log(tmp_path):
    with pytest.raises(BenchError, match="holds no replies"):
        bench.run(["recorded"], results=tmp_path / "results.jsonl")


@pytest.mark.parametrize("is_used", [True, False])
def test_an_unused_system_prompt_is_pointed_out(files, tiny_model, caplog, is_used):
    source = files.source("log.jsonl", [{"messages": [*ASKED, SAID]}], SCHEMA)
    flags = ["--system", files.write("system.txt", "Route it.\n")] * is_used
    task = ["--task", source.task, "--questions", source.questions]
    assert invoke("run", "--dry-run", "--model", tiny_model, *task, *flags).exit_code == 0
    assert ("system prompt that is not used" in caplog.text) != is_used


def test_a_printed_task_reads_back_whole(files):
    task = files.load(
        "log.jsonl", [call("a", user="u1"), call("b", "Hi", user="u2")], SCHEMA, group_column="user"
    )
    printed = "".join(f"{case.to_line()}\n" for case in task.cases)
    assert files.load("again.jsonl", printed, None).cases == task.cases
