"""The method `schema` from a task's file to the verdict, on real engines."""

import json

import pytest
from in_process_arms import opened
from typer.testing import CliRunner

from bench.cli import app
from bench.core.errors import BenchError
from bench.core.hashing import hash_value
from bench.core.questions import Choice, Request
from bench.settings.model import TaskSettings
from bench.tasks import load_task


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


SHORT = {"type": "string", "minLength": 6, "maxLength": 12}
ROUTE = record(reason=SHORT, queue={"enum": ["billing", "sales"]}, urgent={"type": "boolean"})
ENGINES = ["guidance", "outlines", "xgrammar", "xgrammar+gguf", "llamacpp+gguf"]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout if "--json" in arguments else " ".join(done.output.split())

    return invoke


def write_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def case_rows(folder, number):
    (file,) = folder.rglob(f"*-{number}.jsonl")
    rows = map(json.loads, file.read_text().splitlines())
    return [row for row in rows if row["kind"] == "case"]


def test_a_readout_beside_it_is_said_to_answer_only_some_fields(bench, tmp_path, tiny_model):
    gold = {"reason": "a private note", "queue": "sales"}
    task = write_lines(tmp_path / "t.jsonl", [{"state": text, "gold": gold} for text in "abc"])
    schema = write_lines(tmp_path / "route.json", [ROUTE])
    printed = bench(
        *("run", "--task", task, "--questions", schema, "--model", tiny_model),
        *("--backend", "decision,label=readout", "--backend", "guidance:schema,label=writer"),
        *("--backend", "guidance:schema,label=twin"),
    )
    assert "readout answers 2 of 3 fields, and writer spent" in printed

    row = case_rows(tmp_path, 2)[0]
    assert [*row["types"].items()] == [("reason", "free"), ("queue", "choice"), ("urgent", "noul")]
    assert row["gold"] == {"queue": "sales", "reason": hash_value("a private note")}
    assert len(row["answers"]["reason"]["free"]) == 16
    assert not row.get("generated_ids")
    assert not row.get("grammars")
    assert row["case_hash"] == case_rows(tmp_path, 1)[0]["case_hash"]

    verdict = json.loads(bench("compare", "--baseline", "writer", "--json"))
    readout, twin = verdict["pairs"][:2]
    assert (readout["questions"], readout["left_out"]) == (6, ["reason"])
    assert (readout["fields"]["answered"], readout["fields"]["fields"]) == (2, 3)
    assert readout["speedup"] is not None
    assert (twin["questions"], twin["agreement"], twin["same_prompt"]) == (9, 1, True)
    assert (twin["fields"], twin["left_out"]) == (None, [])
    generation = verdict["arms"][1]["generation"]
    assert (generation["valid_share"], len(generation["grammars"])) == (1, 1)
    lenient = bench("compare", "--baseline", "writer", "--max-accuracy-drop", "100%")
    assert "to readout? Yes, for 2 of 3 fields." in lenient

    assert "readout answers 2 of 3 fields" in bench(
        *("sweep", "parallel", "--values", "1", "--cases", "2", "--task", task),
        *("--questions", schema, "--model", tiny_model),
        *("--backend", "decision,label=readout", "--backend", "guidance:schema"),
    )


def test_own_schemas_compile_on_the_clock_and_fail_in_three_ways(bench, tmp_path, tiny_model):
    schemas = [
        record(note=SHORT),
        record(note=SHORT),
        record(note={"type": "string", "minLength": 4000}),
        record(tags={"type": "array", "contains": {"const": 1}}),
    ]
    rows = [{"state": f"Text {index}", "schema": schema} for index, schema in enumerate(schemas)]
    flags = "--task", write_lines(tmp_path / "t.jsonl", rows), "--model", tiny_model
    arms = (
        "--backend",
        "guidance:schema,max_tokens=40",
        "--backend",
        "unconstrained:schema,max_tokens=3",
    )
    CliRunner().invoke(app, ["run", *map(str, flags), *arms], catch_exceptions=False)

    cases = case_rows(tmp_path, 1)
    assert [row["validity"] for row in cases] == ["valid", "valid", "truncated", "refused"]
    assert [len(row.get("grammars") or ()) for row in cases] == [1, 0, 1, 0]
    assert cases[2]["generated_tokens"] == 40
    constrained, free = (
        arm["generation"] for arm in json.loads(bench("compare", "--json"))["arms"]
    )
    assert constrained["valid_share"] == 0.5
    assert constrained["valid_output_share"] == 2 / 3
    assert (free["valid_share"], free["compile_ms"]) == (0, None)
    bench("explain")
    bench("report", "--output", "report.html")
    with pytest.raises(BenchError, match="Use the method 'schema'"):
        bench("run", *flags, "--backend", "decision")


def test_a_schema_with_no_closed_field_serves_a_table(bench, tmp_path, tiny_model):
    (tmp_path / "t.csv").write_text("text\nHello there\nGood day\n")
    schema = write_lines(tmp_path / "s.json", [record(note=SHORT)])
    flags = "--task", "t.csv", "--questions", schema, "--model", tiny_model
    (row,) = json.loads(bench("run", *flags, "--backend", "guidance:schema", "--json"))["latency"]
    assert (row["valid_share"], row["questions"]) == (1, 2)
    with pytest.raises(BenchError, match="'note' is free text"):
        bench("run", *flags, "--backend", "guidance")


def test_the_built_in_task_reads_back_as_it_is_printed(tmp_path):
    task = load_task(TaskSettings(task="extraction"))
    (tmp_path / "copy.jsonl").write_text("\n".join(case.to_line() for case in task.cases))
    assert load_task(TaskSettings(task=str(tmp_path / "copy.jsonl"))).hash == task.hash
    assert len({json.dumps(case.request.json_schema) for case in task.cases}) == 8


@pytest.mark.engines
@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_extracts_a_nested_record_from_one_prompt(engine):
    person = record(name={"type": "string"}, age={"type": "integer"})
    request = Request(state="Mara is 34.", questions={}, json_schema=record(person=person))
    with opened(engine, method="schema") as backend:
        reply = backend.answer(request)
        prompt = backend.renderer.record(request)
    assert reply.free_fields == {"person.name": hash_value("Mara"), "person.age": hash_value(34)}
    assert reply.prompt_tokens == len(prompt.ids)
    if engine.startswith(("guidance", "xgrammar")):
        assert reply.forward_passes < reply.generated_tokens - 3


@pytest.mark.engines
def test_xgrammar_jumps_over_as_much_as_guidance():
    options = dict.fromkeys(["billing and invoices", "technical support"])
    request = Request(state="I was billed twice.", questions={"queue": Choice(criteria=options)})
    for method in ("select", "json"):
        replies = []
        for engine in ("xgrammar", "guidance"):
            with opened(engine, method=method) as backend:
                replies.append(backend.answer(request))
        assert replies[0].answers == replies[1].answers
        assert replies[0].forward_passes <= replies[1].forward_passes


def test_sglang_and_vllm_are_sent_the_schema_and_the_same_tokens(bench, tmp_path, tiny_model):
    task = write_lines(tmp_path / "t.jsonl", [{"state": "Hello", "schema": ROUTE}])
    arms = [f"--backend={name}:schema,url=http://127.0.0.1:9" for name in ("sglang", "vllm")]
    previews = json.loads(
        bench("run", "--task", task, "--model", tiny_model, *arms, "--dry-run", "--json")
    )
    sglang, vllm = (preview["example"]["body"] for preview in previews["arms"])
    assert json.loads(sglang["sampling_params"][0]["json_schema"]) == ROUTE
    assert vllm["structured_outputs"] == {"json": ROUTE}
    assert sglang["input_ids"] == [vllm["prompt"]]


def test_a_server_that_rejects_its_own_output_is_not_quoted():
    from bench_backends.remote.client import BadRequestError
    from bench_backends.remote.refusals import refused_by_server

    reply = refused_by_server(BadRequestError("HTTP 400", "Generated JSON is wrong: Dana"))
    assert (reply.validity, "Dana" in reply.error) == ("invalid", False)
