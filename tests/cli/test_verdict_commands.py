"""`compare`, `explain` and `report`, on stored rows."""

import csv
import json
from dataclasses import replace

import pytest
from invented_runs import answering, case, run, store, typical_pair
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from bench.cli import app
from bench.core.errors import BenchError
from bench.results.rows import EvidenceRow
from bench.settings.model import TaskSettings
from bench.tasks import case_hash, load_task

HOSTILE = ("<script>alert(1)</script>", "[bold]a|b\x1b[2J")


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "results" / "results.jsonl"


def bench(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "80"})
    assert result.exit_code == 0, result.output
    return result.stdout


def prose(*arguments):
    return " ".join(bench(*arguments).split())


def test_compare_opens_with_the_verdict_and_fits_80_columns(results):
    store(results, *typical_pair())
    assert prose("compare").startswith(
        "decision is 4.0× as fast as guidance (4.0–4.0). They agree on 95% of 60 questions "
        "(86–98). Against guidance, the accuracy of decision is between 6.7 points lower "
        "and 9.9 points higher."
    )
    assert max(map(len, bench("compare").splitlines())) <= 80


def test_json_has_the_promised_keys_and_the_same_figures(results):
    store(results, *typical_pair())
    [pair] = json.loads(bench("compare", "--json"))["pairs"]
    assert (pair["backend"], pair["against"], pair["agreement"]) == ("decision", "guidance", 0.95)
    assert pair["speedup_interval"][0] < pair["speedup"] == pytest.approx(409 / 102)
    assert pair["agreement_interval"] == pytest.approx([0.863, 0.983], abs=1e-3)
    assert pair["kappa"] == pytest.approx(0.9)
    assert prose("compare").startswith(pair["summary"])


@pytest.mark.parametrize(("drop", "answer"), [("7", "Yes."), ("1%", "Not enough data.")])
def test_may_i_switch(results, drop, answer):
    store(results, *reversed(typical_pair()))
    printed = prose("compare", "--baseline", "guidance", "--max-accuracy-drop", drop)
    assert printed.startswith(f"May I switch from guidance to decision? {answer}")
    assert (
        len(bench("compare", "--baseline", "guidance", "--max-accuracy-drop", drop).splitlines())
        <= 24
    )


def test_the_fitted_temperature_is_printed_as_an_arm(results):
    store(results, *typical_pair())
    fitted = json.loads(bench("compare", "--json"))["arms"][0]["calibration"]["temperature"]
    assert f"--backend decision:branch,temperature={fitted['value']:.3g}" in prose(
        "compare", "--verbose"
    )


def test_a_lone_run_is_compared_with_those_in_its_agreement_rows(results):
    earlier = answering("guidance", "x" * 9, ms=300, group="earlier", time="2026-01-01T00:00:00Z")
    store(results, earlier)
    assert prose("compare").startswith("There is nothing to compare guidance with.")
    with pytest.raises(BenchError, match="nothing to compare guidance with"):
        bench("explain")
    store(results, answering("decision", "x" * 9), against=[earlier])
    assert prose("compare").startswith("decision is 3.0× as fast as guidance (unpaired")


def test_runs_on_different_cases_are_compared_on_those_that_they_share(results):
    ours = run("a", [case(index, ms=100 if index >= 4 else 1) for index in range(10)])
    theirs = run(
        "a", [case(index) for index in range(4, 12)], run="later", group="h", task_hash="u"
    )
    store(results, ours, theirs)
    verdict = json.loads(bench("compare", "a", "later", "--json"))
    [pair] = verdict["pairs"]
    assert (pair["label"], pair["against_label"]) == ("a@a", "a@later")
    assert (pair["speedup"], pair["paired"]) == (pytest.approx(1), False)
    assert pair["caveats"][0].startswith("Only the shared cases are compared, 6")
    assert [arm["timing"]["mean_ms"] for arm in verdict["arms"]] == [100, 100]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare r1 elsewhere", "no case in common: decision has 60 of invented"),
        ("compare g --baseline guide", "Choose from: decision, guidance"),
        ("compare --max-accuracy-drop 1", "needs --baseline"),
        ("compare --baseline r1 --max-accuracy-drop nan", "number of points from 0 to 100"),
        ("compare --disagreement-budget 0.05", "a percentage such as 2%"),
        ("compare g --question qq", "--question 'qq' is not in these runs. Did you mean 'q'"),
        ("explain g --option sale", "Did you mean 'sales'"),
        ("explain g --cause luck", "Choose from: failure"),
        ("explain g --right decison", "Did you mean 'decision'"),
        ("explain g --csv out.csv", "--csv needs the states"),
        ("report --output verdict.pdf", "must end in .html or .md"),
        ("report g --output results/results.jsonl/a.md", "Cannot write"),
    ],
)
def test_bad_usage_names_the_fix(results, arguments, message):
    store(results, *typical_pair(), run("elsewhere", [case(900)], group="h"))
    with pytest.raises(BenchError, match=message):
        bench(*arguments.split())


def test_explain_takes_evidence_from_a_readout_that_was_not_named(results):
    shares = {"x": 1.0, "y": 0.0}
    row = EvidenceRow(
        id="c0", question="q", option_ids={"x": [1], "y": [2]}, probabilities={"greedy": shares}
    )
    stray = run("outlines", [case(0, "y", gold="x", generated_ids={"q": [7, 8]})])
    store(results, run("decision", [case(0, shares)], evidence=[row]), answering("a", "x"), stray)
    [pair] = json.loads(bench("explain", "a", "outlines", "--json"))["pairs"]
    assert pair["causes"] == {"tokenisation": 1}
    assert prose("explain", "a", "outlines").count("a: x outlines: y gold: x tokenisation:") == 1


@pytest.fixture
def task_file(results, tmp_path):
    path = tmp_path / "task.jsonl"
    questions = {"q": {"type": "choice", "criteria": {"x": None, "y": None}}}
    path.write_text(json.dumps({"state": "Mrs Secret's card", "questions": questions}))
    source = TaskSettings(task=str(path))
    digest = case_hash(load_task(source).cases[0])
    arms = (
        run(option, [case(0, option, case_hash=digest)], task_source=source.to_task_source())
        for option in "xy"
    )
    store(results, *arms)
    return path


def test_explain_shows_a_state_only_while_its_hash_matches(task_file):
    assert "Mrs Secret's card" in bench("explain")
    assert "Secret" not in bench("explain", "--no-states", "--json")
    task_file.write_text(task_file.read_text().replace("card", "edited card"))
    assert "Secret" not in bench("explain")
    task_file.unlink()
    assert "x and y disagree on 1 of 1 question" in bench("explain")


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_a_report_leaves_out_states_unless_asked(task_file, name):
    bench("report", "--output", name)
    assert "Secret" not in task_file.with_name(name).read_text()
    bench("report", "--output", name, "--include-states")
    assert "Mrs Secret" in task_file.with_name(name).read_text()


@pytest.mark.parametrize("command", ["compare --verbose", "explain"])
def test_names_stay_text_in_the_terminal(results, command):
    store(results, *typical_pair(generator="[/]:smile:", options=HOSTILE))
    printed = bench(*command.split())
    assert "\x1b" not in printed
    assert all(text in printed for text in ("[/]:smile:", r"[bold]a|b\x1b[2J", HOSTILE[0]))


def test_names_stay_text_in_markdown(results, tmp_path):
    readout, generator = typical_pair(generator="*g*", options=HOSTILE)
    renamed = replace(readout, header=readout.header.model_copy(update={"label": "1. ![a](b)"}))
    store(results, renamed, generator)
    bench("report", "--output", "report.md")
    blocks = MarkdownIt().enable("table").parse((tmp_path / "report.md").read_text())
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {
        "text",
        "strong_open",
        "strong_close",
        "code_inline",
    }
    assert not {"html_block", "ordered_list_open"} & {block.type for block in blocks}
    assert {HOSTILE[0], r"[bold]a|b\x1b[2J", "*g*"} <= {token.content for token in inline}


def test_compare_does_not_pass_over_a_killed_group(results):
    summaries = store(results, *typical_pair()).path.read_bytes()
    later = {"group": "h", "time": "2026-04-01T00:00:00Z", "planned_cases": 99}
    store(results, answering("new", "x" * 9, **later), answering("old", "x" * 9, **later))
    results.write_bytes(summaries)
    assert "new, old: the run is incomplete." in prose("compare")


def test_compare_shows_which_options_are_taken_for_which(results):
    store(results, *typical_pair())
    printed = prose("compare", "--verbose")
    assert "guidance against gold: macro-F1 0.86" in printed
    assert "1 billing 30 7 1.00 0.81 0.90 2 sales 0 23 0.77 1.00 0.87" in printed
    assert "decision against guidance: macro-F1 0.95" in printed


def test_many_options_give_lists_and_not_a_matrix(results):
    golds = [f"o{index % 30}" for index in range(90)]
    store(results, answering("a", ["o1", *golds[1:]], golds=golds))
    assert "the 10 weakest of 30 options" in prose("compare", "--verbose")
    assert prose("compare", "--question", "q").count("1.00 1.00 1.00") == 28


@pytest.mark.parametrize("flip", [list, reversed])
def test_a_report_opens_with_the_answer_unasked(results, flip):
    store(results, *flip(typical_pair()))
    bench("report", "--output", "report.html")
    main = (results.parent.parent / "report.html").read_text().partition("<main>")[2]
    openers = [
        "May I switch from guidance to decision?",
        "Gained: speed (4.0×",
        "Lost:",
        "agree on",
    ]
    assert sorted(openers, key=main.index) == openers


@pytest.fixture
def disputes(results):
    def arm(label, answers):
        gold = {"team": "x", "mood": 0}
        values = [{"team": team, "mood": mood} for team, mood in answers]
        cases = [case(index, questions=value, gold=gold) for index, value in enumerate(values)]
        return run(label, cases, levels={"mood": ["calm", "angry"]})

    ours = arm("a", [("x", 0), ("y", 1), ("y", 0), (None, None)])
    store(results, ours, arm("b", [("y", 0), ("x", 0), ("z", 0), ("x", 0)]))


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--question mood", ["c1 mood", "c3 mood"]),
        ("--option z --option angry", ["c1 mood", "c2 team"]),
        ("--cause failure", ["c3 team", "c3 mood"]),
        ("--right a", ["c0 team"]),
        ("--right neither", ["c2 team"]),
        ("--right b --question team --cause unexplained", ["c1 team"]),
    ],
)
def test_explain_filters(disputes, flags, kept):
    [pair] = json.loads(bench("explain", "--json", *flags.split()))["pairs"]
    assert [f"{found['id']} {found['question']}" for found in pair["disagreements"]] == kept
    assert f"disagree on 6 of 8 questions, of which {len(kept)} fit" in prose(
        "explain", *flags.split()
    )


def test_explain_leads_with_totals_and_gives_an_error_once(disputes):
    printed = prose("explain")
    assert printed.startswith("a and b disagree on 6 of 8 questions: cause meaning")
    assert printed.count("out of memory") == 1
    assert "c1, mood a: angry b: calm gold: calm" in printed


ODD_STATES = ["=cmd|'/c calc'!A1", '\'-1, said "she"\nthen', "\uff1d1+1", {"page": "@home"}, "'tis"]


def test_a_labelled_sheet_reads_back_as_a_task(results, tmp_path):
    questions = {
        "state": {"type": "choice", "criteria": {"-x": None, "+y": None}},
        "stars": {"type": "score", "criteria": ["1", "2", "3"]},
    }
    lines = (
        {"id": f"={index}", "state": state, "questions": questions}
        for index, state in enumerate(ODD_STATES)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "r.py").write_text(
        "a = lambda _: {'state': '-x', 'stars': 1}\nb = lambda _: {'state': '+y', 'stars': 2}"
    )
    bench(
        "run", "--task", "t.jsonl", *(f"--backend=python,target=r.py:{n},label=@{n}" for n in "ab")
    )
    bench("explain", "--csv", "label.csv")
    bench("explain", "--csv", "label.csv")  # nothing is lost yet

    sheet = tmp_path / "label.csv"
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines(keepends=True)))
    cells = [cell for row in rows for pair in row.items() for cell in pair]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))]
    with sheet.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"state": row["state: @b"], "stars": "2"} for row in rows)

    task = load_task(TaskSettings(task="label.csv", questions="label.questions.json"))
    assert sorted((case.id, case.request.state, case.gold) for case in task.cases) == [
        (f"={index}", state, {"state": "+y", "stars": 1}) for index, state in enumerate(ODD_STATES)
    ]
    assert task.disputes_only
    with pytest.raises(BenchError, match="holds labels"):
        bench("explain", "--csv", "label.csv")
