import pytest
from invented_runs import answering, typical_pair

from bench.analysis.compare.verdict import judge, pair_runs
from bench.analysis.summary import latency_row
from bench.report.closing import closing_document
from bench.report.sentences import headline
from bench.report.terminal import print_document


@pytest.fixture
def closing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def lines(*arguments):
        print_document(closing_document(*arguments))
        return [line.rstrip() for line in capsys.readouterr().out.splitlines()]

    return lines


def test_the_closing_table(closing):
    lines = closing(typical_pair())
    assert " ".join(lines[5:]) == headline(judge(pair_runs(typical_pair())).pairs[0])
    assert lines[5].startswith("decision is 4.0× as fast as guidance (4.0–4.0). They agree on 95%")
    assert lines[:5] == [
        "arm       p50 ms  p95 ms  questions/s  accuracy  floor  failed",
        "─" * 62,
        "decision     102     104         9.80       88%    62%    0/60",
        "guidance     409     418         2.44       87%    62%    0/60",
        "",
    ]


def test_what_was_unequal_stands_beside_the_ratio(closing):
    other = answering("b", "xxx", ms=50, engine={"dtype": "float16", "warnings": ["No cache."]})
    lines = closing([answering("a", "xxx"), other])
    assert lines[-4].startswith("b is 2.0× as fast as a (too few cases for a confidence interval).")
    assert lines[-2:] == [
        "! Precision differs: a has float32, b has float16. Give both the same dtype.",
        "! b: No cache.",
    ]


def test_a_stored_run_is_marked_unpaired(closing):
    lines = closing([answering("a", "x" * 9)], [answering("b", "x" * 9, ms=200, group="earlier")])
    assert "a is 2.0× as fast as b (unpaired: measured at different times)." in " ".join(lines)


def test_an_arm_that_always_fails_has_no_speed_and_says_why(closing):
    lines = closing([answering("a", [None] * 9, ms=1), answering("b", "x" * 9)])
    assert lines[2].split() == ["a", "–", "–", "9/9"]
    assert "out of memory" in " ".join(" ".join(lines).split())
    assert "a and b answered no case in common, so there is no ratio." in " ".join(lines)


def test_a_lone_arm_shows_its_warnings_as_text(closing):
    lines = closing([answering("[red]:x:", "x", engine={"warnings": ["\x1b[2J[/]"]})])
    assert lines[-1] == r"! [red]:x:: \x1b[2J[/]"


def test_many_arms_are_set_against_the_first_only(closing):
    lines = closing([answering(label, "xxx") for label in "abcd"])
    assert [line.split()[0] for line in lines if "as fast as" in line] == ["a"] * 3


@pytest.mark.parametrize("cases", [16, 58, 59])
def test_p95_waits_for_enough_cases(closing, cases):
    arm = answering("a", "x" * cases)
    assert ("p95" in closing([arm])[0]) == (latency_row(arm).p95_ms is not None) == (cases == 59)
