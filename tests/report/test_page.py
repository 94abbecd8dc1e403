import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import pytest
from invented_runs import answering, case, typical_pair

from bench.analysis.compare.explanation import explain_all
from bench.analysis.compare.verdict import judge, pair_runs
from bench.analysis.summary import latency_row
from bench.report.advice import Commands
from bench.report.charts import latency_figure
from bench.report.page import Report

SCRIPT = "<script>document.title='run'</script>"
LABEL = '_$x^$ </text><img src=x id="y"> 日本'


def page_of(*runs, history=()):
    run_set = pair_runs(runs)
    return Report(
        run_set,
        judge(run_set, disagreement_budget=0.01),
        explain_all(run_set, run_set.pairs),
        {},
        Commands(),
    ).html(history)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


@pytest.fixture(scope="module")
def page():
    readout, generator = typical_pair(generator=LABEL, options=(SCRIPT, "[bold]\x1b"))
    failed = case(59, None, gold=SCRIPT)
    generator = replace(generator, cases=[*generator.cases[:-1], failed])
    now = latency_row(readout)
    before = now.model_copy(update={"run": "r0", "group": "f", "time": "2026-02-01T12:00:00Z"})
    return page_of(readout, generator, history=[before, now])


def test_the_verdict_comes_first_and_the_charts_follow(page):
    parsed = Parsed(page)
    titles = [text for tag, text in parsed.texts if tag == "h2" and text.strip()]
    assert (titles[0], titles[-3:]) == ("Verdict", ["Disagreements", "History", "Runs"])
    assert parsed.tags.count("svg") == 5


def test_the_page_refers_to_nothing_outside_itself(page):
    attributes = Parsed(page).attributes
    ids = [value for name, value in attributes if name == "id"]
    links = [value for name, value in attributes if name.endswith(("href", "src"))]
    links += re.findall(r"url\((.*?)\)", page)
    assert len(ids) == len(set(ids))
    assert links
    assert set(links) <= {f"#{name}" for name in ids}


def test_names_stay_text_in_tables_and_charts(page):
    parsed = Parsed(page)
    assert (parsed.tags.count("script"), parsed.tags.count("img")) == (1, 0)
    assert {("td", SCRIPT), ("td", r"[bold]\x1b"), ("td", LABEL)} <= set(parsed.texts)
    assert any(tag == "text" and text.startswith("_$x^$ </text>") for tag, text in parsed.texts)


def test_a_lone_arm_that_answered_nothing_still_gets_a_page():
    page = page_of(answering("a", [None, None]))
    assert "2 of 2 cases failed" in page
    assert "<svg" not in page


def test_an_arm_without_a_curve_is_not_in_the_legend():
    runs = answering("silent", [None, None]), answering("timed", ["x", "y"])
    [legend] = latency_figure({run.header.label: run.cases for run in runs}).legends
    assert [text.get_text() for text in legend.get_texts()] == ["timed"]


DRIVER = """<!doctype html><iframe src="report.html" width="390" onload="
  const page = this.contentDocument;
  const set = (id, value) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event('input', {bubbles: true}));
    const rows = [...page.querySelectorAll('#listings tbody tr')];
    return rows.filter((row) => row.offsetHeight).map((row) => row.cells[0].textContent);
  };
  const root = page.documentElement;
  document.querySelector('pre').textContent = JSON.stringify({
    title: page.title,
    overflows: root.scrollWidth > root.clientWidth,
    charts: [...page.querySelectorAll('svg')].filter((svg) => svg.getBBox().height > 50).length,
    all: set('words', ''),
    by_words: set('words', 'C2 <SCRIPT>'),
    by_cause: (set('words', ''), set('cause', 'failure or invalid output')),
    count: page.getElementById('shown').value,
  });
"></iframe><pre></pre>"""


@pytest.mark.engines
def test_the_page_works_in_chromium_on_a_phone_sized_screen(page, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "This test needs chromium on PATH."
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "driver.html").write_text(DRIVER, "utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    profile, url = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "driver.html").as_uri()
    command = [chromium, *flags.split(), *as_root, profile, url]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(unescape(re.search(r"<pre>(.*)</pre>", dom)[1])) == {
        "title": f"decision vs {LABEL} on invented",
        "overflows": False,
        "charts": 5,
        "all": ["c0", "c1", "c2", "c59"],
        "by_words": ["c2"],
        "by_cause": ["c59"],
        "count": "1 of 4 shown",
    }
