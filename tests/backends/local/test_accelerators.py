"""The paths for CUDA and MPS, on a pretend device. `make test-gpu` checks a real one."""

import json
import subprocess
import sys
from unittest.mock import patch

import pretend_device
import pytest
import transformers
from stub_server import opened
from ticket_request import TICKET
from tiny_models import FAMILIES, save_tiny_model

from bench.arms.contract import Arm
from bench.core.answers import picked, probabilities_of
from bench_backends.local.weights import load_weights

ARMS = ("decision", "decision:record", "guidance", "outlines")


@pytest.mark.engines
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_5_text", "granitemoehybrid"])
def test_answers_are_the_cpus_and_every_pass_is_counted(kind, family, tmp_path):
    tiny_model = save_tiny_model(tmp_path, family, vary_vectors=True, **FAMILIES[family])
    command = [sys.executable, pretend_device.__file__, kind, tiny_model, *ARMS]
    printed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert kind != "cuda" or not printed["used_cudnn"]
    for spec, found in printed["arms"].items():
        real, reported = found["passes"]
        assert (spec, found["device"], found["warnings"], real) == (spec, kind, [], reported)
        with opened(spec, model=tiny_model, device="cpu") as backend:
            for name, expected in backend.answer(TICKET).answers.items():
                answer = found["answers"][name]
                assert picked(answer) == picked(expected)
                assert probabilities_of(answer) == pytest.approx(
                    probabilities_of(expected), abs=1e-3
                )


def test_no_kernel_is_fetched_from_the_hub(tiny_model):
    loader = transformers.AutoModel
    with patch.object(loader, "from_pretrained", wraps=loader.from_pretrained) as load:
        load_weights(Arm(backend="", method="", label="", model=tiny_model), "AutoModel", 1)
    assert load.call_args.kwargs["use_kernels"] is False
