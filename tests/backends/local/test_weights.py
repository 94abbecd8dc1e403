import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from stub_server import opened
from ticket_request import TICKET
from tiny_models import SHAPE, copy_tokenizer, save_tiny_model

from bench.arms.contract import Arm
from bench.core.answers import picked
from bench.core.errors import BenchError
from bench_backends.local.weights import load_weights


def arm_for(model, **settings):
    return Arm(backend="decision", method="branch", label="a", model=model, **settings)


def with_config(folder, **changes):
    file = Path(save_tiny_model(folder)) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return arm_for(str(folder))


def test_arms_share_one_copy_in_float32_on_a_cpu(tiny_model):
    arm = arm_for(tiny_model, device="cpu")
    weights = load_weights(arm)
    assert load_weights(replace(arm, backend="guidance")).model is weights.model
    assert load_weights(replace(arm, dtype="bfloat16")).model is not weights.model
    assert weights.describe().dtype == "float32"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "gpu"}, "no device 'gpu'. Use cpu"),
        ({"device": "xla"}, "can't use the device 'xla'"),
        ({"dtype": "fp8"}, "no dtype 'fp8'. Use one of: float32"),
    ],
)
def test_a_bad_setting_names_its_fix(tiny_model, settings, message):
    with pytest.raises(BenchError, match=message):
        load_weights(arm_for(tiny_model, **settings))


def test_a_model_that_would_not_fit_is_refused_before_loading(tmp_path):
    with pytest.raises(BenchError, match=r"Too little memory on cpu.*Use a smaller model"):
        load_weights(replace(with_config(tmp_path, hidden_size=2**28), device="cpu"))


def test_remote_code_needs_the_flag(tmp_path):
    arm = with_config(tmp_path, model_type="own", auto_map={"AutoConfig": "own.Config"})
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(BenchError, match="--trust-remote-code"):
        load_weights(arm)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(tmp_path):
    file = Path(save_tiny_model(tmp_path)) / "model.safetensors"
    tensors = load_file(file)
    del tensors["lm_head.weight"]
    save_file(tensors, file, {"format": "pt"})
    with pytest.raises(BenchError, match=r"has no weights for lm_head\.weight"):
        load_weights(arm_for(str(tmp_path)))


@pytest.mark.parametrize("settings", [{"quant_method": "new-kind"}, {"bits": 4, "group_size": 64}])
def test_an_unknown_quantisation_is_refused(tmp_path, settings):
    folder = save_tiny_model(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with pytest.raises(BenchError, match="quantised in a way"), opened("decision", model=folder):
        pass


@pytest.mark.parametrize("backend", ["decision", "guidance", "outlines"])
@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_lone_adapter_is_refused(tmp_path, tiny_model, backend, has_tokenizer):
    if has_tokenizer:
        copy_tokenizer(tmp_path)
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"base_model_name_or_path": tiny_model})
    )
    with pytest.raises(BenchError, match="LoRA adapter"), opened(backend, model=str(tmp_path)):
        pass


@pytest.mark.engines
@pytest.mark.parametrize("backend", ["decision", "guidance", "outlines"])
def test_a_multimodal_checkpoint_answers_as_its_text_model(tmp_path, backend):
    torch.manual_seed(0)
    eyes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.Mistral3Config(
        text_config={"model_type": "mistral", "sliding_window": None, **SHAPE},
        vision_config={"model_type": "pixtral", **eyes},
    )
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    text = transformers.AutoModelForCausalLM.from_config(config.text_config)
    text.model, text.lm_head = whole.model.language_model, deepcopy(whole.lm_head)
    picks = []
    for name, model in (("whole", whole), ("text", text)):
        model.save_pretrained(tmp_path / name)
        copy_tokenizer(tmp_path / name)
        with opened(backend, model=str(tmp_path / name)) as arm:
            picks.append([picked(answer) for answer in arm.answer(TICKET).answers.values()])
    assert picks[0] == picks[1]
