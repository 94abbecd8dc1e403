"""The committed study: its rows, and the pages that are made from them."""

import re

import pytest

from bench.report.text import times
from study import steps
from study.chart import CHART
from study.findings import PUBLISHED, finding, findings
from study.pages import PAGES, refreshed
from study.tables import GENERATORS, TABLES

STALE = "Run `make study-docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_rows(page):
    assert page.read_text("utf-8") == refreshed(page), STALE


def test_every_table_is_shown_once():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- study: (\w+) -->", text)) == sorted(TABLES)


def test_the_chart_is_that_of_the_rows():
    pairs = [finding(step).pair("decision", label) for label in GENERATORS for step in steps.TASKS]
    drawn = re.findall(r"[\d.]+×", CHART.read_text("utf-8"))
    assert drawn == [times(pair.speed.ratio) for pair in pairs], STALE


@pytest.mark.parametrize("step", steps.STEPS, ids=lambda step: step.name)
def test_a_step_was_measured_as_its_command_says(step):
    flags = dict(zip(step.arguments, step.arguments[1:], strict=False))
    found = findings(step)
    assert len(found) == len(flags.get("--values", "").split(","))
    for run in (run for one in found for run in one.runs):
        assert run.complete
        assert run.header.flags["backend"] == list(step.arms)
        assert run.header.model == flags.get("--model", steps.MODEL)
        assert len(run.cases) == int(flags.get("--limit") or flags.get("--cases") or 60)


def test_only_rows_and_reports_are_published():
    files = [file for file in PUBLISHED.rglob("*") if file.is_file()]
    assert {file.relative_to(PUBLISHED).parts[0] for file in files} == {s.name for s in steps.STEPS}
    others = {file.name for file in files if file.parent.name != "runs"}
    assert others == {"results.jsonl", "report.html", "plot.png"}
    for file in PUBLISHED.rglob("*.jsonl"):
        assert not re.search(r'"state":|":"/', file.read_text("utf-8")), file
