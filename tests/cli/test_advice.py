"""Every command that a message suggests is run as it was printed."""

import json
import re
import shlex
from pathlib import Path

import pytest
from tracked_runs import invoke

from bench.core.errors import BenchError
from bench.report.advice import Commands, spec_of
from bench.results.store import Results

RESULTS = "my results/team's.jsonl"
RULES = """
import os

def old(request):
    return dict.fromkeys(request["questions"], "-a b" if request["state"][-1] in "13579" else "c")

def new(request):
    if os.path.exists("broken"):
        raise ValueError("broken")
    return dict.fromkeys(request["questions"], "c")
"""
TASK = "--task", "my cases.csv", "--questions", "q.yaml", "--state-column", "the text"
ARMS = (
    "--backend",
    "python,target=r.py:old,label=old",
    "--backend",
    "python,target=r.py:new,label=n w",
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.py").write_text(RULES)
    question = {"type": "choice", "criteria": ["-a b", "c"]}
    Path("q.yaml").write_text(json.dumps(dict.fromkeys("pqrs", question)))
    rows = (f"case number {index},{'c' if index % 3 else '-a b'}\n" for index in range(48))
    Path("my cases.csv").write_text("the text,p\n" + "".join(rows))


def bench(*words):
    return invoke(*words, "--results", RESULTS)


def paste(output, containing):
    """The one suggested command that holds these words."""
    [line] = {
        line[line.index("bench ") :]
        for line in output.splitlines()
        if containing in line and "bench " in line
    }
    program, *words = shlex.split(line)
    done = invoke(*words)
    assert program == "bench"
    assert not Path("results").exists(), "it went to the default results file"
    return done


def test_from_run_to_compare_to_explain():
    compared = paste(bench("run", *TASK, *ARMS).output, "bench compare").output
    assert "of which 24 fit the filter" in " ".join(paste(compared, "bench explain").output.split())


def test_a_run_that_met_its_deadline_is_finished():
    stopped = bench("run", *TASK, *ARMS, "--deadline", 1e-9)
    assert "Next: bench compare" in paste(stopped.output, "--resume").output


@pytest.mark.engines
@pytest.mark.parametrize("killed", [True, False])
@pytest.mark.parametrize("command", ["compare", "check"])
def test_missing_cases_are_measured(command, killed):
    bench("run", *TASK, *ARMS, "--limit", 4)
    results = Results(RESULTS)
    for path in results.runs_folder.iterdir():
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:5]))
    if killed:
        results.path.write_text("")
    assert paste(bench(command).output, "--resume").exit_code == 0
    assert all(run.complete for run in results.select())


def test_too_few_blocks_are_made_enough_to_prove_a_slowdown():
    bench("run", *TASK, *ARMS, "--limit", 2)
    results = Results(RESULTS)
    path = results.run_path(results.summaries()[1].run)
    path.write_text(re.sub(r'"latency_ms":[\d.e-]+', '"latency_ms":9000', path.read_text()))
    paste(bench("check", "--baseline", "old").output, "bench run")
    assert json.loads(bench("compare", "--json").stdout)["pairs"][0]["speedup_all_askings_interval"]


def test_a_regression_is_accepted():
    bench("run", *TASK, *ARMS[2:])
    Path("broken").touch()
    bench("run", *TASK, *ARMS[2:])
    assert paste(bench("check").output, "--accept").exit_code == 0


def test_an_unknown_name_leads_to_the_list():
    bench("run", *TASK, *ARMS)
    with pytest.raises(BenchError) as error:
        bench("compare", "zzz")
    assert "old on my cases.csv" in paste(str(error.value), "bench history").output


def test_the_prompt_and_the_temperature_are_of_the_users_own_arm(tiny_model):
    arm = f"decision:joint,model={tiny_model},answers=letters,label=mine"
    Path("q.yaml").write_text('p: {type: choice, criteria: ["-a b", c]}')
    Path("my cases.csv").write_text(
        "the text,p\n" + "".join(f"case {index},c\n" for index in range(24))
    )
    bench("run", *TASK, "--backend", arm, "--dtype", "float32")
    results = Results(RESULTS)
    [run] = results.select()
    assert "- A: -a b" in paste(bench("compare").output, "bench prompt").output

    warmer = spec_of(run.header, temperature="2")
    paste(Commands.of(results).run_again(run.header.run, backend=[warmer]), "bench run")
    [again] = results.select()
    assert again.header.settings.keys == run.header.settings.keys | {"temperature": "2"}
    assert (again.header.method, again.header.task_hash) == ("joint", run.header.task_hash)
