"""The `record` method, against plain passes and against a generator."""

import numpy as np
import pytest
import torch
from stub_server import opened
from transformers import AutoModelForCausalLM

from bench.answers import picked, probabilities_of
from bench.backend import Arm
from bench.prompt import Renderer
from bench.questions import Noul, Request
from bench.settings import TaskSettings
from bench.tasks import load_task
from bench_backends.decision.records import Guesses, fields_of

TICKETS = [case.request for case in load_task(TaskSettings(task="tickets", limit=6)).cases]
MANY = {
    f"is_{word}": Noul() for word in ["late", "lost", "paid", "rude", "long", "new", "old", "big"]
}


def shares(reply):
    return [share for it in reply.answers.values() for share in probabilities_of(it).values()]


@pytest.mark.parametrize("independent", [False, True])
def test_it_gives_what_a_plain_pass_for_each_field_does(tiny_model, independent):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    renderer = Renderer.for_arm(
        Arm(backend="decision", method="record", label="", model=tiny_model)
    )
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
    for guess in (0, 1):
        monkeypatch.setattr(Guesses, "of", lambda *_, guess=guess: (guess, 0.99))
        with opened("decision:record", model=tiny_model) as backend:
            replies.append(backend.answer(request))
    assert shares(replies[0]) == pytest.approx(shares(replies[1]), abs=1e-4)
    assert replies[0].forward_passes != replies[1].forward_passes


def test_it_answers_as_guidance_does_on_real_weights(small_model):
    answers = []
    for spec in ("decision:record", "guidance:json"):
        with opened(spec, model=small_model, order="options-first") as backend:
            replies = map(backend.answer, TICKETS[:3])
            answers.append([(it.prompt_hash, *map(picked, it.answers.values())) for it in replies])
    assert answers[0] == answers[1]
