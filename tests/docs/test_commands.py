"""Runs the commands that the manual shows, a page at a time, in a folder like a reader's.

A `bench.toml` there makes a tiny model and three cases the default, so most run as written.
"""

import csv
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from engine_servers import served
from manual import PAGES, ROOT, blocks, commands
from serving import serve_command, wait_until
from tiny_models import SMALL_MODEL
from typer.testing import CliRunner

import bench
from bench.arms.contract import DEFAULT_MODEL
from bench.cli import app
from bench.settings.model import TaskSettings
from bench.tasks import load_task, public

SERVED_QUESTIONS = ["queue", "refund", "anger"]
NOT_RUN = {
    r"pip install|python3 -m venv|^source ": "it installs or downloads",
    r"even-odds": "tests/examples/test_own_backend.py runs it",
    r"laya_arm\.py": "tests/examples/test_laya_arm.py runs it",
    r"^sparrow-decider ": "tests/conformance starts it",
    r"^llama-server |--backend llamacpp": "the test of the llama.cpp commands runs it",
}
ONE_ENCODER = "--encoder sentence-transformers/all-MiniLM-L6-v2 --limit 999"
GGUF = "smollm2-360m-instruct-f16.gguf"
ROUTER = "from keyword_router import route\n"


@pytest.fixture
def stand_ins(tiny_model):
    """For what a test can't download, or wait for."""
    return {
        DEFAULT_MODEL: tiny_model,
        SMALL_MODEL: tiny_model,
        "FINAL-Bench/Darwin-27B-ZTC": tiny_model,
        "--limit 100": "--limit 3",
        "--limit 30": "--limit 3",
        "--features embed": "--encoder sentence-transformers/all-MiniLM-L6-v2",
        "--hold-out 25%": "--hold-out 25% --limit 57",
        "--certify 10%": f"--certify 10% {ONE_ENCODER}",
        "--certify 20%": f"--certify 20% {ONE_ENCODER}",
        "--output rough-heads": f"--output rough-heads {ONE_ENCODER}",
        "--labels sheet.csv --": "--features tfidf --limit 999 --labels sheet.csv --",
        "--slo p95=300ms": "--slo p95=0.01ms",
        "$API": "http://127.0.0.1:8000/v1",
    }


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, tiny_model):
    """Every file that the pages take for granted."""
    folder = tmp_path / "branch"
    shutil.copytree(ROOT / "examples", folder / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder / "examples"))
    monkeypatch.syspath_prepend(folder / "examples")
    queries = {"PlayMusic": [{"data": [{"text": f"play song {row}"}]} for row in range(5)]}
    snips = {"music.json": json.dumps(queries).encode()}
    monkeypatch.setattr(
        public, "upstream_files", lambda recipe: {"snips": snips}[recipe.parent.name]
    )
    (tmp_path / "main").mkdir()
    shutil.copy(ROOT / "examples" / "keyword_router.py", tmp_path / "main")
    tickets = (ROOT / "datasets/tickets/cases.jsonl").read_text("utf-8").splitlines()[:6]
    with Path("tickets.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [{"text": case["state"], **case["gold"]} for case in map(json.loads, tickets)]
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    with Path("messages.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([text] for text in ["text", *ticket_gold()])
    request = blocks(ROOT / "docs/serving.md", "json")[0]
    files = {
        "bench.toml": f"model = '{tiny_model}'\nlimit = 3\ncases = 1\n",
        "questions.yaml": (ROOT / "datasets/tickets/questions.yaml").read_text("utf-8"),
        "request.json": request,
        "tickets.jsonl": json.dumps(json.loads(request)),
        **dict.fromkeys(["ticket.txt", "prompt.txt"], "I was charged twice."),
        **dict.fromkeys(["schema.json", "extra.json"], "{}"),
        **dict.fromkeys(["old.py", "new.py", "router.py", "../main/router.py"], ROUTER),
    }
    for name, text in files.items():
        Path(name).write_text(text, "utf-8")
    for name in ("old-venv", "new-venv"):
        Path(name).symlink_to(sys.prefix)


def words_of(command, stand_ins):
    for shown, used in stand_ins.items():
        command = command.replace(shown, used)
    return shlex.split(command)


def run_bench(arguments):
    """In this process, since each new one would spend seconds on importing torch."""
    redirect, file = arguments[-2:] if {"<", ">"} & {*arguments} else (None, None)
    piped = Path(file).read_bytes() if redirect == "<" else None
    done = CliRunner().invoke(
        app, arguments[:-2] if redirect else arguments, input=piped, catch_exceptions=False
    )
    assert done.exit_code == (expected_status(arguments) if arguments[0] == "check" else 0)
    assert done.stdout or Path(arguments[arguments.index("--output") + 1]).stat().st_size
    if redirect == ">":
        Path(file).write_text(done.stdout, "utf-8")
    return done.stdout


def ticket_gold():
    cases = load_task(TaskSettings(task="tickets-train")).cases
    return {case.request.state: case.gold_options for case in cases}


def fill_in(sheet):
    gold, levels = (
        ticket_gold(),
        load_task(TaskSettings(task="tickets")).questions["anger"].criteria,
    )
    with sheet.open(newline="", encoding="utf-8-sig") as file:
        rows = [row | gold[row["state"]] for row in csv.DictReader(file)]
    with sheet.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(row | {"anger": levels[int(row["anger"])]} for row in rows)


def application(*arguments):
    return subprocess.check_output([sys.executable, "app.py", *arguments], text=True)


def expected_status(arguments):
    """What a check's own figures call for. Timing is noise here, so they can't be foretold."""
    report = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    checks, limit = report["checks"], 1 + report["tolerance"]
    if "--allow-inconclusive" in arguments:
        assert report["verdict"] != "regressed"
        return 0
    assert all(check["baseline_runs"] for check in checks), "it had nothing to check against"
    assert all(
        finding["verdict"] != "regressed" for check in checks for finding in check["findings"]
    )
    judged = [speed for check in checks for speed in check["speeds"] if speed["verdict"]]
    lows, highs = zip(*(speed["interval"] or (0, math.inf) for speed in judged), strict=True)
    return 1 if max(lows) > limit else 0 if max(highs) < limit else 3


@pytest.mark.engines
@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_a_pages_commands_run(page, stand_ins):
    last_run, started = None, {}
    with ExitStack() as servers:
        for command in commands(page):
            if any(re.search(pattern, command) for pattern in NOT_RUN):
                continue
            print("$", command)
            match words_of(command, stand_ins):
                case ["bench", "serve", *flags]:
                    port = flags.pop() if flags[-2:-1] == ["--port"] else "8000"
                    flags = [flag for flag in flags if flag != "--port"]
                    if port in started:  # a restart, at the address that others know
                        process, url = started[port]
                        process.terminate()
                        process.wait()
                        flags += ["--port", url.rpartition(":")[2]]
                    started[port] = servers.enter_context(serve_command(*flags))
                    stand_ins[f"http://127.0.0.1:{port}"] = started[port][1]
                case ["python", "app.py", url, "messages.txt"]:
                    assert application(url, "messages.txt") == "275 forwarded (uncertified)\n"
                case ["python", "app.py", url, file]:
                    wait_until(lambda url=url, file=file: "locally" in application(url, file))
                case ["sed" | "echo", *_]:
                    subprocess.run(command, shell=True, check=True)
                case ["bench", "label", *flags]:
                    run_bench(["label", *flags])
                    fill_in(Path(flags[flags.index("--output") + 1]))
                case ["bench", *arguments] if "url=" in command:
                    assert "requests to http://127.0.0.1" in run_bench([*arguments, "--dry-run"])
                case ["bench", *arguments]:
                    printed = run_bench(arguments)
                    if "--disagreement-budget" in arguments:
                        assert "--backend 'cascade,first=" in printed
                    last_run = arguments if arguments[0] == "run" else last_run
                case ["curl", *flags]:
                    reply = subprocess.check_output(["curl", "--fail", "--noproxy", "*", *flags])
                    assert list(json.loads(reply)["answers"]) == SERVED_QUESTIONS
                case ["make", *targets]:
                    subprocess.run(["make", "--just-print", *targets], cwd=ROOT, check=True)
                case ["cp", "-r", "results", target]:
                    shutil.copytree("results", target)
                    run_bench(last_run)  # a pinned baseline is for later runs
                case ["cp", "-r", source, target]:
                    shutil.copytree(source, target)
                    shutil.copy("bench.toml", target)
                case ["cd", folder]:
                    os.chdir(folder)
                case _:
                    pytest.fail(f"Run this command here, or say in NOT_RUN why not: {command}")


@pytest.mark.engines
def test_the_llama_cpp_commands_run():
    stand_ins = {GGUF: os.environ["BENCH_TEST_GGUF"]}
    Path("bench.toml").write_text(f"model = '{SMALL_MODEL}'\nlimit = 2\n")
    shown = [line for page in PAGES for line in commands(page)]
    [in_process] = [line for line in shown if "--backend llamacpp" in line]
    [server] = [line for line in shown if line.startswith("llama-server ")]
    [on_server] = [line for line in shown if "--backend llama-server" in line]
    with served(words_of(server, stand_ins)) as stand_ins["http://127.0.0.1:8080"]:
        for command in (in_process, on_server):
            assert "They agree on" in run_bench(words_of(command, stand_ins)[1:])


@pytest.mark.engines
def test_the_python_examples_run(stand_ins, capsys):
    code = "".join(blocks(ROOT / "docs/python-api.md", "python"))
    names = {}
    exec(code.replace(SMALL_MODEL, stand_ins[SMALL_MODEL]), names)
    assert 0 < names["reply"]["answers"]["refund"]["noul"] < 1
    assert isinstance(names["result"], bench.Comparison)
    assert list(names["routed"]["answers"]) == ["queue", "refund", "anger"]
    assert "as fast as guidance" in capsys.readouterr().out


def test_the_prompt_is_printed_as_shown():
    [shown] = blocks(ROOT / "docs/prompts.md", "console")
    command, _, output = shown.partition("\n")
    assert run_bench(shlex.split(command)[2:]).startswith(output)


def test_the_files_shown_are_read():
    [questions] = blocks(ROOT / "docs/tasks.md", "yaml")
    [case] = blocks(ROOT / "docs/tasks.md", "json")
    [template] = blocks(ROOT / "docs/prompts.md", "jinja")
    [config] = blocks(ROOT / "docs/running.md", "toml")
    Path("data").mkdir()
    for name, text in {
        "data/questions.yaml": questions,
        "data/tickets.csv": "text,anger\nI was charged twice.,3\n",
        "case.jsonl": case,
        "own.jinja": template,
        "team.toml": config,
    }.items():
        Path(name).write_text(text, "utf-8")
    assert "Ticket: I was" in run_bench(
        ["prompt", "--task", "case.jsonl", "--template", "own.jinja"]
    )
    assert "llm.example.com" in run_bench(["run", "--config", "team.toml", "--dry-run"])
