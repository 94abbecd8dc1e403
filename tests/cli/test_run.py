import json
import signal
import subprocess
import sys
from pathlib import Path

import probe_backend
import pytest
from typer.testing import CliRunner

from bench.cli import app
from bench.core.errors import BenchError, CaseError

BENCH = Path(sys.executable).with_name("bench")
SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture(autouse=True)
def probe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return probe_backend.install(tmp_path, monkeypatch)


def run(*flags):
    return CliRunner().invoke(app, ["run", *flags], catch_exceptions=False)


def test_it_prints_a_table_and_keeps_notices_apart(probe):
    result = run("--backend", "probe,label=[red]a", "--backend", "probe,pick=1", "--limit", "3")
    assert result.exit_code == 0
    assert "[red]a" in result.stdout and "agree on 0% of 9 questions" in result.stdout
    assert "Loading" in result.stderr and "Loading" not in result.stdout
    assert [row.task for row in probe.results.summaries()] == ["tickets"] * 2


def test_json_holds_the_stored_rows_whatever_an_arm_prints(probe):
    probe.on_answer = lambda label, request: print("noise")
    printed = json.loads(run("--backend=probe", "--backend=probe", "--limit=2", "--json").stdout)
    stored = [json.loads(line) for line in probe.results.path.read_text().splitlines()]
    assert printed["latency"] + printed["agreement"] == stored


@pytest.mark.parametrize(("flags", "rows"), [([], 3), (["--no-evidence"], 0)])
def test_evidence_can_be_skipped(probe, flags, rows):
    run("--backend=probe:read", "--backend=probe,pick=1", "--limit=1", *flags)
    assert len(probe.results.select()[0].evidence) == rows


def test_failed_cases_give_status_1_and_their_cause(probe):
    def fail(label, request):
        raise CaseError("no \x1b[2J luck")

    probe.on_answer = fail
    result = run("--backend=probe", "--limit=2")
    assert result.exit_code == 1
    assert r"no \x1b[2J luck" in result.stderr and "\x1b" not in result.output


def test_resume_needs_no_other_flag_and_refuses_a_changed_one(probe):
    stopped = run("--backend=probe,pick=1", "--limit=3", "--seed=5", "--deadline=1e-9")
    assert stopped.exit_code == 0 and "bench run --resume" in stopped.stderr
    with pytest.raises(BenchError, match="limit changed from 3 to 4"):
        run("--resume=last", "--limit=4")
    assert run("--resume=last", "--deadline=60").exit_code == 0
    (summary,) = probe.results.summaries()
    assert (summary.complete, summary.cases, summary.settings.seed) == (True, 3, 5)


def test_a_secret_is_not_stored_so_resume_asks_for_it_again(probe):
    arm = "--backend=probe,url=http://me:s3cret@127.0.0.1"
    run(arm, "--limit=1", "--deadline=1e-9")
    assert "s3cret" not in next(probe.results.runs_folder.iterdir()).read_text()
    with pytest.raises(BenchError, match="Repeat the run's --backend"):
        run("--resume=last")
    assert run("--resume=last", arm, "--deadline=60").exit_code == 0


def test_a_dry_run_counts_requests_and_opens_nothing(probe, monkeypatch):
    monkeypatch.setenv("MY_KEY", "s3cret")
    arm = "systemone,url=http://127.0.0.1:9,key_env=MY_KEY"
    result = run("--backend", arm, "--backend=probe", "--limit=5", "--repeat=2", "--dry-run")
    assert "systemone: 10 cases and 5 to warm up" in result.stdout
    assert "15 requests to http://127.0.0.1:9/v1/systemone" in result.stdout
    assert "Authorization" in result.stdout and "s3cret" not in result.output
    assert probe.events == [] and not probe.results.path.parent.exists()


@pytest.mark.engines
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_finished_cases_even_if_a_call_never_returns(probe, tmp_path, stop):
    (tmp_path / "stuck.py").write_text(
        "import itertools, os, signal, threading\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it\n"
        "calls = itertools.count()\n"
        "def answer(request):\n"
        "    if next(calls) == 3 + 2:\n"
        f"        os.kill(os.getpid(), {stop.value})\n"
        "        threading.Event().wait()\n"
        "    return {'queue': 'billing', 'refund': True, 'anger': 0}\n"
    )
    command = [BENCH, "run", "--backend=python,target=stuck.py:answer"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 130 and "--resume" in done.stderr and "Traceback" not in done.stderr
    (summary,) = probe.results.summaries()
    assert (summary.cases, summary.failed, summary.complete) == (2, 0, False)


def test_a_full_disk_ends_the_run_with_one_message_and_keeps_its_rows(probe, tmp_path):
    (tmp_path / "filling.py").write_text(
        "import os, resource\n"
        "if 'FULL' in os.environ:\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))\n"
        "def answer(request): return {'queue': 'billing', 'refund': True, 'anger': 0}\n"
    )
    command = ["env", "FULL=1", BENCH, "run", "--backend=python,target=filling.py:answer"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("bench: Cannot write results/runs/")
    assert 0 < len(probe.results.select(["python"])[0].cases) < 60


@pytest.mark.engines
def test_a_killed_run_loses_nothing():
    command = [sys.executable, SCRIPTS / "kill_and_resume.py", "--kills=2"]
    assert subprocess.check_output(command, text=True).startswith("2 kills in")
