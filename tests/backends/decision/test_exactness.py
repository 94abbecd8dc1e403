"""The readout against the slowest, plainest way to compute the same thing."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import FAMILIES, GRANITE, GRANITE_4, save_tiny_model

from bench.arms.contract import Arm
from bench.arms.plugin import open_backend
from bench.core.answers import probabilities_of
from bench.core.questions import Choice, Noul, Request, Score
from bench.prompt import Renderer
from bench_backends.decision.records import fields_of
from bench_backends.local.weights import load_weights
from bench_backends.shared.scoring import RULES

NAMES = ["card", "card_lost", "card_lost_abroad", "card_fee", "1", "10", "退款", "refund please"]
QUESTIONS = {
    "intent": Choice(instructions="What do they want?", criteria=dict.fromkeys(NAMES)),
    "only": Choice(instructions="Which?", criteria={"this one": None}),
    "urgent": Noul(instructions="Is it urgent?"),
    "twin": Noul(instructions="Is it urgent?"),
    "anger": Score(instructions="How angry?", criteria=["calm", "very annoyed", "very angry"]),
}
REQUEST = Request(state="I lost my card in Lisbon, and I fly home tonight.", questions=QUESTIONS)

LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 8,
    "kv_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
KIN = {
    "qwen2": {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1},
    "qwen3": {},
    "granite": GRANITE,
    "granitemoehybrid": GRANITE_4,
    "gemma": {},
    "gpt2": {},
    "deepseek_v3": LATENT,  # its keys and values differ in width
}
WITHOUT_A_TREE = {
    "bloom": {},  # ALiBi
    "diffllama": {},  # it attends twice to one layer's keys
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},  # Mamba-1
}


def arm_for(model, method="branch", **settings):
    return Arm(backend="decision", method=method, label="decision", model=model, **settings)


@cache
def normalized_vocabulary(tokenizer):
    tokens = range(tokenizer.raw.get_vocab_size())
    return [tokenizer.raw.decode([token]).lstrip(" ").casefold() for token in tokens]


@cache
def starting_tokens(tokenizer, spellings, option_ids):
    """For each option, the tokens that start it alone, and those that start all of its group."""
    names = [spelling.lstrip(" ").casefold() for spelling in spellings]
    firsts = [ids[0] for ids in option_ids]
    alone, together = [[] for _ in names], [[first] for first in firsts]
    for token, text in enumerate(normalized_vocabulary(tokenizer)):
        started = [index for index, name in enumerate(names) if text and name.startswith(text)]
        for index in started if token not in firsts else ():
            if len(started) == 1:
                alone[index].append(token)
            elif started == [n for n, first in enumerate(firsts) if first == firsts[index]]:
                together[index].append(token)
    return alone, together


def plain_scores(model, tokenizer, prompt):
    """Each rule's probabilities and option mass, from one ordinary pass for each option."""
    scores = {rule: [] for rule in RULES}
    starts = starting_tokens(tokenizer, prompt.spellings, prompt.option_ids)
    for ids, alone, together in zip(prompt.option_ids, *starts, strict=True):
        with torch.inference_mode():
            tokens = torch.tensor([[*prompt.ids, *ids[:-1]]])
            rows = model(tokens, logits_to_keep=len(ids)).logits[0, -len(ids) :].log_softmax(-1)
        shares, greedy = [], 1
        for depth, row in enumerate(rows):
            rivals = {other[depth] for other in prompt.option_ids if other[:depth] == ids[:depth]}
            shares.append(math.exp(row[ids[depth]] - row[list(rivals)].logsumexp(0)))
            greedy *= int(row[ids[depth]] == row[list(rivals)].max())
        joint = sum(float(row[token]) for row, token in zip(rows, ids, strict=True))
        first = rows[0].double().exp()
        scores["branch"].append(math.prod(shares))
        scores["greedy"].append(greedy)
        scores["joint"].append(math.exp(joint))
        scores["mean"].append(math.exp(joint / len(ids)))
        spelt = first[alone].sum() + first[together].sum() * math.prod(shares[1:])
        scores["spellings"].append(float(spelt))
    usual_mass = float(first[list({ids[0] for ids in prompt.option_ids})].sum())
    masses = dict.fromkeys(RULES, usual_mass) | {"spellings": sum(scores["spellings"])}
    return {rule: [s / sum(scores[rule]) for s in scores[rule]] for rule in RULES}, masses


@lru_cache(maxsize=1)
def stock_model(name):
    return load_weights(arm_for(name, keys={"stock": "true"})).model


def expected_answers(arm, request):
    model, renderer = stock_model(arm.model), Renderer(arm)
    prompts = renderer.render(request)
    return {
        name: plain_scores(model, renderer.tokenizer, prompt) for name, prompt in prompts.items()
    }


def assert_equal(reply, expected, rule):
    for name, (scores, masses) in expected.items():
        answer = reply.answers[name]
        assert list(probabilities_of(answer).values()) == pytest.approx(scores[rule], abs=1e-4)
        assert answer["x_option_mass"] == pytest.approx(masses[rule], rel=1e-3)


def check_every_rule(model):
    backends = {rule: open_backend(arm_for(model, rule)) for rule in RULES}
    expected = expected_answers(arm_for(model), REQUEST)
    replies = {rule: backend.answer(REQUEST) for rule, backend in backends.items()}
    for rule, reply in replies.items():
        assert_equal(reply, expected, rule)
        assert reply.generated_tokens == 0
    assert replies["spellings"].computed_tokens == replies["branch"].computed_tokens
    return replies["joint"], backends["joint"].describe()


@pytest.mark.engines
def test_every_rule_on_real_weights(small_model):
    reply, description = check_every_rule(small_model)
    assert reply.forward_passes == 1
    assert not description.warnings


@pytest.mark.engines
@pytest.mark.parametrize("model_type", KIN)
def test_other_attention_takes_the_tree(tmp_path, model_type):
    arm = arm_for(save_tiny_model(tmp_path, model_type, vary_vectors=True, **KIN[model_type]))
    backend, expected = open_backend(arm), expected_answers(arm, REQUEST)
    replies = [backend.answer(REQUEST) for _ in range(3)]
    for reply in replies:
        assert_equal(reply, expected, arm.method)
    assert replies[0].forward_passes == 1
    assert replies[2].computed_tokens < replies[0].computed_tokens / 2


ONE_OF_EACH_KIND = ("gemma3_text", "qwen3_5_text", "bloom")
EVERY_FAMILY = [
    pytest.param(name, marks=() if name in ONE_OF_EACH_KIND else pytest.mark.engines)
    for name in FAMILIES | WITHOUT_A_TREE
]


@pytest.fixture(scope="module", params=EVERY_FAMILY)
def family(request, tmp_path_factory):
    """A model's folder, and whether it takes the token tree."""
    config = (FAMILIES | WITHOUT_A_TREE)[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    model = save_tiny_model(folder, request.param, vary_vectors=True, **config)
    return model, request.param in FAMILIES


def test_every_rule_on_each_family(family):
    model, takes_tree = family
    reply, description = check_every_rule(model)
    assert (reply.forward_passes == 1) == takes_tree
    assert bool(description.warnings) != takes_tree
    assert reply.cached_tokens > 0, "the questions did not share their state"


# Some start alike, so that a cached prefix may end inside a state. One is longer than a chunk.
STATES = ["I lost my card.", "I lost my way", "Hello", "I lost my card. " + "So on. " * 30]
TRAFFIC = [
    Request(state=state, questions={name: QUESTIONS[name] for name in ("intent", "anger")})
    for state in STATES
]
SYSTEM = "You sort the messages that a bank's customers send, and never guess. " * 3


@pytest.mark.engines
@pytest.mark.parametrize("order", ["state-first", "options-first"])
def test_a_cold_a_warm_and_an_evicted_cache_alone_and_in_batches(
    family, order, monkeypatch, tmp_path
):
    (system := tmp_path / "system.txt").write_text(SYSTEM)
    arm = arm_for(family[0], "joint", order=order, system=str(system))
    backend, expected = open_backend(arm), [expected_answers(arm, one) for one in TRAFFIC]
    replies = list(map(backend.answer, TRAFFIC))
    assert replies[3].cached_tokens > 80, "the cases did not share the system prompt"
    assert replies[2].computed_tokens < replies[0].computed_tokens or order == "state-first"
    with ThreadPoolExecutor(8) as pool:
        replies += pool.map(backend.answer, TRAFFIC * 2)
        monkeypatch.setattr("bench_backends.decision.prefix_cache._MAX_ENTRIES", 1)
        backend.forget()
        replies += pool.map(backend.answer, TRAFFIC * 4)
    assert replies[11].computed_tokens < 80, "a repeated case paid for its prompt again"
    for reply, scores in zip(replies, expected * 7, strict=True):
        assert_equal(reply, scores, "joint")


def plain_record(arm, request):
    """Each field's probabilities, from one ordinary pass for each place that is read."""
    model, renderer = stock_model(arm.model), Renderer(arm)
    ids, expected = renderer.record(request).ids, []
    record = renderer.wording.record(request)
    for field in fields_of(record, renderer.tokenizer, independent=False):
        ids = [*ids, *field.lead]
        with torch.inference_mode():
            logprobs = [
                model(torch.tensor([[*ids, *read.path]]), logits_to_keep=1)
                .logits[0, -1]
                .log_softmax(-1)[list(read.children)]
                for read in field.options.reads
            ]
        shares = field.options.probabilities("branch", np.concatenate(logprobs))
        ids += field.options.option_ids[np.argmax(shares)]
        expected += shares
    return expected


def test_a_records_prompt_is_computed_once(family):
    arm = arm_for(family[0], "record", order="options-first")
    many = {f"is_{word}": Noul() for word in ("late", "lost", "paid", "rude", "long", "new")}
    requests = [Request(state=one.state, questions=one.questions | many) for one in TRAFFIC[:3]]
    backend, expected = open_backend(arm), [plain_record(arm, one) for one in requests]
    replies = list(map(backend.answer, requests))
    assert replies[0].forward_passes > 1
    assert replies[0].computed_tokens < 2 * replies[0].prompt_tokens
    assert replies[1].cached_tokens == 0
    with ThreadPoolExecutor(8) as pool:
        replies += pool.map(backend.answer, requests * 3)
    assert replies[-1].cached_tokens > 100
    for reply, shares in zip(replies, expected * 4, strict=True):
        found = [p for answer in reply.answers.values() for p in probabilities_of(answer).values()]
        assert found == pytest.approx(shares, abs=1e-4)


def test_the_check_at_loading_crosses_a_windows_edge(tmp_path):
    """This model's window shows only in its mask, so a tree would be wrong on a long prompt."""
    model = save_tiny_model(tmp_path, "phimoe", sliding_window=64, num_local_experts=2)
    arm, backend = arm_for(model), open_backend(arm_for(model))
    assert "can't run this model's layers as a token tree" in backend.describe().warnings[0]
    assert_equal(backend.answer(TRAFFIC[3]), expected_answers(arm, TRAFFIC[3]), arm.method)


def test_longrope_shares_work_only_below_the_length_that_changes_its_positions(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    config = {"rope_parameters": rope, "original_max_position_embeddings": 128}
    arm = arm_for(save_tiny_model(tmp_path, "phi3", **config))
    backend, passes = open_backend(arm), []
    for request in [TRAFFIC[0], TRAFFIC[3]] * 3:
        reply = backend.answer(request)
        assert_equal(reply, expected_answers(arm, request), arm.method)
        passes.append(reply.forward_passes)
    assert passes[-2] == 1 < passes[-1]


@pytest.fixture(scope="module", params=["llama", "gemma3_text", "qwen3_5_text"])
def opened(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model = save_tiny_model(folder, request.param, vary_vectors=True, **FAMILIES[request.param])
    arms = [
        arm_for(model, rule, order=order)
        for rule in RULES
        for order in ("state-first", "options-first")
    ]
    return [(arm, open_backend(arm)) for arm in arms]


words = st.lists(
    st.sampled_from(["card", "Card", "_", "lost", " ", "1", "0", "é", "\n"]), max_size=4
)
choices = st.builds(
    Choice,
    instructions=st.sampled_from(["Which?", "Which one of these?"]),
    criteria=st.dictionaries(words.map("".join), st.none(), min_size=1, max_size=6),
)
requests = st.builds(
    Request,
    state=st.builds(
        lambda n, end: "so on " * n + "".join(end), st.sampled_from([0, 9, 300]), words
    ),
    questions=st.dictionaries(st.sampled_from("abc"), choices, min_size=1),
)


@pytest.mark.engines
@settings(max_examples=12)
@given(which=st.integers(0, 2 * len(RULES) - 1), batch=st.lists(requests, min_size=1, max_size=4))
def test_random_options_in_batches_over_a_warm_cache(opened, which, batch):
    arm, backend = opened[which]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(backend.answer, batch))
    for request, reply in zip(batch, replies, strict=True):
        assert_equal(reply, expected_answers(arm, request), arm.method)
