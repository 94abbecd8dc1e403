"""Two checkouts of a router, set up in each common way, and whether `check` sees the difference.

The new checkout's rules are always wrong. These worlds hold no chance, so each is played once.
"""

import os
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple
from unittest.mock import patch

from harness import print_row

import bench
from bench.core.errors import SharedFileError

_IMPORTS = {
    "at the top": "import rules\n\ndef route(request):\n    return {'q': rules.ANSWER}\n",
    "for one case": (
        "def route(request):\n    if request['state'] == 'message 7':\n        import rules\n"
        "    return {'q': 'right'}\n"
    ),
}
_CASES = [{"state": f"message {number}", "q": "right"} for number in range(12)]
_QUESTIONS = {"q": {"type": "choice", "criteria": {"right": None, "wrong": None}}}


class SetUp(NamedTuple):
    keys: str
    """Of each arm, whose checkout is `{side}`."""
    right_outcome: Literal["regressed", "stopped"]
    router: str = "router.py"
    rules: str = "rules.py"
    path: str = ""
    """PYTHONPATH, where `{root}` holds the checkouts."""
    imports: str = "at the top"


_FILES, _MODULES = "target={side}/router.py:route", "target=router:route,cwd={side}"
SET_UPS = {
    "two files": SetUp(_FILES, "regressed"),
    "two files, both folders on the path": SetUp(_FILES, "regressed", path="{root}/new:{root}/old"),
    "two modules": SetUp(_MODULES, "regressed"),
    "src/ on a relative path": SetUp(
        _MODULES, "regressed", "src/router.py", "src/rules.py", path="src"
    ),
    "the new src/ on the path": SetUp(
        _MODULES, "stopped", "src/router.py", "src/rules.py", path="{root}/new/src"
    ),
    "own routers, the new rules on the path": SetUp(
        _FILES, "stopped", rules="src/rules.py", path="{root}/new/src"
    ),
    "the same, imported for one case": SetUp(
        _FILES, "stopped", rules="src/rules.py", path="{root}/new/src", imports="for one case"
    ),
}


def outcome(set_up: SetUp, root: Path) -> str:
    """Run both checkouts in `root`, and return the verdict, or `stopped`."""
    for side, answer in (("old", "right"), ("new", "wrong")):
        (root / side / "src").mkdir(parents=True)
        (root / side / set_up.router).write_text(_IMPORTS[set_up.imports])
        (root / side / set_up.rules).write_text(f"ANSWER = {answer!r}")
    arms = {side: f"python,{set_up.keys.format(side=root / side)}" for side in ("old", "new")}
    results = root / "results.jsonl"
    try:
        with patch.dict(os.environ, PYTHONPATH=set_up.path.format(root=root)):
            bench.run(arms, task=_CASES, questions=_QUESTIONS, results=results)
    except SharedFileError:
        return "stopped"
    return bench.check(baseline="old", tolerance="9900%", results=results).verdict


def main() -> None:
    print_row("set-up", "right outcome", "outcome")
    for name, set_up in SET_UPS.items():
        with tempfile.TemporaryDirectory() as root:
            print_row(name, set_up.right_outcome, outcome(set_up, Path(root)))


if __name__ == "__main__":
    main()
