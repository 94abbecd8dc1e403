"""`cascade` in runs and in live use, and its audit."""

import json
import random

import pytest
from certified import calls, write_log
from routers import FALLBACK, FALLBACKS, FILE, FIRST, FIRSTS, Route, cascade
from serving import wait_until
from stub_server import opened
from typer.testing import CliRunner

import bench
from bench.arms.spec import ArmSpec
from bench.cascade.audit import Audit
from bench.cascade.audit_file import AuditFile
from bench.cascade.detector import Detector
from bench.cli import app
from bench.results.store import Results


def measured(tmp_path, arm, states):
    lines = [
        {
            "messages": [
                {"role": "user", "content": state},
                {
                    "role": "assistant",
                    "content": json.dumps(FIRSTS if "agree" in state else FALLBACKS),
                },
            ],
            "latency_ms": 60_000,
        }
        for state in states
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    results = tmp_path / "results.jsonl"
    done = bench.run(
        [arm], task=str(tmp_path / "log.jsonl"), questions=f"{FILE}:Route", results=results
    )
    [run] = Results(results).select([])
    return done.arms["cascade"], sorted(run.cases, key=lambda case: case.id)


def test_rows_say_who_answered_and_bill_both_arms(tmp_path):
    arm = cascade(f"{FIRST},price_in=1", f"{FALLBACK},price_in=10,price_out=50")
    summary, rows = measured(tmp_path, arm, ["plain", "unsure", "novel", "crash"])
    assert [row.answered_by for row in rows] == ["first", "fallback", "fallback", "fallback"]
    assert [row.answers["queue"]["choice"] for row in rows] == ["tech", *["billing"] * 3]
    assert [row.prompt_tokens for row in rows] == [10, 110, 110, 100]
    assert summary.fallback_share == 0.75
    assert summary.cost_per_1000_cases == pytest.approx(1000 * (3 * 10 + 3 * 2000) / 1e6 / 4)


def test_a_log_can_be_the_fallback(tmp_path):
    _, (kept, fallen_back) = measured(tmp_path, cascade(fallback="recorded"), ["plain", "unsure"])
    assert (kept.answered_by, fallen_back.answers["queue"]["choice"]) == ("first", "billing")
    assert kept.latency_ms < 60_000 < fallen_back.latency_ms


def test_shadow_mode_gives_the_fallbacks_answer_and_records_the_other(tmp_path):
    _, [row] = measured(tmp_path, cascade(shadow="true"), ["plain"])
    assert (row.answers["queue"]["choice"], row.first_answers["queue"]["choice"]) == (
        "billing",
        "tech",
    )


def test_an_unsure_answer_never_stands_in_for_a_fallback_that_is_down():
    with bench.load(cascade(audit="100%"), questions=Route) as decider:
        assert decider.ask("down")["x_answered_by"] == "first"
        with pytest.raises(bench.CaseError, match=r"the fallback failed: .*no route to the model"):
            decider.ask("unsure, down")


def test_a_generator_cannot_go_first():
    with pytest.raises(bench.BenchError, match="first=guidance generates"):
        bench.load(cascade(first="guidance"))


def test_a_broken_budget_outlasts_a_restart_but_not_a_new_threshold(caplog):
    def answered_by(state, **keys):
        with bench.load(cascade(**keys), questions=Route) as decider:
            return decider.ask(state)["x_answered_by"]

    with bench.load(cascade(audit="100%"), questions=Route) as decider:
        assert {decider.ask("agree")["x_answered_by"] for _ in range(50)} == {"first"}
        wait_until(lambda: decider.ask("drifted")["x_answered_by"] == "fallback")
    assert "THE BUDGET IS BROKEN" in caplog.text
    assert answered_by("agree") == "fallback"
    assert answered_by("agree", threshold="0.95") == "first"


def test_a_threshold_by_hand_is_uncertified_and_none_needs_a_certificate():
    with opened(cascade()) as backend:
        assert "it is uncertified" in backend.describe().warnings[0]
    with pytest.raises(bench.BenchError, match="has no certificate"):
        bench.load(str(ArmSpec("cascade", keys={"first": FIRST, "fallback": FALLBACK})))


def test_a_refit_or_another_threshold_by_hand_clears_no_alarm(tmp_path):
    def fit(seed):
        log = write_log(tmp_path / "calls.jsonl", calls(60, seed=seed))
        return bench.fit(str(log), output=tmp_path / "heads", features="tfidf").backend

    with opened(cascade(fit(0)), live=True) as backend:
        for _ in range(10):
            backend.policy.audit.settle(0, changed=True)
    with opened(cascade(fit(1), threshold="0.5"), live=True) as backend:
        assert backend.policy.audit.is_broken


def test_two_cascades_in_one_file_keep_their_own_alarms_and_so_does_an_old_file(tmp_path):
    path = tmp_path / "audit.json"
    old = {"subject": "one", "budget": 0.01, "sampled": 9, "changed": 9, "is_broken": True}
    path.write_text(json.dumps(old | {"ratios": [0.1, 0.2, 0.3, 400.0]}))

    def audit(subject):
        return Audit("cascade", 1, 0.01, AuditFile(subject, path=path))

    other = audit("other")
    other.settle(5, changed=False)
    other.close()
    assert (audit("one").status().sampled, audit("one").is_broken) == (9, True)
    assert (audit("other").status().sampled, audit("other").is_broken) == (6, False)


def test_an_audit_file_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(bench.BenchError, match="holds no audit"):
        bench.load(cascade(audit_file=str(tmp_path / "notes.txt")))
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_detector_lets_the_budget_be_and_catches_a_late_rise():
    chance, detector = random.Random(0), Detector(0.01)
    for _ in range(20_000):
        detector.observe(chance.random() < 0.01)
    assert not detector.is_broken
    for _ in range(300):
        detector.observe(chance.random() < 0.1)
    assert detector.is_broken


def test_the_budget_is_on_all_requests_and_a_lost_audit_is_not_judged():
    audit = Audit("cascade", 1, 0.01)
    for changed in (True, None):
        assert [audit.enter(kept=False) for _ in range(199)] == [None] * 199
        audit.settle(audit.enter(kept=True), changed)
    status = audit.status()
    assert (status.sampled, status.changed, status.lost) == (200, 1, 1)


def test_a_dry_run_counts_what_the_fallback_may_be_sent():
    arm = cascade(fallback="openai,url=http://127.0.0.1:9")
    flags = ["run", "--backend", arm, "--task", "tickets", "--limit", "2", "--dry-run"]
    assert "5 requests to http://127.0.0.1:9/v1/chat" in CliRunner().invoke(app, flags).stdout
