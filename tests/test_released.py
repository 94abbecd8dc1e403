"""What a release promised. `released/` was recorded from the releases themselves: never edit it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_backend import ScriptedBackend
from serving import REQUEST, serving
from surface import ASKED, surface

import bench

RELEASED = Path(__file__).with_name("released")
DIALOGUE = [json.loads(line) for line in (RELEASED / "0.1.0-worker.jsonl").read_text().splitlines()]
CORRECTED = {
    "bench check --metric is p50 by default",  # a slow tail passed; it now watches all three
}
ROUTER = """
import bench

def route(request):
    if request["state"] == "refuse":
        raise bench.RequestRefusedError("too long")
    return {"refund": True}
"""
REPLAYING_WORKER = """#!{python}
import json, sys
dialogue = json.loads({dialogue!r})
for number, name, argument in map(json.loads, sys.stdin):
    asked = [each for each in dialogue if name != "answer" or each[0][2] == argument]
    replies = [reply for call, reply in asked if call[1] == name]
    print(json.dumps([number, *(replies[0][1:] if replies else [None, {{}}])]), flush=True)
    if name == "close":
        break
"""


def test_nothing_that_was_released_has_gone_or_changed(tmp_path):
    promised = {fact for file in RELEASED.glob("*.txt") for fact in file.read_text().splitlines()}
    assert len(promised) > 500
    assert sorted(promised - CORRECTED - surface(tmp_path)) == []


def test_the_routes_answer():
    with serving(ScriptedBackend()) as client:
        reply = client.post("/v1/systemone", json=REQUEST).json()
        (model,) = client.get("/v1/models").json()["models"]
        health = client.get("/health").json()
    assert reply.keys() >= {"model", "answers", "usage"}
    assert model.keys() >= {"name", "description", "release_date"}
    assert health.keys() >= {"status", "running", "waiting"}


def test_a_worker_answers_the_first_release_as_its_own_did(tmp_path):
    (tmp_path / "router.py").write_text(ROUTER)
    start = [sys.executable, "-P", "-c", "from bench.runner.worker import main; main()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(start, cwd=tmp_path, **pipes) as worker:
        for call, (*head, expected) in DIALOGUE:
            print(json.dumps(call), file=worker.stdin, flush=True)
            *got_head, got = json.loads(worker.stdout.readline())
            assert got_head == head
            if call[1] == "provenance":
                assert [part.keys() for part in got] == [part.keys() for part in expected]
            elif isinstance(expected, dict):
                assert got.keys() >= expected.keys()
            else:
                assert got == expected


def test_a_worker_of_the_first_release_still_serves_as_an_arm(tmp_path):
    program = tmp_path / "python"
    program.write_text(
        REPLAYING_WORKER.format(python=sys.executable, dialogue=json.dumps(DIALOGUE))
    )
    program.chmod(0o755)
    with bench.load(f"python,target=router.py:route,interpreter={program}") as decider:
        answer = decider.ask(**ASKED)["answers"]["refund"]
        with pytest.raises(bench.CaseError, match="too long"):
            decider.ask("refuse", ASKED["questions"])
    assert answer == {"type": "noul", "noul": 1, "x_generated": True}
