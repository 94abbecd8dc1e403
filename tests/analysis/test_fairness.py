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
        ({"engine": {"dtype": None}}, "Check that the arms have the same precision, which b did"),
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
            "Check that the arms have the same prompts, which an arm did not report.",
        ),
        (
            [case(0), case(7), case(8)],
            "Only the shared cases are compared, 1 in all: a has 2, b has 3.",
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


@pytest.mark.parametrize("kind", ["generation", "unknown"])
def test_what_an_arm_learned_is_said_once_and_only_a_generator_is_offered_examples(kind):
    ours = answering("a", "xx", engine={"fitted_labels": 300})
    others = [answering(label, "xx", method_kind=kind) for label in "bc"]
    said = caveat_lines(
        caveat for other in others for caveat in caveats(ours, other, shared_cases(ours, other))
    )
    assert said[0].startswith("a learned from 300 labels,")
    assert ["--examples" in line for line in said[1:]] == [True] * (kind == "generation")


def test_nobody_is_asked_to_check_that_heads_share_a_model():
    heads = answering("b", "xx", engine={"fitted_labels": 9, "dtype": None, "threads": None})
    assert not any("did not report" in caveat for caveat in caveats_against(heads))
