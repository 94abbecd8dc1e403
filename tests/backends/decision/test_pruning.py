from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from tiny_models import FAMILIES, save_tiny_model

from bench.arms.contract import Arm
from bench.arms.plugin import open_backend
from bench.core.questions import Choice, Noul, Request
from bench_backends.decision.pruning import MAX_ERROR

THINGS = ["card", "transfer", "top up", "refund", "exchange", "cash", "wrong", "pending", "get"]
NAMES = [
    *map("_".join, product(THINGS, ["by_phone", "by_post_late", "by_post_lost", "fee"])),
    "card",
]
QUESTIONS = {"intent": Choice(criteria=dict.fromkeys(NAMES)), "urgent": Noul()}
REQUESTS = [Request(state=f"Case {n**3}: {THINGS[n % 9]}", questions=QUESTIONS) for n in range(24)]


def opened(model, method="branch", order="options-first", cache="shared", **keys):
    settings = {"order": order, "cache": cache, "device": "cpu", "keys": keys}
    return open_backend(Arm(backend="decision", method=method, label="a", model=model, **settings))


def probabilities(reply):
    return reply.answers["intent"]["probabilities"]


@pytest.mark.parametrize("method", ["branch", "spellings", "greedy"])
def test_the_pick_is_exact_and_probabilities_are_within_the_bound(tiny_model, method):
    pruned, whole = (
        list(map(opened(tiny_model, method, prune=prune).answer, REQUESTS))
        for prune in ("true", "false")
    )
    for ours, exact in zip(pruned, whole, strict=True):
        assert ours.answers["intent"]["choice"] == exact.answers["intent"]["choice"]
        assert probabilities(ours) == pytest.approx(probabilities(exact), abs=MAX_ERROR)
        assert ours.answers["urgent"]["noul"] == pytest.approx(
            exact.answers["urgent"]["noul"], abs=1e-4
        )
    assert {reply.forward_passes for reply in pruned} == {1, 2}
    assert sum(r.computed_tokens for r in pruned) < sum(r.computed_tokens for r in whole)


@pytest.mark.engines
@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_an_answer_does_not_depend_on_the_cases_before_or_beside_it(tmp_path, family):
    backend, alone = opened(save_tiny_model(tmp_path, family, **FAMILIES[family])), []
    for request in REQUESTS:
        backend.forget()
        alone.append(backend.answer(request))
    assert {reply.forward_passes for reply in alone} == {1}
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(backend.answer, REQUESTS * 2))
    for one, other in zip(alone * 2, together, strict=True):
        assert probabilities(other) == pytest.approx(probabilities(one), abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"order": "state-first"}, {"cache": "cold"}, {"temperature": "2"}, {"method": "joint"}],
)
def test_nothing_is_left_out_where_it_would_not_win_or_not_be_bounded(tiny_model, settings):
    backends = opened(tiny_model, **settings), opened(tiny_model, prune="false", **settings)
    for request in REQUESTS[:4]:
        ours, exact = (backend.answer(request) for backend in backends)
        assert ours.computed_tokens == exact.computed_tokens
        assert probabilities(ours) == pytest.approx(probabilities(exact), abs=1e-6)
