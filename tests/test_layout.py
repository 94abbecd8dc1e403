"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bench

SOURCE = Path(bench.__file__).parent
ROOMS = [package.parent.name for package in SOURCE.glob("*/__init__.py")]
ENGINES = {"torch", "transformers", "guidance", "outlines", "llguidance", "llama_cpp"}
INPUT_AND_OUTPUT = {
    "os",
    "io",
    "sys",
    "pathlib",
    "subprocess",
    "socket",
    "httpx",
    "rich",
    "logging",
}


def nodes(folder):
    files = [SOURCE / folder] if folder.endswith(".py") else sorted((SOURCE / folder).rglob("*.py"))
    assert files
    for file in files:
        yield from ((file, node) for node in ast.walk(ast.parse(file.read_text("utf-8"))))


def imports(folder):
    for file, node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((file, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        (".", {*ENGINES, "backends", "bench_backends"}),
        ("runner", {"bench.analysis", "bench.report"}),
        *((part, {"bench.cli", "typer"}) for part in ("api", "workflows", "report", "serve")),
        *(
            (part, {"bench.serve.app", "bench.serve.gateway", "uvicorn"})
            for part in ("api", "workflows", "report")
        ),
        ("core", {f"bench.{room}" for room in ROOMS if room != "core"}),
        ("arms", {f"bench.{room}" for room in ROOMS if room not in ("arms", "core")}),
        ("results", {"bench.arms.plugin", "bench.arms.parsing", "bench.report"}),
        ("serve", {"bench.tasks", "bench.runner"}),
        ("chat", {"bench.tasks"}),
        ("cascade", {"bench.tasks", "bench.serve", "bench.analysis"}),
        ("report", {"bench.results.jsonl", "bench.workflows"}),
        ("analysis", {*INPUT_AND_OUTPUT, "bench.runner", "bench.report", "bench.results.store"}),
    ],
)
def test_a_layer_keeps_to_its_imports(folder, forbidden):
    prefixes = tuple(f"{name}." for name in forbidden)
    assert [found for found in imports(folder) if f"{found[1]}.".startswith(prefixes)] == []


def test_analysis_neither_opens_nor_prints():
    names = {node.id for _, node in nodes("analysis") if isinstance(node, ast.Name)}
    assert not names & {"open", "print", "input"}


def test_only_the_terminals_renderer_draws():
    drawing = {file.name for file, name in imports(".") if name.startswith("rich.")}
    assert drawing == {"terminal.py", "progress.py"}
    printing = {file.name for file, node in nodes("report") if getattr(node, "id", "") == "print"}
    assert not printing


def test_help_loads_nothing_heavy():
    code = "import sys, bench.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {*ENGINES, "numpy", "scipy", "matplotlib"} & set(loaded)


def test_an_install_leaves_common_names_to_others():
    code = (
        "from importlib.util import find_spec; print(find_spec('backends'), find_spec('scripts'))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "None None\n"


@pytest.mark.parametrize("folder", ["shared", "local", "remote"])
def test_what_backends_share_keeps_to_its_side(folder):
    siblings = {
        node.module.partition(".")[0]
        for _, node in nodes(f"../backends/{folder}")
        if isinstance(node, ast.ImportFrom) and node.level == 2
    }
    assert siblings <= {"shared"}


def test_every_module_is_in_a_room_that_the_architecture_lists():
    page = (SOURCE.parent / "docs" / "architecture.md").read_text()
    assert [module.name for module in SOURCE.glob("*.py")] == ["__init__.py"]
    assert [room for room in ROOMS if f"`bench/{room}/`" not in page] == []
