"""The docs' file for Decision-1.0-Kai: what it gives the runtime, which itself needs macOS."""

import json
import re
from pathlib import Path

import pytest

import bench

PAGE = Path(__file__).parents[2] / "docs" / "trained-models.md"
QUESTIONS = {"refund": bench.Noul(instructions="Is money owed back?")}
RECORDER = """
import json, pathlib

class CoreMLSystemOne:
    def __init__(self, repo_root):
        self.root = repo_root

    def evaluate(self, request):
        pathlib.Path("given.json").write_text(json.dumps([str(self.root.resolve()), request]))
        raise ValueError("it does not fit")
"""


def test_the_recipe_passes_the_models_name_and_refuses_what_does_not_fit(tmp_path, monkeypatch):
    recipe, arm = re.search(
        r"kai/conversion/arm\.py`.*?```python\n(.*?)```.*?--backend (\S+)", PAGE.read_text(), re.S
    ).groups()
    folder = tmp_path / "kai" / "conversion"
    folder.mkdir(parents=True)
    (folder / "run_coreml.py").write_text(RECORDER)
    (folder / "arm.py").write_text(recipe)
    monkeypatch.chdir(tmp_path)

    with bench.load(arm) as kai, pytest.raises(bench.RequestRefusedError, match="does not fit"):
        kai.ask("I was charged twice.", QUESTIONS)

    root, request = json.loads((tmp_path / "given.json").read_text())
    assert Path(root) == (tmp_path / "kai").resolve()
    assert request == {
        "model": "Decision-1.0-Kai",
        "state": "I was charged twice.",
        "questions": {"refund": {"type": "noul", "instructions": "Is money owed back?"}},
    }
