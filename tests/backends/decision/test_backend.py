from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import FAMILIES, save_tiny_model

from bench.arms.contract import Arm
from bench.arms.plugin import open_backend
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.questions import Choice, Noul, Regex, Request
from bench_backends.local.weights import load_weights

INTENT = Choice(instructions="Which?", criteria=dict.fromkeys(["card", "card_lost", "refund"]))
QUESTIONS = {"intent": INTENT, "urgent": Noul(instructions="Is it urgent?")}


def arm_for(model, **settings):
    return Arm(backend="decision", method="branch", label="a", model=model, **settings)


def ask(backend, state, questions=None):
    return backend.answer(Request(state=state, questions=questions or {"intent": INTENT}))


def test_a_state_is_computed_once_for_all_its_questions(tiny_model):
    reply = ask(open_backend(arm_for(tiny_model, cache="cold")), "word " * 200, QUESTIONS)
    assert reply.prompt_tokens > 400
    assert 200 < reply.computed_tokens < 300
    assert reply.forward_passes == 1


def test_cases_share_their_common_prefix_until_it_is_forgotten(tiny_model):
    backend = open_backend(arm_for(tiny_model, order="options-first"))
    first, _, third = (ask(backend, state) for state in ("one", "two", "three"))
    assert first.cached_tokens == 0
    assert third.cached_tokens > 30
    assert third.cached_tokens + third.computed_tokens == first.computed_tokens
    backend.forget()
    assert ask(backend, "three").cached_tokens == 0


@pytest.mark.parametrize("settings", [{"cache": "cold"}, {"keys": {"cache_mb": "0"}}])
def test_nothing_is_reused_without_a_cache(tiny_model, settings):
    backend = open_backend(arm_for(tiny_model, **settings))
    assert [ask(backend, "the same").cached_tokens for _ in range(3)] == [0, 0, 0]


def test_the_cache_drops_its_oldest_prefix_to_stay_within_its_memory(tiny_model):
    backend = open_backend(arm_for(tiny_model, keys={"cache_mb": "1"}))  # 4,096 tokens
    for word in ("red ", "red ", "blue ", "blue "):
        ask(backend, word * 2100)
    assert ask(backend, "blue " * 2100).cached_tokens > 2100
    assert ask(backend, "red " * 2100).cached_tokens < 100


def test_recurrent_states_count_against_the_caches_memory(tmp_path):
    """A state takes 0.4 MB here, and the keys and values of these prompts next to nothing."""
    wide = {"linear_key_head_dim": 112, "linear_value_head_dim": 112}
    model = save_tiny_model(tmp_path, "qwen3_5_text", **FAMILIES["qwen3_5_text"] | wide)
    backend = open_backend(arm_for(model, keys={"cache_mb": "1"}))
    for word in ("red ", "red ", "blue ", "blue ", "green ", "green "):
        ask(backend, word * 50)
    assert 0.7 * 2**20 < backend._runner.cache.size_bytes <= 2**20
    assert ask(backend, "green " * 50).cached_tokens > 50
    assert ask(backend, "red " * 50).cached_tokens < 50


@pytest.mark.engines
@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "bloom"])
def test_a_cache_that_is_too_small_keeps_what_fits_and_says_so(tmp_path, family):
    (system := tmp_path / "system.txt").write_text("word " * 4400)
    model = save_tiny_model(tmp_path, family, **FAMILIES.get(family, {}))
    arm = arm_for(model, order="options-first", system=str(system), keys={"cache_mb": "1"})
    backend = open_backend(arm)
    replies = [ask(backend, state, QUESTIONS) for state in ("one", "two", "six", "ten")]
    assert replies[2].computed_tokens == replies[3].computed_tokens < 2700
    assert "cache_mb=1" in backend.describe().warnings[-1]


def test_a_gemma_3n_is_loaded_without_its_towers(tmp_path):
    folder = Path(save_tiny_model(tmp_path, "gemma3n_text", **FAMILIES["gemma3n_text"]))
    expected = ask(open_backend(arm_for(str(folder), keys={"stock": "true"})), "hello").answers
    weights, config = folder / "model.safetensors", folder / "config.json"
    nested = {
        name.replace("model.", "model.language_model.", 1): tensor
        for name, tensor in load_file(weights).items()
    }
    save_file(nested | {"model.vision_tower.weight": torch.ones(2)}, weights, {"format": "pt"})
    config.write_text(f'{{"model_type": "gemma3n", "text_config": {config.read_text()}}}')
    found = ask(open_backend(arm_for(str(folder))), "hello").answers["intent"]
    assert found["probabilities"] == pytest.approx(expected["intent"]["probabilities"], abs=1e-4)


def test_the_shared_model_is_left_as_it_was(tiny_model):
    model = load_weights(arm_for(tiny_model)).model
    modules, attention = repr(model), model.config._attn_implementation
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    ask(open_backend(arm_for(tiny_model)), "hello")
    assert (repr(model), model.config._attn_implementation) == (modules, attention)
    assert all(torch.equal(weights[name], tensor) for name, tensor in model.state_dict().items())


def test_bfloat16_takes_the_tree_too(tiny_model):
    backend = open_backend(arm_for(tiny_model, dtype="bfloat16"))
    assert ask(backend, "hello", QUESTIONS).forward_passes == 1


def test_broken_weights_give_an_error_and_no_guess(tmp_path):
    file = Path(save_tiny_model(tmp_path)) / "model.safetensors"
    tensors = load_file(file)
    tensors["model.norm.weight"] = torch.full_like(tensors["model.norm.weight"], torch.nan)
    save_file(tensors, file, {"format": "pt"})
    with pytest.raises(CaseError, match="not finite"):
        ask(open_backend(arm_for(str(tmp_path))), "hello")


def test_evidence_matches_the_answer(tiny_model):
    backend = open_backend(arm_for(tiny_model))
    request = Request(state="hello", questions=QUESTIONS)
    answer, evidence = (
        backend.answer(request).answers["intent"],
        backend.diagnose(request)["intent"],
    )
    assert evidence.probabilities["branch"] == pytest.approx(answer["probabilities"], abs=1e-4)
    assert evidence.option_ids["card_lost"][:1] == evidence.option_ids["card"]


def test_a_regex_question_is_refused(tiny_model):
    with pytest.raises(RequestRefusedError, match="can't answer a regex"):
        ask(open_backend(arm_for(tiny_model)), "hello", {"name": Regex(pattern="[a-z]+")})


@pytest.mark.parametrize("temperature", ["0", "nan", "warm"])
def test_a_bad_temperature_is_refused(tiny_model, temperature):
    with pytest.raises(BenchError, match="temperature= must be"):
        open_backend(arm_for(tiny_model, keys={"temperature": temperature}))
