"""`bench fit --certify` on invented logs."""

import json
from dataclasses import replace

import pytest
from certificate_trials import certified, measure, serve, trial
from certified import calls, certify, figures, with_system, write_log
from traffic_worlds import SCHEMA, WORLDS, World

import bench
from bench.fitting.folder import read_manifest
from bench.fitting.traffic import read_traffic
from bench.settings.model import TaskSettings


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "heads"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.engines
@pytest.mark.parametrize("name", WORLDS)
def test_the_budget_holds_on_the_traffic_that_follows(name):
    alone, changed = trial(name, 1, 0.05)
    assert changed <= 0.05
    assert alone > 0.5


def test_a_conversation_lies_on_one_side_and_no_later_call_is_left_out(log):
    made = calls(800, "conversations")
    made = [replace(call, has_failed=number % 50 == 0) for number, call in enumerate(made)]
    traffic = read_traffic(TaskSettings(task=str(write_log(log, made))), 0.05, None)

    def openings(cases):
        return {made[int(case.id)].request["messages"][1]["content"] for case in cases}

    assert openings(traffic.earlier).isdisjoint(openings(traffic.later))
    new = [
        call for call in made if call.request["messages"][1]["content"] in openings(traffic.later)
    ]
    assert len(new) == len(traffic.later) > 350
    assert sum(bool(case.recorded.error) for case in traffic.later) >= 7


def test_a_served_log_is_certified_on_its_recent_calls_and_learns_from_the_rest(log):
    lines = [json.loads(line) for line in write_log(log, calls(1200)).read_text().splitlines()]
    for number, line in enumerate(lines[300:]):
        line["x_served"] = {"draw": number % 50 / 50, "sample_rate": 0.02}
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    traffic = read_traffic(TaskSettings(task=str(log)), 0.05, None)
    assert [int(case.id) for case in traffic.later] == list(range(600, 1200, 50))
    assert int(traffic.earlier[-1].id) == 599
    needed = bench.fit(str(log), certify="5%", output=log.with_name("heads")).figures
    assert needed["certificate"]["more_calls_needed"] == 2 * (59 - 12) * 50


def test_a_common_message_whose_answer_changed_is_not_certified(log, folder):
    world = World("heavy hitter", 0)
    write_log(log, world.calls(800, changes_at=700))
    done = certify(log, folder)
    assert world.heavy_hitter in log.read_text()
    assert (done.exit_code, folder.exists()) == (3, False)
    assert "the traffic has changed" in done.text


@pytest.mark.engines
def test_a_plan_in_the_prompt_is_learned_and_a_new_one_is_forwarded(log):
    world = World("template", 0)
    heads = certified(write_log(log, world.calls(1600)), 0.1, "tfidf")
    following = list(world.calls(1500))
    platinum = [call for call in following if call.team == "concierge"]
    assert measure(heads, following)[0] > 0.6
    assert measure(heads, platinum)[1] < 0.2
    system = following[0].request["messages"][0]["content"]
    assert measure(heads, [with_system(following[0], f"{system}x")]) == (0, 0)


def test_a_short_log_says_how_many_more_calls_would_do(log, folder):
    done = certify(write_log(log, calls(100)), folder, budget="2%")
    assert (done.exit_code, folder.exists()) == (3, False)
    assert "takes at least 198 more calls" in done.text
    in_python = bench.fit(str(log), certify="2%", output=folder)
    assert in_python.figures["certificate"]["more_calls_needed"] == 198


@pytest.mark.engines
def test_certified_heads_give_way_only_to_certified_heads_that_are_no_worse(log, folder):
    assert figures(write_log(log, calls(1200)), folder)["saved"]
    before = contents(folder)
    worse = figures(log, folder, "--limit", "60")
    assert (worse["saved"], worse["in_force"]) == (False, True)
    assert worse["old_share"] > worse["share"]
    with pytest.raises(bench.BenchError, match="holds certified heads"):
        bench.fit(str(log), output=folder, features="tfidf")
    assert contents(folder) == before
    assert figures(log, folder, budget="5%")["saved"], "a tighter budget needs a new certificate"


@pytest.mark.engines
def test_an_older_schema_is_left_out_and_another_kind_can_be_named(log, folder):
    def asking(name, **properties):
        schema = SCHEMA | {"properties": properties, "required": [*properties]}
        return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}

    wider = {"type": "string", "enum": [*SCHEMA["properties"]["team"]["enum"], "sales"]}
    new = calls(500, response_format=asking("Route", team=wider))
    spam = calls(50, response_format=asking("Spam", spam={"type": "boolean"}))
    write_log(log, [*calls(900), *new[:250], *spam, *new[250:]])
    done = certify(log, folder)
    assert "sales" in read_manifest(folder).questions["team"].options
    assert "900 calls with an older schema or prompt" in done.text
    assert "--split, and another --output: Spam (50 calls)" in done.text
    with pytest.raises(bench.BenchError, match="Did you mean 'Spam'"):
        certify(log, folder, "--split", "Spma")


@pytest.mark.engines
def test_a_noisy_router_is_named_with_what_other_budgets_give(log, folder):
    made = calls(150) * 6
    noisy = [replace(c, team="faults") if n % 7 == 0 else c for n, c in enumerate(made)]
    done = certify(write_log(log, noisy), folder, budget="2%")
    assert "disagrees with itself on 2" in done.text
    assert "With other budgets" in done.text


@pytest.mark.engines
def test_a_served_log_is_no_outage_and_a_refit_on_it_is_no_worse(log, folder, tmp_path):
    world = World("plain", 0)
    heads = certified(write_log(log, world.calls(800)), 0.1, "tfidf")
    served = tmp_path / "served.jsonl"
    serve(heads, world.calls(2000), served)
    found = bench.run(["recorded"], task=str(served), results=tmp_path / "results.jsonl")
    assert found.arms["recorded"].failed == 0
    assert 15 < found.arms["recorded"].cases < 80, "only the audit's sample is fair"
    again = figures(log, folder, "--task", str(served))
    assert again["in_force"]
    assert read_manifest(folder).certificate.share >= again["old_share"]


@pytest.mark.engines
def test_a_question_with_one_answer_is_certified_as_a_constant(log, folder):
    properties = SCHEMA["properties"] | {"unsafe": {"type": "boolean"}}
    schema = {"name": "Route", "schema": SCHEMA | {"properties": properties}}
    made = calls(600, response_format={"type": "json_schema", "json_schema": schema})
    lines = [json.loads(call.line) for call in made]
    for number, line in enumerate(lines):
        message = line["response"]["choices"][0]["message"]
        unsafe = number > 300 and number % 3 == 0
        message["content"] = json.dumps(json.loads(message["content"]) | {"unsafe": unsafe})
    log.write_text("".join(json.dumps(line) + "\n" for line in lines[:300]))
    assert figures(log, folder, budget="20%")["saved"]
    assert read_manifest(folder).certificate.constants == {"unsafe": "false"}
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert figures(log, folder.with_name("other"), budget="20%")["share"] < 0.6


def test_a_table_cannot_be_certified(tmp_path, folder):
    (table := tmp_path / "cases.csv").write_text("text,team\nhello,billing\n")
    with pytest.raises(bench.BenchError, match="needs a log of chat calls"):
        certify(table, folder)
