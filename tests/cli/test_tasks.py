import json

import pytest
from task_files import QUESTIONS_YAML, TaskFiles
from typer.testing import CliRunner

from bench.cli import app
from bench.settings.model import TaskSettings
from bench.tasks import load_task
from bench.tasks.catalog import catalog

TABLE = "text,Team,anger\nPay me back now,billing,furious\nIt broke once again,technical,\n"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return TaskFiles(tmp_path)


def tasks(*arguments, stdin=None):
    env = {"COLUMNS": "80"}
    result = CliRunner().invoke(app, ["tasks", *arguments], stdin, env, catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_the_list_has_licence_and_credit(files):
    lines = tasks().stdout.splitlines()
    assert set(catalog()) <= {line.split(" ")[0] for line in lines}
    assert any("CC0. Coucke" in line for line in lines)
    assert [json.loads(line)["name"] for line in tasks("--json").stdout.splitlines()] == [
        *catalog()
    ]


def test_a_piped_table_is_summed_up(files):
    questions = files.write("q.yaml", QUESTIONS_YAML)
    shown = tasks("-", "--questions", questions, "--gold", "queue=Team", stdin=TABLE).stdout
    assert [" ".join(line.split()) for line in shown.splitlines() if "──" not in line] == [
        "stdin: 2 cases with 6 questions in all, of which 3 have gold",
        "- State: 'text'. Cases are numbered from 1.",
        "- Gold: queue from 'Team', anger from 'anger'.",
        "",
        "question type options asked gold commonest gold",
        "queue choice 2 2 2 billing (1), technical (1)",
        "refund noul 2 2 0 –",
        "anger score 3 2 1 furious (1)",
    ]


@pytest.mark.parametrize("name", ["tickets", "awkward", "records"])
def test_json_output_is_the_same_task_again(files, name):
    copy = files.load("copy.jsonl", tasks(name, "--json").stdout, None)
    assert copy.hash == load_task(TaskSettings(task=name)).hash


def test_init_prints_only_the_draft_to_standard_output(files):
    drafted = tasks(files.write("t.csv", TABLE), "--init")
    assert drafted.stderr == "State: 'text'.\n"
    assert files.load("t.csv", TABLE, drafted.stdout).cases[1].gold == {"Team": "technical"}


def test_names_stay_text_in_the_terminal(files):
    name = "[bold]\x1b[2J"
    row = {"state": "s", "questions": {name: {"type": "choice", "criteria": {name: None}}}}
    shown = tasks(files.write("t.jsonl", [{**row, "gold": {name: name}}])).stdout
    assert shown.count("[bold]\\x1b[2J") == 2
