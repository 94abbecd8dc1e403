"""The `record` method, against plain passes and against a generator."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from stub_server import opened
from transformers import AutoModelForCausalLM

import bench
from bench.arms.contract import Arm
from bench.core.answers import probabilities_of
from bench.core.questions import Noul, Request
from bench.prompt import Renderer
from bench.settings.model import TaskSettings
from bench.tasks import load_task
from bench_backends.decision.records import Speculation, fields_of

TICKETS = [case.request for case in load_task(TaskSettings(task="tickets", limit=6)).cases]
MANY = {
    f"is_{word}": Noul() for word in ["late", "lost", "paid", "rude", "long", "new", "old", "big"]
}


def shares(reply):
    return [
        share for answer in reply.answers.values() for share in probabilities_of(answer).values()
    ]


@pytest.mark.parametrize("independent", [False, True])
def test_it_gives_what_a_plain_pass_for_each_field_does(tiny_model, independent):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    renderer = Renderer(Arm(backend="decision", method="record", label="", model=tiny_model))
    with opened(f"decision:record,independent={independent}", model=tiny_model) as backend:
        for request in TICKETS:
            ids, expected = renderer.record(request).ids, []
            record = renderer.wording.record(request)
            for field in fields_of(record, renderer.tokenizer, independent=independent):
                start = [*ids, *field.lead]
                with torch.inference_mode():
                    logprobs = [
                        model(torch.tensor([[*start, *read.path]]))
                        .logits[0, -1]
                        .log_softmax(-1)[list(read.children)]
                        for read in field.options.reads
                    ]
                own = field.options.probabilities("branch", np.concatenate(logprobs))
                expected += list(own)
                if not independent:
                    ids = [*start, *field.options.option_ids[np.argmax(own)]]
            reply = backend.answer(request)
            assert shares(reply) == pytest.approx(expected, abs=1e-4)
            assert reply.generated_tokens == 0
            assert reply.forward_passes == 1 or not independent


def test_guesses_change_the_passes_and_never_an_answer(tiny_model, monkeypatch):
    request, replies = Request(state=TICKETS[0].state, questions=MANY), []
    for guess in ((0, 0.99), (1, 0.99), (0, 0.01)):
        monkeypatch.setattr(Speculation, "of", lambda *_, guess=guess: guess)
        with opened("decision:record", model=tiny_model) as backend:
            replies.append(backend.answer(request))
        assert shares(replies[-1]) == pytest.approx(shares(replies[0]), abs=1e-4)
    assert len({reply.forward_passes for reply in replies}) > 1


@pytest.mark.engines
def test_explain_finds_a_cause_for_each_disagreement_with_a_generator(tiny_model, tmp_path):
    arms, results = ["decision:record", "guidance:json"], tmp_path / "results.jsonl"
    bench.run(arms, model=tiny_model, limit=8, results=results)
    command = [sys.executable, "-P", "-c", "from bench.cli import main; main()", "explain"]
    printed = subprocess.check_output([*command, "--results", results, "--json"])
    [pair] = json.loads(printed)["pairs"]
    assert "tokenisation" in pair["causes"]
    assert "unexplained" not in pair["causes"]


@pytest.mark.engines
def test_it_answers_as_guidance_does_on_real_weights(small_model, tmp_path):
    """With examples: left to itself, so small a model writes its values in unusual tokens."""
    prompt = {"order": "options-first", "examples": "tickets-train", "shots": 3}
    arms, results = ["decision:record", "guidance:json"], tmp_path / "results.jsonl"
    found = bench.run(arms, model=small_model, limit=4, results=results, **prompt)
    [pair] = found.figures["pairs"]
    assert (pair["agreement"], pair["same_prompt"]) == (1, True)
