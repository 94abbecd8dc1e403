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


def test_two_files_in_one_folder_get_a_process_each():
    for side in ("old", "new"):
        write(f"{side}/rules.py", f"SIDE = {side!r}")
        code = f"import sys\nsys.path.insert(0, {side!r})\nimport rules\n"
        write(f"{side}_arm.py", code + "route = lambda _: {'q': rules.SIDE}")
    arms = {side: f"python,target={side}_arm.py:route" for side in ("old", "new")}
    assert answers(arms) == ["old", "new"]


def test_one_adapter_may_serve_two_checkouts():
    finds_rules = "import os, sys\nsys.path.insert(0, os.getcwd())\nimport rules"
    write("adapter.py", finds_rules + "\nroute = lambda _: {'q': rules.SIDE}")
    for side in ("old", "new"):
        write(f"{side}/rules.py", f"SIDE = {side!r}")
    arms = {side: f"python,target=../adapter.py:route,cwd={side}" for side in ("old", "new")}
    assert answers(arms) == ["old", "new"]


def test_a_router_that_was_renamed_is_still_held_to_its_own_copy(monkeypatch):
    for side in ("old", "new"):
        write(f"{side}/src/rules.py", f"SIDE = {side!r}")
        write(f"{side}/{side}_router.py", "import rules\nroute = lambda _: {'q': rules.SIDE}")
    monkeypatch.setenv("PYTHONPATH", "new/src")
    arms = {side: f"python,target={side}/{side}_router.py:route" for side in ("old", "new")}
    with pytest.raises(SharedFileError, match=r"new/src/rules\.py"):
        answers(arms)


def test_a_crash_is_no_flake():
    write("old.py", "route = lambda _: {'q': 'old'}")
    crash = "r['state'] == 'boom' and not os.path.exists('x') and (os.mkdir('x'), os._exit(9))"
    write("new.py", f"import os\ndef route(r):\n    {crash}\n    return {{'q': 'old'}}")
    arms = {side: f"python,target={side}.py:route" for side in ("old", "new")}
    bench.run(arms, task=[*CASES, {"state": "boom"}], questions=QUESTIONS)
    assert bench.check(baseline="old", tolerance="9900%").verdict == "regressed"


@pytest.mark.engines
@pytest.mark.parametrize("name", SET_UPS)
def test_no_set_up_runs_one_checkout_twice(name, tmp_path):
    assert outcome(SET_UPS[name], tmp_path) == SET_UPS[name].right_outcome


@pytest.mark.engines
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


@pytest.mark.engines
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
