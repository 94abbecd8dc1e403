"""`--system`, `--examples` and `--shots`."""

import json

import pytest
from tracked_runs import invoke

import bench
from bench.core.errors import BenchError
from bench.results.store import Results
from bench.settings.model import Settings
from bench.workflows.preparing import task_and_arms


@pytest.fixture
def system(tmp_path):
    (tmp_path / "system.txt").write_text("You route tickets.<|im_end|>")
    return tmp_path / "system.txt"


def test_examples_are_earlier_turns_after_the_system_prompt(tiny_model, system):
    flags = ["--system", system, "--examples", "tickets-train", "--shots", 2]
    prompt = json.loads(invoke("prompt", "--model", tiny_model, *flags, "--json").stdout)["queue"]
    assert prompt["text"].startswith("<|im_start|>system\nYou route tickets.")
    assert prompt["text"].count("<|im_start|>assistant") == 3
    assert prompt["ids"].count(2) == 6  # the end of a turn, which the user's own text is not


@pytest.mark.engines
@pytest.mark.parametrize(
    "methods", [("decision", "guidance"), ("decision:record", "outlines:json")]
)
def test_arms_get_the_same_tokens_and_compute_the_examples_once(
    tiny_model, system, tmp_path, methods
):
    results = tmp_path / "results.jsonl"
    prompt = {"system": system, "examples": "tickets-train", "shots": 4}
    bench.run(methods, model=tiny_model, limit=3, results=results, **prompt)
    ours, theirs = Results(results).select()
    assert [case.prompt_hash for case in ours.cases] == [case.prompt_hash for case in theirs.cases]
    for case in [*ours.cases, *theirs.cases]:
        assert case.cached_tokens > 0.6 * case.prompt_tokens


def test_a_case_that_any_arm_is_shown_is_left_out_for_all():
    task, arms = task_and_arms(Settings(backend=["decision", "guidance,examples=tickets,shots=5"]))
    shown = {example.state for example in arms[1].shown_examples}
    assert (len(task.cases), len(shown), arms[0].shown_examples) == (55, 5, ())
    assert not shown & {case.request.state for case in task.cases}
    assert (
        "skips 5 of 60 cases, because they or near-copies of them are also examples"
        in task.notes[-1]
    )
    assert len({example.options["queue"] for example in arms[1].shown_examples}) > 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"examples": "tickets"}, "none is left to score"),
        ({"shots": 2}, "needs --examples"),
        ({"examples": "tickets-train", "shots": 241}, "has only 240"),
        ({"examples": "records"}, "holds no answer"),
        ({"backend": ["python,target=a:b,shots=2"]}, "builds no prompt"),
    ],
)
def test_examples_that_can_not_be_used(settings, cause):
    with pytest.raises(BenchError, match=cause):
        task_and_arms(Settings(**settings))


def test_an_edited_system_prompt_stops_a_resume(tiny_model, system, tmp_path):
    results = tmp_path / "results.jsonl"
    bench.run(["decision"], model=tiny_model, limit=2, system=system, results=results)
    system.write_text("You route tickets well.")
    with pytest.raises(BenchError, match="the content of its system changed"):
        bench.run(resume="last", results=results)
