from pathlib import Path

import pytest

from bench import BenchError
from study.measuring import measure, results_in
from study.publishing import publish
from study.steps import Step

ARM = """
import os, pathlib

def answer(request):
    calls = pathlib.Path("calls")
    with calls.open("a") as file:
        print(request["state"], file=file)
    if len(calls.read_text().splitlines()) == 6:  # three to warm up, and two cases done
        os._exit(9)
    return {"queue": "billing", "refund": True, "anger": 1}
"""
STEP = Step("trial", "tickets", 5, {"ours": "python,target=arm.py:answer"})


@pytest.mark.engines
def test_a_killed_step_goes_on_and_is_published_without_states_or_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("arm.py").write_text(ARM)
    under_way, published = Path("under-way"), Path("published")

    with pytest.raises(BenchError, match="did not finish"):
        measure(STEP, under_way)
    measure(STEP, under_way)
    measure(STEP, under_way)
    publish(STEP, under_way, published)

    calls = Path("calls").read_text().splitlines()
    assert len(calls) == 6 + 3 + 3
    [run] = results_in(published).select()
    assert (len(run.cases), run.header.code["path"]) == (5, "arm.py")
    text = "".join(file.read_text("utf-8") for file in published.rglob("*.*"))
    assert [secret for secret in (str(tmp_path), *calls) if secret in text] == []
