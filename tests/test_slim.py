"""The slim distribution: what it declares, and its jobs in an empty environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from certified import calls, write_log
from huggingface_hub.constants import HF_HOME
from local_servers import server

import bench
from bench.core.distribution import NOT_IN_SLIM
from bench.results.store import Results

ROOT = Path(__file__).parents[1]
FULL, SLIM = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))
    for folder in (ROOT, ROOT / "slim")
)


def test_it_declares_what_the_full_one_does_less_the_heavy_packages():
    def module(requirement):
        return re.match(r"[\w-]+", requirement)[0].replace("-", "_")

    needed = FULL["project"]["dependencies"]
    assert set(map(module, needed)) >= NOT_IN_SLIM
    light = [requirement for requirement in needed if module(requirement) not in NOT_IN_SLIM]
    assert SLIM["project"]["dependencies"] == light
    for key in ("requires-python", "scripts", "entry-points"):
        assert SLIM["project"][key] == FULL["project"][key]
    for key in ("dynamic", "package-data"):
        assert SLIM["tool"]["setuptools"][key] == FULL["tool"]["setuptools"][key]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The `bench` command of a new environment that holds only the slim distribution."""
    folder = tmp_path_factory.mktemp("slim")
    for name in ("slim", "bench", "backends", "datasets"):  # a build writes beside its source
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    install = ["install", "--quiet", "--constraint", ROOT / "constraints.txt", folder / "slim"]
    subprocess.run([folder / "env/bin/pip", *install], check=True)
    return str(folder / "env/bin/bench")


@pytest.fixture
def slim(program, tmp_path):
    # `embed` would work from an encoder that the full install has left in the cache.
    env = {"HF_HOME": HF_HOME, **os.environ, "XDG_CACHE_HOME": str(tmp_path)}

    def run(line, status=0):
        command = [program, *line.split()]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    write_log(tmp_path / "log.jsonl", calls(600))
    return run


@pytest.mark.engines
def test_it_gates_a_router_and_says_what_needs_the_full_install(slim, tmp_path):
    (tmp_path / "router.py").write_text("route = lambda request: {'team': 'billing'}")
    arms = " ".join(f"--backend python,target=router.py:route,label={name}" for name in "ab")
    slim(f"run --task log.jsonl --limit 60 {arms}")
    assert json.loads(slim("check --baseline a --tolerance 900% --json"))["verdict"] == "pass"
    assert json.loads(slim("compare --json"))
    slim("report --output report.md")
    (tmp_path / "t.parquet").write_bytes(b"PAR1")
    for line in (
        *(f"run --task log.jsonl --limit 2 --backend {arm}" for arm in ("embed", "guidance")),
        "run --task tickets --limit 2 --backend decision",
        "fit --task log.jsonl --features embed --output heads",
        "report --output report.html",
        "tasks t.parquet",
    ):
        assert "pip uninstall readout-bench-slim" in slim(line, 2)


@pytest.mark.engines
def test_it_certifies_heads_and_its_gateway_answers_with_them(slim, program, tmp_path):
    slim("fit --task log.jsonl --certify 10% --features tfidf --output heads")
    heads = str(tmp_path / "heads")
    with (
        server(program, "--backend", f"decision,fitted={heads}") as provider,
        server(program, "--upstream", f"{provider.url}/v1", "--fitted", heads) as gateway,
    ):
        url = f"{gateway.url}/v1/chat/completions"
        replies = [httpx.post(url, json=call.request) for call in calls(20, seed=0)]
        slim(f"run --task log.jsonl --limit 5 --backend systemone,url={provider.url}")
    assert {reply.status_code for reply in replies} == {200}
    assert "first" in {reply.headers["X-Bench-Answered-By"] for reply in replies}


@pytest.mark.engines
def test_it_runs_an_encoder_that_the_full_install_fitted(slim, tmp_path):
    bench.fit("tickets-train", features="embed", output=tmp_path / "heads")
    slim("run --task tickets --limit 5 --backend decision,fitted=heads")
    assert Results(tmp_path / "results/results.jsonl").summaries()[0].failed == 0
