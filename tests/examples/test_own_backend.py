import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples" / "own_backend"


@pytest.mark.engines
def test_both_examples_are_arms_of_a_run(tmp_path):
    # All that installing the package would add, without pip and the network.
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    [(group, points)] = project["entry-points"].items()
    [(name, plugin)] = points.items()
    (tmp_path / "even_odds-1.0.dist-info").mkdir()
    (tmp_path / "even_odds-1.0.dist-info/METADATA").write_text("Name: even-odds\nVersion: 1.0\n")
    (tmp_path / "even_odds-1.0.dist-info/entry_points.txt").write_text(
        f"[{group}]\n{name}={plugin}"
    )

    router = f"python,target={ROOT / 'examples' / 'keyword_router.py'}:route"
    subprocess.run(
        [Path(sys.executable).with_name("bench"), "run", "--backend", name, "--backend", router],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(PACKAGE)])},
        check=True,
    )
    rows = map(json.loads, (tmp_path / "results/results.jsonl").read_text().splitlines())
    summaries = [(r["backend"], r["cases"], r["failed"]) for r in rows if r["kind"] == "latency"]
    assert summaries == [("even-odds", 60, 0), ("python", 60, 0)]
