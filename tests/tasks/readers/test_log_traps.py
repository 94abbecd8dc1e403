"""Logs that a reader could misread in silence."""

import json

import pandas as pd
import pytest

from bench.chat import final_output, turns_of
from bench.core.errors import BenchError, CaseError
from bench.schema import Schema

PARAMETERS = {"type": "object", "properties": {"queue": {"enum": ["billing", "tech"]}}}
SCHEMA = json.dumps(PARAMETERS)
TOOL = {"type": "function", "function": {"name": "route", "parameters": PARAMETERS}}
TECH, BILLING = '{"queue": "tech"}', '{"queue": "billing"}'


def messages(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def calling(**arguments):
    calls = [{"function": {"name": name, "arguments": text}} for name, text in arguments.items()]
    return {"role": "assistant", "tool_calls": calls}


def load(files, *lines, schema=SCHEMA):
    return files.load("log.jsonl", list(lines), schema)


def answers(task):
    return [case.recorded.options.get("queue") for case in task.cases]


def test_only_the_named_tool_answers(files):
    replies = [
        [calling(notify=BILLING)],
        [calling(route=TECH, notify=BILLING)],
        [calling(route=TECH), {"role": "tool", "content": "ok"}, calling(notify=BILLING)],
    ]
    lines = [{"messages": [*messages(f"case {n}"), *reply]} for n, reply in enumerate(replies)]
    assert answers(load(files, *lines, schema=json.dumps(TOOL))) == [None, "tech", "tech"]


def test_a_tool_that_the_request_never_offered_is_no_answer():
    schema = Schema.read(PARAMETERS)
    both = turns_of(calling(route=TECH, notify=BILLING))
    assert final_output(both, schema, tools=[TOOL]) == {"queue": "tech"}
    with pytest.raises(CaseError, match="another tool"):
        final_output(turns_of(calling(notify=BILLING)), schema, tools=[TOOL])


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"choices": [{"message": {"content": TECH}, "finish_reason": "length"}]}, "cut off"),
        ({"choices": [{"message": {"content": TECH}, "finish_reason": "content_filter"}]}, "refus"),
        ({"role": "assistant", "content": TECH, "stop_reason": "max_tokens"}, "cut off"),
        (
            {"candidates": [{"content": {"parts": [{"text": TECH}]}, "finishReason": "SAFETY"}]},
            "refus",
        ),
    ],
)
def test_an_unfinished_reply_is_no_answer(files, response, cause):
    [case] = load(files, {"messages": messages("It crashes"), "response": response}).cases
    assert cause in case.recorded.error


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (f"I can't help with that. A reply would look like: {TECH}", None),
        (f"Something like {TECH} would be a guess.", None),
        (f"Here you go: {TECH} Hope that helps.", "tech"),
    ],
)
def test_quoted_json_is_no_answer(files, reply, answer):
    assert answers(load(files, {"messages": messages("It crashes", reply)})) == [answer]


def test_retries_are_told_from_the_users_turns_and_counted(files):
    users = "Now the import says my file is not valid JSON"
    feedback = "Validation feedback:\nPlease use a tool.\n\nFix the errors and try again."
    task = load(
        files,
        {"messages": messages("A fee", BILLING, users, TECH)},
        {"messages": messages("It crashes", "That sounds technical.", feedback, TECH)},
    )
    assert [case.request.state for case in task.cases] == [
        messages("A fee", BILLING, users),
        "It crashes",
    ]
    assert any(note.startswith("1 of 2 calls end in a retry") for note in task.notes)


def test_a_table_of_python_reprs_is_refused(files):
    table = pd.DataFrame({"messages": [messages("It crashes", TECH), messages("A fee", BILLING)]})
    with pytest.raises(BenchError, match="'messages' holds Python's reprs"):
        files.load("log.csv", table.to_csv(index=False), SCHEMA)


def test_a_system_prompt_that_varies_is_pointed_out(files):
    lines = [
        {"messages": [{"role": "system", "content": f"Plan: {plan}"}, *messages(plan, TECH)]}
        for plan in ("free", "paid")
    ]
    assert any("system prompt differs" in note for note in load(files, *lines).notes)


def test_a_call_without_the_examples_leaves_them_examples(files):
    lines = [{"messages": messages("A fee", BILLING, text, TECH)} for text in "abc"]
    task = load(files, {"messages": messages("d", TECH)}, *lines)
    assert [case.request.state for case in task.cases] == ["d", "a", "b", "c"]


def test_absent_optional_fields(files):
    schema = """
type: object
properties:
  queue: {enum: [billing, tech]}
  urgent: {type: boolean, default: yes}
"""
    lines = [{"messages": messages("a", TECH)}, {"messages": messages("b", '{"urgent": false}')}]
    first, second = load(files, *lines, schema=schema).cases
    assert first.recorded.options == {"queue": "tech", "urgent": "true"}
    assert "no 'queue'; the field is optional and has no default" in second.recorded.error


def test_a_latency_is_read_or_reported(files):
    lines = [{"messages": messages(ms, TECH), "latency_ms": ms} for ms in ("812,5", "1,200")]
    task = load(files, *lines)
    assert [case.recorded.latency_ms for case in task.cases] == [812.5, None]
    assert "1 of 2 calls have no latency, because the logged one is not a number." in task.notes


@pytest.mark.parametrize("exports", [1, 2])
def test_an_otlp_export_is_read(files, exports):
    def export(text):
        sides = zip(("input", "output"), messages(text, TECH), strict=True)
        attributes = [
            {"key": f"gen_ai.{side}.messages", "value": {"stringValue": json.dumps([message])}}
            for side, message in sides
        ]
        times = {"startTimeUnixNano": "1000000000", "endTimeUnixNano": "1250000000"}
        spans = [
            {"spanId": "db", "attributes": []},
            {"spanId": text, "attributes": attributes, **times},
        ]
        return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}

    task = load(files, *map(export, "ab"[:exports]))
    assert answers(task) == ["tech"] * exports
    assert (task.cases[0].request.state, task.cases[0].recorded.latency_ms) == ("a", 250)


def test_responses_are_chained_by_their_ids(files):
    def line(name, previous, given, reply):
        request = {"model": "m", "input": given, "previous_response_id": previous}
        output = [{"type": "message", "role": "assistant", "content": reply}]
        return {"request": request, "response": {"id": name, "output": output}}

    result = [{"type": "function_call_output", "call_id": "1", "output": "paid"}]
    task = load(
        files,
        line("r1", None, "It crashes", "Which order?"),
        line("r2", "r1", "483920", ""),
        line("r3", "r2", result, TECH),
    )
    assert task.cases[2].request.state == messages("It crashes", "Which order?", "483920")
    assert answers(task)[2] == "tech"
