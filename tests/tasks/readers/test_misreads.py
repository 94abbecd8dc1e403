"""Files in which the reader must not choose for the user, or drop something in silence."""

import json
from datetime import UTC, datetime

import pytest

TEAM = json.dumps({"type": "object", "properties": {"team": {"enum": ["billing", "tech"]}}})
TEXTS = ["I was charged twice today.", "The app crashes on start.", "Where is my invoice now?"]
TEAMS = ["billing", "tech", "billing"]
PAIRS = list(zip(TEXTS, TEAMS, strict=True))
REMARKS = ["Written on a phone", "Sent from the web form", "Taken down by an agent"]


def said(role, text):
    return {"role": role, "content": text}


def answer(team):
    return said("assistant", json.dumps({"team": team}))


def call(text, team, **more):
    reply = {"choices": [{"message": answer(team)}]}
    return {"request": {"messages": [said("user", text)]}, "response": reply, **more}


def calls(**more):
    return [call(text, team, **more) for text, team in PAIRS]


def states(task):
    return [case.request.state for case in task.cases]


def first_hints(refusal):
    """The best path of each kind that a refusal suggests, as settings."""
    lines = [line.split("    finds")[0].split(maxsplit=1) for line in refusal.splitlines()[::-1]]
    return {flag[2:].replace("-", "_"): path.strip("'") for flag, path in lines if "--" in flag}


def two_columns(first, second):
    return [{first: text, second: remark} for text, remark in zip(TEXTS, REMARKS, strict=True)]


@pytest.mark.parametrize(
    "names",
    [("question", "description"), ("input", "note"), ("text", "body"), ("query", "message")],
)
def test_two_columns_of_sentences_are_refused_by_name(files, names):
    refusal = files.refusal("t.jsonl", two_columns(*names), TEAM)
    assert f"'{names[0]}', '{names[1]}'" in refusal


@pytest.mark.parametrize("name", ["text", "Message", "user_message", "state"])
def test_a_name_that_means_the_message_decides(files, name):
    assert states(files.load("t.jsonl", two_columns(name, "description"), TEAM)) == TEXTS


def test_a_reply_is_not_taken_only_because_the_message_is_short(files):
    rows = [{"term": text.split()[1], "llm_reasoning": text} for text in TEXTS]
    assert "'llm_reasoning', 'term'" in files.refusal("t.jsonl", rows, TEAM)


def test_a_status_called_state_is_not_taken_beside_the_text(files):
    rows = [{"state": "open", "text": text} for text in TEXTS]
    assert states(files.load("t.jsonl", rows, TEAM)) == TEXTS


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("__label__{team} {text}", "fastText"),
        ('{text} => {{"team": "{team}"}}', "own answer"),
        ("User: {text}\nAssistant: That is for {team}.", "transcript"),
        ("<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n{team}", "transcript"),
        ("[INST] {text} [/INST] {team}", "transcript"),
        ("{text} Label: {team}", "holds its label"),
        ("Q: {text}\nA: {team}", "holds its label"),
        ('routed text="{text}" predicted={team} ms=5', "holds its label"),
        ("[{team}] {text}", "holds its label"),
    ],
)
def test_a_state_that_holds_its_answer_is_refused(files, form, cause):
    rows = [{"text": form.format(text=text, team=team), "team": team} for text, team in PAIRS]
    assert cause in files.refusal("t.jsonl", rows, TEAM)


@pytest.mark.parametrize(
    "form",
    [
        "User: Hello\nAssistant: How can I help?\nUser: {text}",
        "User: {text}\nAssistant:",
        '{text} Reply like {{"team": "tech"}}',
        "{text} I think it is {team}",
    ],
)
def test_a_state_that_only_looks_so_is_kept(files, form):
    texts = [form.format(text=text, team=team) for text, team in PAIRS]
    rows = [{"text": text, "team": "tech"} for text in texts]
    assert states(files.load("t.jsonl", rows, TEAM)) == texts


def test_a_transcript_is_a_state_if_the_user_names_its_column(files):
    rows = [{"text": f"User: {text}\nAssistant: Sorry to hear it."} for text in TEXTS]
    assert len(files.load("t.jsonl", rows, TEAM, state_columns=["text"]).cases) == 3


PREFIXED = [f"[INFO] 2026-05-01 router {json.dumps(line)}\n" for line in calls()]
EARLIER = [said("user", "Hello, is anyone there?"), answer("tech")]
UNKNOWN_SHAPES = {
    "prefix.jsonl": [{"message": line} for line in PREFIXED],
    "prefix.log": "Starting the router\n" + "".join(PREFIXED),
    "suffix.log": "".join(f"{line.strip()} [trace=1]\n" for line in PREFIXED),
    "two.log": "".join(
        f"INFO in={json.dumps(line['request'])} out={json.dumps(line['response'])}\n"
        for line in calls()
    ),
    "arguments.jsonl": [
        {
            "input": [said("user", text)],
            "output": said("assistant", "")
            | {"more": {"tool_calls": [{"function": {"arguments": answer(team)["content"]}}]}},
        }
        for text, team in PAIRS
    ],
    "tools.jsonl": [
        row
        for text, team in PAIRS
        for row in (
            {"kind": "TOOL", "in": f"look up {text}", "out": "no orders found"},
            {"kind": "LLM", "in": text, "out": {"team": team}, "output_tokens": 5},
        )
    ],
}


@pytest.mark.parametrize("name", UNKNOWN_SHAPES)
def test_the_first_suggested_paths_read_every_call(files, name):
    refusal = files.refusal(name, UNKNOWN_SHAPES[name], TEAM)
    task = files.load(name, UNKNOWN_SHAPES[name], TEAM, **first_hints(refusal))
    assert [(case.request.state, case.recorded.options["team"]) for case in task.cases] == PAIRS


def test_no_single_turn_of_a_conversation_is_suggested(files):
    rows = [
        {"in": {"turns": [*EARLIER * row, said("user", text)]}, "out": answer(team)}
        for row, (text, team) in enumerate(PAIRS)
    ]
    refusal = files.refusal("log.jsonl", rows, TEAM)
    assert first_hints(refusal) == {"state_path": "in.turns", "reply_path": "out"}
    assert "turns[" not in refusal


def test_a_logged_call_is_no_state_whatever_the_flags(files):
    rows = [{"message": line} for line in PREFIXED]
    paths = {"state_path": "message", "reply_path": "from_json(message).response"}
    for flags in ({"state_columns": ["message"]}, paths):
        assert "whole logged call" in files.refusal("log.jsonl", rows, TEAM, **flags)


def test_a_reply_that_is_not_found_is_not_called_a_failure(files):
    lines = [*calls(), call("Hello there", "tech") | {"response": said("assistant", "")}]
    error = files.load("log.jsonl", lines, TEAM).cases[-1].recorded.error
    assert error == "no reply was found in the logged call"


NOON = datetime(2026, 1, 25, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "given",
    [
        *("2026-01-25 12:00:00 UTC", "2026-01-25 13:00:00+01", "1/25/2026 12:00 PM"),
        *(
            "25.01.2026 12:00",
            "Sun Jan 25 2026 13:00:00 GMT+0100 (CET)",
            "2026-01-25 07:00 EST",
            "Sun, 25 Jan 2026 12:00:00 GMT",
            NOON,
            str(int(NOON * 1e9)),
        ),
    ],
)
def test_a_date_is_read_as_people_save_it(files, given):
    task = files.load("t.csv", f'text,Created At\n{TEXTS[0]},"{given}"\n', TEAM)
    assert task.cases[0].time == NOON


def test_one_date_settles_the_order_of_day_and_month_for_all(files):
    rows = [{"text": TEXTS[0], "date": date} for date in ("03/04/2026", "25/04/2026", "2026-04-05")]
    times = [case.time for case in files.load("t.jsonl", rows, TEAM).cases]
    assert [f"{datetime.fromtimestamp(time, UTC):%m-%d}" for time in times] == [
        *("04-03", "04-25", "04-05")
    ]


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["03/04/2026", "05/04/2026"], "which number is the day"),
        (["25/04/2026", "04/25/2026"], "which number is the day"),
        (["26/03/10", "26/03/11"], "which number is the day"),
        (["yesterday", "10:30"], "'yesterday' in 'date' is not a date"),
    ],
)
def test_a_date_that_cannot_be_read_is_reported(files, dates, cause):
    task = files.load("t.jsonl", [{"text": TEXTS[0], "date": date} for date in dates], TEAM)
    assert [case.time for case in task.cases] == [None, None]
    assert cause in " ".join(task.notes)


@pytest.mark.parametrize(
    "more",
    [
        {"x_served": {"time": "2026-01-25T12:00:00Z"}},
        {"response": {"createTime": "2026-01-25T12:00:00Z", "message": answer("tech")}},
        {"response": {"body": {"created": NOON, "message": answer("tech")}}},
    ],
)
def test_a_calls_time_may_stand_inside_it(files, more):
    assert files.load("log.jsonl", calls(**more), TEAM).cases[0].time == NOON


@pytest.mark.parametrize(
    ("more", "latency_ms"),
    [
        ({"delay_ms": 800}, 800),
        ({"requestDurationMs": 800}, 800),
        ({"LATENCY_SECONDS": 0.8}, 800),
        ({"Response Time (ms)": 800}, 800),
        ({"metrics": {"latencyMs": 800}}, 800),
        ({"upstream_latency_ms": 700, "total_duration_ms": 800}, 800),
        ({"time_to_first_token_ms": 90, "queue_time_ms": 5, "timeout_ms": 9000}, None),
        ({"embedding_latency_ms": 20, "router_latency_ms": 800}, 800),
        ({"resolution_time_seconds": 9, "retrieval": {"latency_ms": 5}}, None),
        ({"time_ms": NOON * 1000, "durations": 3}, None),
    ],
)
def test_a_latency_is_any_key_with_a_duration_and_its_unit(files, more, latency_ms):
    assert files.load("log.jsonl", calls(**more), TEAM).cases[0].recorded.latency_ms == latency_ms


def test_a_date_and_a_latency_are_found_beside_the_request(files):
    lines = [f"INFO {json.dumps(line)}\n" for line in calls(timestamp=NOON, took_ms=80)]
    paths = {"state_path": "from_json(line).request", "reply_path": "from_json(line).response"}
    task = files.load("app.log", "".join(lines), TEAM, **paths)
    assert (task.cases[0].time, task.cases[0].recorded.latency_ms) == (NOON, 80)
    assert "3 of 3 calls have their latency from 'took_ms'." in task.notes


@pytest.mark.parametrize("cell", ["['a' 'c']", "[a, c]", "{a,c}", "{'c', 'a'}"])
def test_a_list_is_read_as_numpy_spark_and_postgres_write_it(files, cell):
    labels = {"type": "array", "items": {"enum": ["a", "b", "c"]}}
    schema = json.dumps({"type": "object", "properties": {"tags": labels}})
    task = files.load("t.csv", f'text,tags\n{TEXTS[0]},"{cell}"\n', schema)
    assert list(task.cases[0].gold.values()) == [True, False, True]


def any_value(value):
    if isinstance(value, dict):
        pairs = [{"key": key, "value": any_value(item)} for key, item in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [*map(any_value, value)]}}
    return {"stringValue": value}


def span(name, operation, text, team, **more):
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.input.messages": [said("user", text)],
        "gen_ai.output.messages": [answer(team)],
    }
    times = {"startTimeUnixNano": str(int(NOON * 1e9)), "endTimeUnixNano": f"{int(NOON)}250000000"}
    pairs = any_value(attributes)["kvlistValue"]["values"]
    return {"spanId": name, "attributes": pairs, **times, **more}


def test_only_a_models_own_spans_are_calls(files):
    spans = [
        each
        for text, team in PAIRS
        for each in (
            span(f"agent {text}", "invoke_agent", text, team),
            span(f"framework {text}", "chat", text, team),
            span(text, "chat", text, team, parentSpanId=f"framework {text}"),
        )
    ]
    task = files.load("t.jsonl", [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}], TEAM)
    assert [case.id for case in task.cases] == states(task) == TEXTS
    assert {(case.time, case.recorded.latency_ms) for case in task.cases} == {(NOON, 250)}


@pytest.mark.parametrize("questions", [TEAM, "team: {type: choice, criteria: [billing, tech]}"])
@pytest.mark.parametrize("gold", [["tech"], "['tech']", '["tech"]'])
def test_a_list_of_one_item_is_that_item(files, questions, gold):
    task = files.load("t.jsonl", [{"text": TEXTS[0], "team": gold}], questions)
    assert task.cases[0].gold == {"team": "tech"}


@pytest.mark.parametrize("gold", [[0, 0, 1], [1, 0, 1], "0,1,0", [False, True, False]])
def test_a_row_of_zeros_and_ones_is_never_a_list_of_members(files, gold):
    labels = {"type": "array", "items": {"enum": [0, 1, 2]}}
    schema = json.dumps({"type": "object", "properties": {"labels": labels}})
    rows = [{"text": TEXTS[0], "labels": [0, 1]}, {"text": TEXTS[1], "labels": gold}]
    refusal = files.refusal("t.jsonl", rows, schema)
    assert "line 2" in refusal
    assert "line 1" not in refusal
    assert "zeros and ones" in refusal
