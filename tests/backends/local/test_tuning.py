"""Kernels and fused layers, against transformers as it comes."""

import pytest
import torch
from tiny_models import FAMILIES, GRANITE, GRANITE_4, save_tiny_model

from bench.arms.contract import Arm
from bench.arms.parsing import parse_arms
from bench.arms.plugin import open_backend
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench_backends.local import kernels, recurrence, weights
from bench_backends.local.fused_layer import FusedLayer
from bench_backends.local.weights import load_weights

IDS = torch.arange(200, 302)[None]


def arm_for(model, backend="decision", dtype=None, threads=None, **keys):
    method = "branch" if backend == "decision" else "select"
    settings = {"device": "cpu", "dtype": dtype, "threads": threads, "keys": keys}
    return Arm(backend=backend, method=method, label="a", model=model, **settings)


def logits(loaded):
    """From a prompt and then from its cache, as a generator gets them."""

    def run():
        first = loaded.model(input_ids=IDS[:, :30], use_cache=True)
        later = [
            loaded.model(input_ids=ids, cache=first.cache, use_cache=True, logits_to_keep=2).logits
            for ids in IDS[:, 30:].split([1, 70, 1], dim=1)
        ]
        return torch.cat([first.logits, *later], dim=1).float()

    return loaded.run(run)


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    """Gives the way to start afresh, as another process would."""

    def restart():
        kernels.usable_kernels.cache_clear()
        kernels.fastest_kernel.cache_clear()

    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    restart()
    yield restart
    restart()


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
        ("mistral", {"sliding_window": 16}),
        ("gemma3_text", FAMILIES["gemma3_text"]),
        ("qwen2", {}),
        ("qwen3", {}),
        ("granite", GRANITE),
        ("granitemoehybrid", GRANITE_4),
        ("granitemoehybrid", GRANITE_4 | {"position_embedding_type": "nope"}),
    ],
)
def test_fused_layers_give_transformers_logits(tmp_path, model_type, config):
    model = save_tiny_model(tmp_path, model_type, vary_vectors=True, **config)
    expected = logits(load_weights(arm_for(model, stock="true")))
    tuned = load_weights(arm_for(model))
    assert {type(layer) for layer in tuned.model.model.layers} == {FusedLayer}
    assert (logits(tuned) - expected).abs().max() < 1e-3


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "lfm2", "granitemoehybrid"])
def test_generators_get_the_readouts_recurrences(tmp_path, model_type):
    model = save_tiny_model(tmp_path, model_type, vary_vectors=True, **FAMILIES[model_type])
    tuned, stock = (load_weights(arm_for(model, stock=value)) for value in ("false", "true"))
    ours = [
        any(type(module).__module__ == recurrence.__name__ for module in loaded.model.modules())
        for loaded in (tuned, stock)
    ]
    assert ours == [True, False]
    assert (logits(tuned) - logits(stock)).abs().max() < 1e-3


@pytest.mark.parametrize("kernel", kernels.usable_kernels(torch.float32))
def test_each_kernel_can_be_asked_for_and_keeps_no_second_copy(tiny_model, kernel):
    tuned = load_weights(arm_for(tiny_model, kernel=kernel))
    stock = load_weights(arm_for(tiny_model, stock="true"))
    assert (tuned.describe().kernel, tuned.describe().warnings) == (kernel, [])
    assert (logits(tuned) - logits(stock)).abs().max() < 1e-3
    matrices = [name for name, weight in tuned.model.named_parameters() if weight.ndim == 2]
    assert matrices == ["model.embed_tokens.weight"]


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "gemma", "gemma3_text"])
def test_bfloat16_products_are_nearer_to_float32_than_all_bfloat16(tmp_path, model_type):
    model = save_tiny_model(tmp_path, model_type, vary_vectors=True, initializer_range=0.1)
    expected = logits(load_weights(arm_for(model)))
    tuned, stock = (
        load_weights(arm_for(model, dtype="bfloat16", stock=value)) for value in ("false", "true")
    )
    assert tuned.describe().dtype == "bfloat16"
    assert tuned.describe().kernel in kernels.KERNELS
    assert 0 < (logits(tuned) - expected).abs().mean() < (logits(stock) - expected).abs().mean()


def test_generators_get_the_readouts_kernel_unless_they_are_stock(tiny_model):
    def kernel(backend, **keys):
        return open_backend(arm_for(tiny_model, backend, **keys)).describe().kernel

    assert kernel("guidance") == kernel("outlines") == kernel("decision") != "stock"
    assert kernel("guidance", stock="true") == kernel("decision", stock="true") == "stock"


@pytest.mark.parametrize("kernel", kernels.usable_kernels(torch.float32))
def test_only_mkl_needs_a_copy_for_each_thread_count(tiny_model, kernel):
    one, two = (load_weights(arm_for(tiny_model, threads=n, kernel=kernel)) for n in (1, 2))
    assert (one.model is two.model) == (kernel != "mkl")


def test_the_fastest_kernel_is_chosen_once_for_a_machine(new_machine, monkeypatch):
    clock_s, costs_s = [0], {"slow": 2, "fast": 1}

    def costing(name):
        def multiply(states, weight):
            clock_s[0] += costs_s[name]
            return states @ weight.T if len(weight) < 100 else None

        return lambda weight, bias: lambda states: multiply(states, weight)

    monkeypatch.setattr(kernels, "KERNELS", {name: costing(name) for name in costs_s})
    monkeypatch.setattr(kernels, "perf_counter", lambda: clock_s[0])
    assert kernels.fastest_kernel(torch.float32) == "fast"
    costs_s["fast"] = 3
    new_machine()
    assert kernels.fastest_kernel(torch.float32) == "fast"


def test_a_kernel_that_torch_lacks_falls_back_and_says_so(tiny_model, new_machine, monkeypatch):
    monkeypatch.setitem(kernels.KERNELS, "mkl", lambda weight, bias: torch.ops.mkl.no_such_op)
    engine = load_weights(arm_for(tiny_model, kernel="mkl")).describe()
    assert engine.kernel in ("onednn", "torch")
    assert f"so the kernel is {engine.kernel}" in engine.warnings[0]
    assert load_weights(arm_for(tiny_model)).describe().kernel in ("onednn", "torch")


def test_a_model_that_reads_its_own_weights_stays_stock(tmp_path):
    model = save_tiny_model(tmp_path, "bloom", pretraining_tp=2, slow_but_exact=True)
    loaded = load_weights(arm_for(model))
    assert loaded.describe().kernel == "stock"
    assert logits(loaded).isfinite().all()


@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_is_suggested_only_where_it_is_fast(tiny_model, monkeypatch, has_instructions):
    monkeypatch.setattr(weights, "has_bfloat16_instructions", lambda: has_instructions)
    wide, narrow = (
        load_weights(arm_for(tiny_model, dtype=d)).describe() for d in (None, "bfloat16")
    )
    assert any("--dtype bfloat16" in tip for tip in wide.tips) == has_instructions
    assert any("will be slow" in warning for warning in narrow.warnings) != has_instructions
    assert not wide.warnings


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kernel": "blas"}, "kernel= must be 'onednn', 'mkl' or 'torch'"),
        ({"kernel": "torch", "stock": "true"}, "Drop kernel="),
        ({"stock": "true", "gguf": "model.gguf"}, "stock= is for transformers"),
    ],
)
def test_keys_that_cannot_hold_are_refused(keys, message):
    with pytest.raises(BenchError, match=message):
        parse_arms([ArmSpec("guidance", keys=keys)])


def test_gemma_is_not_put_in_float16_unasked():
    assert weights._dtype(None, torch.device("mps"), "gemma3_text") == torch.float32
    assert weights._dtype(None, torch.device("mps"), "llama") == torch.float16
