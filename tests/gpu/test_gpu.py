"""A real GPU's answers against the CPU's, for `make test-gpu`."""

import pytest
import torch
from tiny_models import FAMILIES, save_tiny_model

import bench

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    assert torch.accelerator.is_available(), "This torch finds no GPU."
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arm", ["decision", "decision:record", "guidance", "outlines"])
@pytest.mark.parametrize(("dtype", "least"), [("float32", 0.99), ("auto", 0.9)])
def test_it_answers_as_the_cpu_does(small_model, arm, dtype, least):
    arms = [f"{arm},dtype={dtype},label=gpu", f"{arm},device=cpu,label=cpu"]
    found = bench.run(arms, model=small_model, limit=40, parallel=4)
    assert (found.arms["gpu"].failed, found.arms["gpu"].engine.device != "cpu") == (0, True)
    assert found.figures["pairs"][0]["agreement"] >= least


@pytest.mark.parametrize("arm", ["decision", "decision:record", "guidance"])
@pytest.mark.parametrize("family", FAMILIES)
def test_windowed_and_hybrid_models_take_the_tree_on_it(tmp_path, family, arm):
    model = save_tiny_model(tmp_path / "model", family, vary_vectors=True, **FAMILIES[family])
    arms = [f"{arm},dtype=float32,label=gpu", f"{arm},device=cpu,label=cpu"]
    found = bench.run(arms, model=model, limit=24, parallel=4)
    assert (found.arms["gpu"].failed, found.arms["gpu"].engine.warnings) == (0, [])
    assert found.figures["pairs"][0]["agreement"] >= 0.97


@pytest.mark.parametrize("flags", [{"features": "layers"}, {"finetune": True}])
def test_heads_that_are_fitted_on_it_are_right(flags):
    heads = bench.fit("tickets-train", **flags)
    assert bench.run([heads.backend], task="tickets").arms["fitted"].accuracy > 0.8
