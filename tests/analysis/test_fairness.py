import pytest
from invented_runs import answering, case, run
from tracked_runs import tracked_run

from bench.analysis.fairness import caveats, engine_warnings
from bench.analysis.matching import shared_cases
from bench.report.caveats import caveat_lines


def caveats_against(other):
    ours = answering("a", "xx")
    return caveat_lines(caveats(ours, other, shared_cases(ours, other)))


def test_an_equal_race_has_no_caveat():
    assert caveats_against(answering("b", "xy")) == []


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"engine": {"model": "large"}}, "Weights differ: a has tiny, b has large."),
        ({"engine": {"dtype": "q8_0"}}, "Precision differs: a has float32, b has q8_0."),
        ({"engine": {"threads": 1}}, "Threads differ: a has 2, b has 1."),
        ({"engine": {"device": "cuda"}}, "Devices differ: a has cpu, b has cuda."),
        ({"settings": {"cache": "cold"}}, "Caching differs: a has shared, b has cold."),
        ({"parallel": 8}, "Load differs: a has --parallel 1, b has --parallel 8."),
        ({"engine": {"dtype": None}}, "Not reported by b, so they may differ: precision."),
        ({"engine": {"warnings": ["It has no cache."]}}, "b: It has no cache."),
    ],
)
def test_each_unequal_condition_is_named(fields, start):
    [caveat] = caveats_against(answering("b", "xx", **fields))
    assert caveat.startswith(start)


@pytest.mark.parametrize(
    ("cases", "start"),
    [
        ([case(0), case(1, prompt_hash="other")], "Prompts differ"),
        (
            [case(0), case(1, prompt_hash=None)],
            "Not reported by an arm, so they may differ: prompts",
        ),
        (
            [case(0), case(7), case(8)],
            "Compared on the cases that they share, 1 in all: a has 2, b has 3.",
        ),
        ([case(0), case(1, None)], "The speed ratio covers only the 1 of 2 cases"),
    ],
)
def test_unequal_cases_are_named(cases, start):
    [caveat] = caveats_against(run("b", cases))
    assert caveat.startswith(start)


@pytest.mark.parametrize(("cpu_ms", "is_warned"), [(2, False), (20, True)])
def test_a_client_that_was_the_limit_is_pointed_out(cpu_ms, is_warned):
    run = tracked_run(1, 100, parallel=4, case={"client_cpu_ms": cpu_ms})
    assert ("HTTP client was busy for 80%" in str(caveat_lines(engine_warnings(run)))) == is_warned


@pytest.mark.parametrize(
    ("kind", "said"),
    [("generation", "and b did not."), ("unknown", "What b learned from is not known.")],
)
def test_only_an_arm_that_we_prompt_is_said_to_have_learned_nothing(kind, said):
    ours = answering("a", "xx", engine={"fitted_labels": 300})
    other = answering("b", "xx", method_kind=kind)
    assert said in caveat_lines(caveats(ours, other, shared_cases(ours, other)))[0]
