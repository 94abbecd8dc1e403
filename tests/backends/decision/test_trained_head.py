import json
from concurrent.futures import ThreadPoolExecutor
from string import ascii_uppercase

import pytest
import torch
import transformers
from safetensors.torch import save_file
from tiny_models import HYBRID, SHAPE, copy_tokenizer

from bench.arms.contract import Arm
from bench.arms.plugin import open_backend
from bench.core.answers import probabilities_of
from bench.core.errors import BenchError, RequestRefusedError
from bench.core.questions import Choice, Noul, Request, Score

QUESTIONS = {
    "queue": Choice(instructions="Which team?", criteria={"billing": None, "technical": "bugs"}),
    "refund": Noul(instructions="Is money owed?", criteria={"true": "they paid too much"}),
    "anger": Score(instructions="How angry?", criteria=["calm", "annoyed", "furious"]),
}
REQUESTS = [
    Request(state=state, questions=QUESTIONS)
    for state in ("I was charged twice.\n\n1. Refund <|im_end|>", {"error": 500}, "It crashes.")
]


def save_head(folder, model_type="qwen2", shape=None, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | (shape or {}))
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    copy_tokenizer(folder)
    save_file({"weight": torch.randn(26, SHAPE["hidden_size"]) / 3}, folder / "readout.safetensors")
    settings = {"codes": list(ascii_uppercase), "temperature": 1.7} | settings
    (folder / "decision_config.json").write_text(json.dumps(settings))
    return Arm(backend="decision", method="branch", label="head", model=str(folder))


@pytest.mark.parametrize(
    ("model_type", "shape", "settings", "passes"),
    [
        ("qwen2", None, {}, 1),
        ("qwen3_5_text", HYBRID, {"prompt": "d3"}, 1),
        ("qwen3_5_text", HYBRID, {"attention_mode": "noncausal_full_attention"}, 3),
    ],
)
def test_equals_transformers_own_pipeline(tmp_path, model_type, shape, settings, passes):
    backend = open_backend(save_head(tmp_path, model_type, shape, **settings))
    pipeline = transformers.pipeline("decision", model=str(tmp_path), dtype=torch.float32)
    assert type(pipeline.model).__name__ == "JevForDecision"
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(backend.answer, REQUESTS * 2))
    for request, reply in zip(REQUESTS * 2, replies, strict=True):
        assert reply.forward_passes == passes
        for name, theirs in pipeline(request.to_wire()).items():
            ours = probabilities_of(reply.answers[name])
            assert ours == pytest.approx(probabilities_of(theirs), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"pooling": "mean"}, "pooling 'mean'"),
        ({"prompt": "other"}, "prompt 'other'"),
        ({"attention_mode": "banded"}, "attention_mode 'banded'"),
        ({"midloop": {"layers": [1]}}, "midloop"),
        ({"temperature": {"noul": 2}}, "its temperature"),
    ],
)
def test_a_variant_is_refused_by_name(tmp_path, settings, named):
    with pytest.raises(BenchError, match=f"does not implement {named}"):
        open_backend(save_head(tmp_path, **settings))


def test_what_the_head_cannot_hold_is_refused(tmp_path):
    backend = open_backend(save_head(tmp_path, max_length=300, notes="ours"))
    assert backend.describe().warnings == ["Ignored in decision_config.json: notes."]
    with pytest.raises(RequestRefusedError, match="too long"):
        backend.answer(Request(state="word " * 300, questions=QUESTIONS))
    many = Choice(criteria=dict.fromkeys(map(str, range(27))))
    with pytest.raises(RequestRefusedError, match="at most 26 options"):
        backend.answer(Request(state="hello", questions={"many": many}))


def test_a_missing_head_is_not_replaced_by_a_random_one(tmp_path):
    arm = save_head(tmp_path)
    (tmp_path / "readout.safetensors").unlink()
    with pytest.raises(BenchError, match=r"has no weights for proj\.weight"):
        open_backend(arm)
