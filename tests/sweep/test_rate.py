"""`bench sweep rate`: the search on simulated queues, and the command on a real arm."""

import json
from itertools import islice

import numpy as np
import pytest
from capacity_simulation import Queue
from tracked_runs import invoke

from bench.analysis.sweep.capacity import RateRun, capacity
from bench.core.errors import BenchError
from bench.core.questions import Case, Noul, Request
from bench.sweep import search
from bench.tasks.warm_up import marked_cases

P95 = {"p95": 300}


@pytest.mark.parametrize(
    ("queue", "limit"),
    [
        (Queue(1, 50, False, 300), 14.8),
        (Queue(4, 100, False, 300), 33.4),
        (Queue(1, 20, False, 5000), 50),  # only the growing queue shows this one
    ],
)
def test_a_planted_limit_is_found(queue, limit):
    found, took_s = queue.searched(seed=0)
    assert found.rate == pytest.approx(limit, rel=0.1)
    assert found.low <= found.rate <= found.high < 2 * found.low
    assert took_s < 170


def test_an_arm_that_is_too_slow_when_idle_holds_no_rate():
    found, took_s = Queue(1, 400, False, 300).searched(seed=0)
    assert (found.rate, found.low, took_s < 15) == (0, None, True)


def steady(rate, latency_ms, **more):
    return RateRun(rate, np.arange(200) / rate, np.full(200, float(latency_ms)), **more)


def test_one_failed_request_is_a_miss():
    found = capacity([steady(10, 20), steady(20, 20, failed=1), steady(40, 20)], P95)
    assert (found.rate, found.high) == (10, 20)


def test_a_late_client_is_not_blamed_on_the_arm():
    assert capacity([steady(10, 20), steady(20, 900, lags_ms=880)], P95).client_limited
    assert not capacity([steady(10, 20), steady(20, 900, lags_ms=1)], P95).client_limited


@pytest.mark.parametrize(
    ("states", "first"),
    [
        (["Policy: be kind. a", "Policy: be kind. b"], "Policy: be kind. aaa a"),
        ([{"shop": "x", "text": "a"}, {"shop": "x", "text": "b"}], {"shop": "x", "text": "aaa a"}),
        ([{"n": 1}, {"n": 2}], ["aaa", {"n": 1}]),
    ],
)
def test_a_mark_keeps_what_all_states_share(states, first):
    cases = [Case(id="", request=Request(state=state, questions={"q": Noul()})) for state in states]
    marked = [case.request.state for case in islice(marked_cases(cases, 0), 50)]
    assert (marked[0], len(set(map(str, marked)))) == (first, 50)


@pytest.fixture
def arm(tmp_path, monkeypatch):
    """It fails on any state that it has seen."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "once.py").write_text(
        "seen = set()\n"
        "def route(request):\n"
        "    assert request['state'] not in seen\n"
        "    seen.add(request['state'])\n"
        "    return {'queue': 'billing', 'refund': False, 'anger': 0}\n"
    )
    return "python,target=once.py:route,label=once"


@pytest.mark.engines
def test_the_command_never_repeats_a_state_and_can_be_shown_again(arm, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_WIDENING_S", 0)
    monkeypatch.setattr(search, "_BUDGET_S", 0)
    monkeypatch.setattr(search, "_BUDGET_REQUESTS", 0)
    flags = ["--slo", "p95=60s", "--limit", "3", "--backend", f"{arm},max_rps=200"]
    printed = json.loads(invoke("sweep", "rate", *flags, "--json").stdout)
    assert [probe["outcome"] for probe in printed["capacity"]["once"]["probes"]].count(
        "failures"
    ) == 0
    assert sum(probe["requests"] for probe in printed["capacity"]["once"]["probes"]) >= 80
    assert json.loads(invoke("sweep", "--show", "last", "--json").stdout) == printed
    assert (tmp_path / "results" / "sweeps" / printed["sweep"] / "plot.png").exists()


def test_parallel_takes_the_users_task(arm):
    flags = ["--task", "tickets", "--limit", "3", "--values", "1,2", "--backend", arm, "--json"]
    points = json.loads(invoke("sweep", "parallel", *flags).stdout)["points"]
    assert [(point["arms"][0]["cases"], point["arms"][0]["failed"]) for point in points] == [
        (12, 0),
        (48, 0),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["rate"], "needs an objective"),
        (["rate", "--slo", "fast"], "--slo is p50, p95 or p99"),
        (["options", "--task", "tickets"], "takes no --task"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(arm, flags, cause):
    with pytest.raises(BenchError, match=cause):
        invoke("sweep", *flags)
