"""The GitHub Actions job of docs/ci.md, exactly as the page shows it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from bench.results.store import Results

PAGE = Path(__file__).parents[2] / "docs/ci.md"
[WORKFLOW] = re.findall(r"```yaml\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)

ROUTER = "from rules import pick\n\ndef route(request):\n    return {'urgent': pick()}\n"
# Hundreds of times the cost of a call, so that no noise can decide the test.
SLOW_RULES = "import time\n\ndef pick():\n    time.sleep(0.1)\n    return True\n"
ENVIRONMENT = os.environ | {
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
    "GIT_CONFIG_GLOBAL": os.devnull,
}


@pytest.mark.engines
def test_actionlint_accepts_the_job():
    linted = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def git(folder, *arguments):
    command = ["git", *arguments]
    return subprocess.check_output(command, cwd=folder, env=ENVIRONMENT, text=True).strip()


def commit(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


@pytest.mark.engines
def test_the_job_fails_a_branch_with_a_planted_slowdown(tmp_path):
    origin, checkout, temp = tmp_path / "origin", tmp_path / "checkout", tmp_path / "temp"
    git(tmp_path, "init", "--quiet", "--initial-branch", "main", origin)
    cases = [{"state": f"ticket {n}", "questions": {"urgent": {"type": "noul"}}} for n in range(11)]
    files = {"router.py": ROUTER, "cases.jsonl": "\n".join(map(json.dumps, cases))}
    merge_base = commit(origin, files | {"rules.py": "def pick():\n    return True\n"})
    git(origin, "branch", "slower")
    commit(origin, {"rules.py": SLOW_RULES + "# The tip of main would hide the slowdown.\n"})
    git(tmp_path, "clone", "--quiet", "--branch", "slower", origin, checkout)
    head = commit(checkout, {"rules.py": SLOW_RULES})

    temp.mkdir()
    for side in ("base", "head"):  # in place of the step that installs from the network
        (temp / f"{side}-env").symlink_to(sys.prefix)
    summary = temp / "summary.md"
    runner = {"RUNNER_TEMP": temp, "GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": summary}
    steps = [
        subprocess.run(["bash", "-e", "-c", step["run"]], cwd=checkout, env=ENVIRONMENT | runner)
        for step in yaml.safe_load(WORKFLOW)["jobs"]["latency"]["steps"]
        if "run" in step and step["name"] != "Install both sides"
    ]

    assert [step.returncode for step in steps] == [0, 0, 1]
    assert re.search(r"^\| p50 ms .* regressed \|$", summary.read_text("utf-8"), re.MULTILINE)
    rows = Results(checkout / "results/results.jsonl").summaries()
    assert [(row.label, row.failed, row.code["commit"]) for row in rows] == [
        ("base", 0, merge_base),
        ("head", 0, head),
    ]
