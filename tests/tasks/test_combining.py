"""A repeated `--task`."""

import json
from pathlib import Path

import pytest
from task_files import QUESTIONS
from tracked_runs import invoke

import bench
from bench.core.errors import BenchError
from bench.results.store import Results
from bench.settings.model import TaskSettings
from bench.tasks import load_task

ARM = f"python,target={Path(__file__).parents[2]}/examples/keyword_router.py:route"


@pytest.fixture
def weeks(files):
    return [
        files.write(f"{name}.jsonl", [{"state": name, "questions": QUESTIONS}]) for name in "ab"
    ]


def test_files_are_one_task_whose_ids_are_unique(weeks):
    lines = invoke("tasks", *weeks, "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ["1", "b.jsonl:1"]


def test_one_file_is_stored_as_text(weeks):
    assert TaskSettings(task=weeks[:1]).to_task_source()["task"] == weeks[0]


def test_flags_the_config_and_a_program_name_the_same_task(files, weeks):
    results = files.folder / "results.jsonl"
    config = files.write("bench.toml", 'task = ["a.jsonl", "b.jsonl"]')
    for flags in (["--task", weeks[0], "--task", weeks[1]], ["--config", config]):
        assert invoke("run", "--backend", ARM, "--results", results, *flags).exit_code == 0
    bench.run([ARM], task=weeks, results=results)
    bench.run(resume="last", results=results)
    [run] = Results(results).select()
    assert (run.header.task, len(run.cases)) == ("a.jsonl+b.jsonl", 2)
    assert results.read_text().count(run.header.task_hash) == 3


def test_files_that_disagree_or_repeat_are_refused(files, weeks):
    other = files.write("c.jsonl", [{"state": "c", "questions": {"queue": {"type": "noul"}}}])
    with pytest.raises(BenchError, match=r"a.jsonl and c.jsonl differ in the question 'queue'"):
        load_task(TaskSettings(task=[*weeks, other]))
    with pytest.raises(BenchError, match="each --task only once"):
        load_task(TaskSettings(task=weeks * 2))
