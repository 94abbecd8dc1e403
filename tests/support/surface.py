"""All that a program may rely on, as a set of facts. It uses only what every release has.

To record a new release: `python tests/support/surface.py > tests/released/VERSION.txt`.
"""

import contextlib
import inspect
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import typer
from typer.testing import CliRunner

import bench
from bench.arms import COMMON_KEYS
from bench.cli import app

RULES = """
def keyword(request):
    return dict.fromkeys(request["questions"], 0.9 if "twice" in request["state"] else 0.2)

def always(request):
    return dict.fromkeys(request["questions"], True)

def first(request):
    return {name: next(iter(each["criteria"])) for name, each in request["questions"].items()}

def broken(request):
    raise ValueError("broken")
"""
CONFIG = """
task = "cases.csv"
questions = "questions.yaml"
gold = ["refund=truth"]
state_column = "text"
[run]
repeat = 2
[arms.old]
backend = "python"
target = "rules.py:always"
[arms.new]
backend = "python:call,target=rules.py:keyword"
"""
ASKED = {"state": "charged twice", "questions": {"refund": {"type": "noul"}}}
COMMANDS = [
    "run --dry-run --json",
    "run --json",
    "compare --json --baseline old --max-accuracy-drop 5",
    "explain --json",
    "check --json --baseline old --max-accuracy-drop 100 --tolerance 100000%",
    "check --json",
    "history --json",
    "export --format github-action-benchmark",
    "tasks cases.csv --json",
    "ask request.json --backend new",
    "ask request.json --backend python,target=rules.py:broken",
    "run --json --backend python,target=rules.py:broken",
    "prompt --json --backend decision --model HuggingFaceTB/SmolLM2-135M-Instruct",
    "sweep options --json --values 2 --cases 2 --model HuggingFaceTB/SmolLM2-135M-Instruct "
    "--backend python,target=rules.py:first",
]
HASHED_TASKS = ["tickets", "records", "awkward", "cases.csv"]


def surface(folder):
    write_project(folder)
    with contextlib.chdir(folder):
        return {*flags(), *arm_keys(), *python_api(), *outputs(), *rows(), *hashes()}


def write_project(folder):
    cases = [f"c{n},charged twice {n},yes\nd{n},thanks {n},no\n" for n in range(4)]
    files = {
        "rules.py": RULES,
        "bench.toml": CONFIG,
        "questions.yaml": "refund: {type: noul, instructions: Money is owed}",
        "cases.csv": "id,text,truth\n" + "".join(cases),
        "request.json": json.dumps(ASKED),
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def flags():
    """They are also the keys of `bench.toml`."""
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            kind = "switch" if getattr(parameter, "is_flag", False) else "value"
            kind = "values" if parameter.multiple or parameter.nargs == -1 else kind
            for flag in [*parameter.opts, *parameter.secondary_opts]:
                yield f"bench {name} takes {flag if flag[0] == '-' else 'an argument'}: {kind}"
                if parameter.multiple:  # a flag that repeats may also be given once
                    yield f"bench {name} takes {flag}: value"
                if parameter.default not in (None, False):
                    yield f"bench {name} {flag} is {parameter.default} by default"


def arm_keys():
    yield from (f"every arm takes {key}=" for key in COMMON_KEYS)
    listed = json.loads(invoke("backends --json").stdout)
    yield from (f"bench backends prints {path}" for path in listed[0])
    for backend in listed:
        name = backend["name"]
        yield f"{name} is {name}:{next(iter(backend['methods']))}"
        yield from (f"{name}:{method} is a {kind}" for method, kind in backend["methods"].items())
        yield from (f"{name} takes {key}=" for key in backend["keys"])


def python_api():
    for name in bench.__all__:
        thing = getattr(bench, name)
        yield f"bench.{name} exists"
        if inspect.isclass(thing):
            if issubclass(thing, Exception):
                yield from (f"bench.{name} is a {base.__name__}" for base in thing.__mro__[1:])
                continue
            yield from (f"bench.{name} has {key}" for key in getattr(thing, "__annotations__", ()))
            for key, method in vars(thing).items():
                if inspect.isfunction(method) and not key.startswith(("_", "model_")):
                    yield from parameters(f"{name}.{key}", method)
        else:
            yield from parameters(name, thing)


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            from bench.settings import Settings

            defaults = Settings().model_dump().items() if name == "run" else ()
            yield from (f"bench.{name} takes {key}={value}" for key, value in defaults)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"bench.{name} takes {parameter.name}={parameter.default}"
        else:
            yield f"bench.{name} takes {parameter.name} in place {place}"


def outputs():
    for command in COMMANDS:
        done = invoke(command)
        yield f"bench {command} exits with {done.exit_code}"
        printed = done.stdout.partition("\n")[0] if command.startswith("tasks") else done.stdout
        name = command.split()[0]
        yield from (f"bench {name} prints {path}" for path in paths(json.loads(printed or "{}")))
    columns = invoke("export").stdout.splitlines()[0].split(",")
    yield from (f"bench export has {name} in column {at}" for at, name in enumerate(columns))
    program = Path(sys.executable).with_name("bench")
    misuse = subprocess.run([program, "run", "--backend", "nothing"], capture_output=True)
    yield f"a wrong arm exits with {misuse.returncode}"


def rows():
    for file in Path("results").rglob("*.jsonl"):
        for row in map(json.loads, file.read_text().splitlines()):
            if "kind" in row:
                yield from (f"a {row['kind']} row has {path}" for path in paths(row))


def hashes():
    from bench.results.store import Results

    for task in HASHED_TASKS:
        results = f"{task}.jsonl"
        invoke(f"run --task {task} --backend python,target=rules.py:broken --results {results}")
        (run,) = Results(results).select()
        yield f"{task} has the task_hash {run.header.task_hash}"
        yield f"{task} has the settings_hash {run.header.settings_hash}"
        yield f"{task} starts with the case_hash {run.cases[0].case_hash}"


def paths(value, start=""):
    """Of keys. What a machine or a version decides is left out."""
    if isinstance(value, list):
        for item in value:
            yield from paths(item, start)
    elif isinstance(value, dict) and not start.endswith(("machine.", "versions.")):
        for key, item in value.items():
            yield start + key
            yield from paths(item, f"{start}{key}.")


def invoke(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        print(*sorted(surface(Path(made))), sep="\n")
