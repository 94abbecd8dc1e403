"""Each `python` arm runs its own code, or the run stops."""

import json
import sys
from pathlib import Path

import pytest
from checkout_worlds import SET_UPS, outcome
from tracked_runs import invoke

import bench
from bench.core.errors import SharedFileError

QUESTIONS = {"q": {"type": "choice", "criteria": {"old": None, "new": None}}}
CASES = [{"state": "Hello"}]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def routers(module):
    for side in ("old", "new"):
        write(f"{side}/router.py", f"import {module}\nroute = lambda _: {{'q': {module}.SIDE}}")
    return {side: f"python,target={side}/router.py:route" for side in ("old", "new")}


def answers(arms):
    found = bench.run(arms, task=CASES, questions=QUESTIONS)
    return [run.cases[0].answers["q"]["choice"] for run in found._run_set.runs]


@pytest.mark.parametrize("name", SET_UPS)
def test_no_set_up_runs_one_checkout_twice(name, tmp_path):
    assert outcome(SET_UPS[name], tmp_path) == SET_UPS[name].right_outcome


def test_a_run_that_shared_a_file_late_never_passes_and_is_not_resumed(tmp_path, monkeypatch):
    write("lib/late.py", "")
    write("cases.jsonl", "".join(f'{{"state": "case {n}"}}\n' for n in range(9)))
    write("q.json", json.dumps(QUESTIONS))
    code = (
        "def route(r):\n    r['state'] == 'case 8' and __import__('late')\n    return {'q': 'old'}"
    )
    for side in ("old", "new"):
        write(f"{side}/router.py", code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    arms = {side: f"python,target=router.py:route,cwd={side}" for side in ("old", "new")}
    with pytest.raises(SharedFileError, match=r"old and new .* loaded .*lib/late\.py"):
        bench.run(arms, task="cases.jsonl", questions="q.json")
    assert invoke("check", "--baseline", "old", "--allow-inconclusive").exit_code == 3
    with pytest.raises(SharedFileError, match=r"late\.py"):
        bench.run(resume="last")


@pytest.mark.parametrize("is_own", [False, True])
def test_an_installed_package_is_shared_unless_it_was_built_from_a_checkout(
    is_own, tmp_path, monkeypatch
):
    write("site-packages/library.py", "SIDE = 'new'")
    write("site-packages/library-1.dist-info/METADATA", "Name: library\nVersion: 1\n")
    write("site-packages/library-1.dist-info/RECORD", "library.py,,\n")
    origin = {"url": (tmp_path / ("new" if is_own else "vendor")).as_uri(), "dir_info": {}}
    write("site-packages/library-1.dist-info/direct_url.json", json.dumps(origin))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    if is_own:
        with pytest.raises(SharedFileError, match=r"library\.py"):
            answers(routers("library"))
    else:
        assert answers(routers("library")) == ["new", "new"]


def test_a_later_run_in_one_program_is_not_handed_the_modules_of_an_earlier_one():
    arms = routers("side_rules")
    for side in arms:
        write(f"{side}/side_rules.py", f"SIDE = {side!r}")
    try:
        assert [answers([arm])[0] for arm in arms.values()] == ["old", "new"]
    finally:
        sys.modules.pop("side_rules")
