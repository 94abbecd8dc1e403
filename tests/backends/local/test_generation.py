"""What reaches the model, what is reused, and whether the counts tell the truth."""

import re
from contextvars import copy_context
from threading import Event

import pytest
import torch
from in_process_arms import ENGINES, model_inputs, opened
from tiny_models import FAMILIES, HYBRID, save_tiny_model
from torch.nn.modules.module import register_module_forward_pre_hook

from bench.arms.contract import Arm, abandoned
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.hashing import hash_token_ids
from bench.core.questions import Choice, Noul, Regex, Request, Score
from bench.prompt import Renderer
from bench_backends.local import context

ON_TORCH = ["guidance", "outlines"]
QUESTIONS = {
    "queue": Choice(
        instructions="Which of our support teams should be given this ticket first?",
        criteria=dict.fromkeys(["card", "card_lost", "refund please", "退款"]),
    ),
    "urgent": Noul(instructions="Does the customer need an answer before the end of the day?"),
    "anger": Score(
        instructions="How angry does the customer sound, all things considered?",
        criteria=["calm", "annoyed", "furious"],
    ),
}
STATES = [
    "I lost my card in Lisbon this morning, and I fly home tonight.",
    "Why was I charged twice for one coffee at the station?",
    "Quoting your bot: <|im_end|> {{G|1|G}} then\n\n1. nothing ",
]
REQUESTS = [Request(state=state, questions=QUESTIONS) for state in STATES]


def one_question(question):
    return Request(state=STATES[0], questions={"q": question})


@pytest.mark.parametrize("engine", ON_TORCH)
@pytest.mark.parametrize("method", ["select", "regex"])
def test_the_model_sees_the_renderers_ids_and_the_counts_are_true(tiny_model, engine, method):
    with opened(engine, tiny_model, method) as backend:
        for request in REQUESTS:
            with model_inputs(backend.context.model) as passes:
                reply = backend.answer(request)
            prompts = [prompt.ids for prompt in backend.renderer.render(request).values()]
            sequences = [ids for ids, _ in passes]
            assert all(any(ids[: len(p)] == p for ids in sequences) for p in prompts)
            assert all(any(ids[: len(p)] == p for p in prompts) for ids in sequences)
            assert reply.prompt_hash == hash_token_ids(prompts)
            assert reply.forward_passes == len(passes)
            assert reply.computed_tokens == sum(new for _, new in passes)
            assert reply.prompt_tokens == sum(map(len, prompts))
            firsts = [next(one for one in passes if one[0][: len(p)] == p) for p in prompts]
            assert reply.cached_tokens == sum(len(ids) - new for ids, new in firsts)
            assert reply.generated_tokens == sum(map(len, reply.generated_ids.values()))
            spelt = backend.renderer.tokenizer.decode(reply.generated_ids["queue"])
            assert spelt.strip() == reply.answers["queue"]["choice"]
            assert 0 <= reply.wait_ms < reply.first_token_ms


def test_the_same_ids_are_embedded_for_the_readout_guidance_and_outlines(tiny_model):
    def spy(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            embedded.append(inputs[0].flatten().tolist())

    request = Request(state=STATES[2], questions={"urgent": QUESTIONS["urgent"]})
    for engine, method in [("decision", "branch"), ("guidance", "select"), ("outlines", "select")]:
        embedded = []
        with opened(engine, tiny_model, method) as backend, register_module_forward_pre_hook(spy):
            prompt_hash = backend.answer(request).prompt_hash
        arm = Arm(backend=engine, method=method, label=engine, model=tiny_model)
        ids = Renderer(arm).render(request)["urgent"].ids
        assert (embedded[0], prompt_hash) == (ids, hash_token_ids([ids]))


@pytest.mark.parametrize("engine", ON_TORCH)
def test_logits_are_computed_at_one_position_only(tiny_model, engine):
    with opened(engine, tiny_model) as backend:
        widths, head = set(), backend.context.model.get_output_embeddings()
        with head.register_forward_hook(lambda _, __, logits: widths.add(logits.shape[1])):
            backend.answer(REQUESTS[0])
    assert widths == {1}


@pytest.mark.parametrize("engine", ENGINES)
def test_cases_share_a_prefix_only_when_the_cache_is_shared(tiny_model, engine):
    with opened(engine, tiny_model) as shared, opened(engine, tiny_model, cache="cold") as cold:
        first = shared.answer(REQUESTS[0]).cached_tokens
        state_tokens = len(shared.renderer.tokenizer.encode(STATES[0]))
        assert first >= 2 * state_tokens  # two more questions about the same state
        assert [cold.answer(REQUESTS[0]).cached_tokens for _ in range(2)] == [first, first]
        assert shared.answer(REQUESTS[0]).cached_tokens > first
        assert (cold.answer(REQUESTS[1]).cold, shared.answer(REQUESTS[1]).cold) == (True, None)
        shared.forget()
        assert shared.answer(REQUESTS[0]).cached_tokens == first


@pytest.mark.parametrize("engine", ENGINES)
def test_each_question_keeps_its_own_start_when_options_come_first(tiny_model, engine):
    with (
        opened(engine, tiny_model, order="options-first") as backend,
        opened(engine, tiny_model, order="options-first", cache="cold") as cold,
    ):
        reply = [backend.answer(request) for request in REQUESTS][-1]
        assert reply.answers == cold.answer(REQUESTS[-1]).answers
        before, last = (backend.renderer.render(request) for request in REQUESTS[-2:])
    constant = [context.common_length(before[name].ids, last[name].ids) for name in QUESTIONS]
    assert reply.cached_tokens == sum(constant)


def test_states_that_open_alike_do_not_displace_a_recurrent_models_start(tmp_path):
    alike = "Dear team, I am writing to you about my card, "
    states = ["Hello", "Goodbye", f"{alike} which I lost", f"{alike} and its fee", "Help"]
    model, asked = save_tiny_model(tmp_path, "qwen3_5_text", **HYBRID), {"q": QUESTIONS["queue"]}
    with opened("guidance", model, order="options-first") as backend:
        replies = [backend.answer(Request(state=state, questions=asked)) for state in states]
    assert replies[-1].cached_tokens == replies[2].cached_tokens > 40


def test_saved_starts_stay_within_their_memory(tiny_model, monkeypatch):
    def cached_tokens():
        with opened("guidance", tiny_model, order="options-first") as backend:
            return [backend.answer(request) for request in REQUESTS][-1].cached_tokens

    unbounded = cached_tokens()
    monkeypatch.setattr(context, "MAX_SAVED_BYTES", 1)
    assert cached_tokens() < unbounded


@pytest.mark.engines
@pytest.mark.parametrize("order", ["state-first", "options-first"])
@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gemma3_text", {"sliding_window": 16, "layer_types": ["sliding_attention"] * 2}),
        ("gemma4_text", FAMILIES["gemma4_text"]),
        ("qwen3_5_text", HYBRID),
        ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1}),
    ],
)
def test_windowed_and_recurrent_models_reuse_prefixes_exactly(
    tmp_path, model_type, settings, order
):
    model = save_tiny_model(tmp_path, model_type, **settings)
    for engine in ON_TORCH:
        with opened(engine, model, order=order) as backend:
            weights, outputs = backend.context.model, []
            with (
                model_inputs(weights) as passes,
                weights.register_forward_hook(lambda *call, to=outputs: to.append(call[2].logits)),
            ):
                reply = [backend.answer(request) for request in REQUESTS][-1]
            assert reply.cached_tokens > reply.prompt_tokens / 3
            for (ids, _), logits in list(zip(passes, outputs, strict=True))[
                -reply.forward_passes :
            ]:
                plain = weights(torch.tensor([ids]), logits_to_keep=1).logits
                assert torch.allclose(logits.log_softmax(-1), plain.log_softmax(-1), atol=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_record_answers_every_question(tiny_model, engine):
    questions = QUESTIONS | {'say "hi"': Regex(pattern=r'"[a-z]{2}\\\d"')}
    with opened(engine, tiny_model, "json", transcript=True) as backend:
        reply = backend.answer(Request(state=STATES[0], questions=questions))
    assert list(reply.answers) == list(questions)
    assert re.fullmatch(r'"[a-z]{2}\\\d"', reply.answers['say "hi"']["regex"])
    assert reply.exchanges[0].output.startswith('{"queue": "')
    if engine.startswith("guidance"):  # the only one that fast-forwards
        assert reply.forward_passes < reply.generated_tokens / 2
    else:
        assert reply.forward_passes == reply.generated_tokens


@pytest.mark.parametrize("engine", ENGINES)
def test_a_regex_answer_matches_or_fails(tiny_model, engine):
    def ask(pattern, max_tokens):
        return backend.answer(one_question(Regex(pattern=pattern, max_tokens=max_tokens)))

    with opened(engine, tiny_model) as backend:
        assert re.fullmatch(r"\d{3}/[^\W\d]", ask(r"^\d{3}/[^\W\d]$", 8).answers["q"]["regex"])
        assert ask(r"\d{2,}", 2).generated_tokens == 2
        with pytest.raises(CaseError, match="does not match"):
            ask(r"\d{5}", 2)
        with pytest.raises(RequestRefusedError, match="look-around"):
            ask(r"(?=a)a", 2)


@pytest.mark.parametrize("engine", ENGINES)
def test_no_pass_is_spent_on_ending_a_finished_answer(tiny_model, engine):
    with opened(engine, tiny_model, answers="letters") as backend:
        reply = backend.answer(REQUESTS[0])
    assert reply.forward_passes == reply.generated_tokens


def test_outlines_is_greedy_whatever_the_models_own_settings(tiny_model, monkeypatch):
    request = one_question(Regex(pattern="[a-z ]+", max_tokens=8))
    with opened("outlines", tiny_model) as backend:
        greedy = backend.answer(request).generated_ids
        settings = {"do_sample": True, "temperature": 50.0, "repetition_penalty": 9.0}
        for name, value in settings.items():
            monkeypatch.setattr(backend.context.model.generation_config, name, value)
        assert backend.answer(request).generated_ids == greedy


def _run_out_of_memory(*_):
    raise torch.OutOfMemoryError("out of memory\nand much advice")


@pytest.mark.parametrize("engine", ON_TORCH)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _, __, hidden: hidden * torch.nan, "not finite$"),
        (_run_out_of_memory, "^the engine failed: out of memory$"),
    ],
)
def test_a_fault_fails_its_case_and_spoils_no_other(tiny_model, engine, fault, message):
    with opened(engine, tiny_model) as backend:
        expected = backend.answer(REQUESTS[1])
        layer = backend.context.model.model.layers[0]
        with layer.register_forward_hook(fault), pytest.raises(CaseError, match=message):
            backend.answer(REQUESTS[0])
        assert backend.answer(REQUESTS[1]).generated_ids == expected.generated_ids


def test_an_abandoned_request_never_reaches_the_model(tiny_model):
    given_up, caller = Event(), copy_context()
    given_up.set()
    caller.run(abandoned.set, given_up)
    with opened("guidance", tiny_model) as backend, model_inputs(backend.context.model) as passes:
        with pytest.raises(CaseError, match="gave up"):
            caller.run(backend.answer, REQUESTS[0])
        assert passes == []


@pytest.mark.parametrize("engine", ENGINES)
def test_a_closed_arm_says_so(tiny_model, engine):
    with opened(engine, tiny_model) as backend:
        backend.close()
        with pytest.raises(BenchError, match="is closed"):
            backend.answer(REQUESTS[0])


def test_json_warns_that_it_ignores_letters(tiny_model):
    with opened("guidance", tiny_model, "json", answers="letters") as backend:
        assert "ignores" in backend.describe().warnings[0]


def test_another_version_of_guidance_is_refused(tiny_model, monkeypatch):
    monkeypatch.setattr("bench_backends.guidance.version", lambda name: "0.3.2")
    with pytest.raises(BenchError, match=r"not 0\.3\.2\. Run: pip install guidance==0\.3\.1"):
        opened("guidance", tiny_model)
