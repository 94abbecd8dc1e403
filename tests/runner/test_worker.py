import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import probe_backend
import pytest
from serving import serving

import bench
from bench.arms.parsing import parse_arms
from bench.arms.worker import open_arm
from bench.core.errors import BenchError

ROUTER = """
import os, signal, helper

def route(request):
    print("noise on standard output")
    if request["state"] == helper.FATAL:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"queue": "billing"}
"""


def checkout(folder, fatal=None):
    (folder / "bench").mkdir(parents=True)
    (folder / "bench" / "__init__.py").write_text("raise SystemExit('not the real one')")
    (folder / "router.py").write_text(ROUTER)
    (folder / "helper.py").write_text(f"FATAL = {fatal!r}")
    return f'python,target=router.py:route,label={folder.name},cwd="{folder}"'


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


@pytest.mark.engines
def test_workers_record_their_code_and_a_crash_fails_only_its_case(probe, tmp_path, capfd):
    specs = [checkout(tmp_path / "old"), checkout(tmp_path / "copy")]
    specs.append(checkout(tmp_path / "new", "state 1") + f",interpreter={sys.executable}")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        git(tmp_path / "old", *command)

    old, copy, new = probe.compare(specs, 3).runs

    assert [case.error for case in old.cases] == [None] * 3
    assert [bool(case.error) for case in new.cases] == [False, True, False]
    assert "the worker process died" in new.cases[1].error
    assert old.header.code["path"] == str(tmp_path / "old" / "router.py")
    assert old.header.code["commit"] == git(tmp_path / "old", "rev-parse", "HEAD")
    assert copy.header.code["commit"] is None
    assert old.header.code["hash"] == copy.header.code["hash"] != new.header.code["hash"]
    assert "same code and packages as old" in copy.header.engine.warnings[0]
    assert new.header.engine.warnings == []
    assert capfd.readouterr().out == ""


def test_any_backend_works_in_a_worker(probe, tmp_path, monkeypatch):
    (tmp_path / "site-probe" / "sitecustomize.py").write_text(
        "import probe_backend as p; p.current = p.Probe(None)"
    )
    monkeypatch.setenv(
        "PYTHONPATH", f"{tmp_path / 'site-probe'}:{Path(probe_backend.__file__).parent}"
    )
    inside, worker = probe.compare(["probe,pick=1", "probe:read,cwd=."], 8, parallel=4).runs
    assert [case.answers["queue"]["choice"] for case in worker.cases] == ["billing"] * 8
    assert len(worker.evidence) == 8
    assert inside.header.engine.round_trip_ms is None and worker.header.engine.round_trip_ms > 0
    assert "worker process" in worker.header.engine.warnings[0]


def test_an_arm_joins_its_baseline_in_a_worker(tmp_path, monkeypatch):
    baseline = checkout(tmp_path / "old")
    checkout(tmp_path / "new", "never")
    monkeypatch.chdir(tmp_path / "new")
    case = {"state": "Hello", "questions": {"queue": bench.Choice(criteria={"billing": None})}}
    rows = bench.run([baseline, "python,target=router.py:route"], task=[case]).arms.values()
    assert [(row.engine.round_trip_ms > 0, row.engine.warnings) for row in rows] == [(True, [])] * 2


def test_an_arm_that_cannot_load_in_its_worker_ends_the_run(probe):
    with pytest.raises(BenchError, match=r"missing\.py"):
        probe.compare(["python,target=missing.py:route,cwd=."])


def test_an_interpreter_without_bench_is_told_apart(probe, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(BenchError, match="bare/bin/python -m pip install "):
        probe.compare([f"probe,interpreter={tmp_path}/bare/bin/python"])


def test_two_targets_in_one_process_are_not_taken_for_the_same_code(probe, tmp_path):
    for name, queue in (("one", "billing"), ("two", "technical")):
        (tmp_path / f"{name}.py").write_text(f"def route(request): return {{'queue': {queue!r}}}")
    one, two = probe.compare(
        [f"python,target={tmp_path}/{n}.py:route" for n in ("one", "two")]
    ).runs
    assert one.header.code["hash"] != two.header.code["hash"]
    assert two.header.engine.warnings == []


FICKLE = """
import os, signal, bench

def route(request):
    if request["state"] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if request["state"] == "refuse":
        raise bench.RequestRefusedError("too long")
    return {"refund": True}
"""
REFUND = {"refund": {"type": "noul"}}


@pytest.mark.parametrize("keys", ["", ",cwd=."])
def test_a_served_arm_answers_alike_in_a_worker(tmp_path, keys):
    (tmp_path / "fickle.py").write_text(FICKLE)
    (arm,) = parse_arms([f"python,target={tmp_path}/fickle.py:route{keys}"])
    with closing(open_arm(arm)) as backend, serving(backend) as client:
        refused, answered = (
            client.post("/v1/systemone", json={"state": state, "questions": REFUND})
            for state in ("refuse", "hello")
        )
    assert (refused.status_code, refused.json()["detail"][0]["msg"]) == (422, "too long")
    assert answered.json()["answers"]["refund"] == {"type": "noul", "noul": 1, "x_generated": True}


def test_a_worker_that_dies_is_started_again_for_the_next_request(tmp_path):
    (tmp_path / "fickle.py").write_text(FICKLE)
    with bench.load(f"python,target={tmp_path}/fickle.py:route,cwd=.") as decider:
        with pytest.raises(bench.CaseError, match="the worker process died"):
            decider.ask("die", REFUND)
        assert decider.ask("hello", REFUND)["answers"]["refund"]["noul"] == 1
    with pytest.raises(bench.CaseError, match="the worker process"):
        decider.ask("hello", REFUND)


@pytest.mark.parametrize("keys", ["", ",cwd=."])
def test_a_row_says_that_an_output_was_invalid_and_that_an_outage_was_not(tmp_path, keys):
    (router := tmp_path / "router.py").write_text(
        "def route(request):\n    return {'q': 'z'} if request['state'] == 'a' else 1 / 0"
    )
    bench.run(
        [f"python,target={router}:route{keys}"],
        task=[{"state": "a"}, {"state": "b"}],
        questions={"q": {"type": "choice", "criteria": {"x": None, "y": None}}},
        results=tmp_path / "results.jsonl",
    )
    (file,) = tmp_path.glob("runs/*.jsonl")
    rows = map(json.loads, file.read_text().splitlines())
    assert [row["validity"] for row in rows if row["kind"] == "case"] == ["invalid", None]
